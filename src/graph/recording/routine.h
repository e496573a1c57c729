/* What carries out one kind of instruction, and how it reads the arguments. A bad argument fails
 * the graph, and reads as zero. */
#ifndef TOMBAC_GRAPH_RECORDING_ROUTINE_H
#define TOMBAC_GRAPH_RECORDING_ROUTINE_H

#include "graph/counted/ops.h"
#include "graph/recording/recording.h"

typedef struct tbi_result {
    enum { TBI_IS_INTEGER, TBI_IS_REAL, TBI_IS_VALUE } kind;
    int64_t integer; /* or the value */
    double real;
    int count; /* an integer that depends on data is `integer` times this count (tbi_size) */
    int holds; /* of a value: `hold`s that no `release` has ended */
} tbi_result;

enum { TBI_MOST_ARGUMENTS = 12 };

typedef struct tbi_played {
    tbi_player *player;
    tb_graph *graph;
    const tbi_instruction *instruction;
    struct {
        int count;
        const int64_t *words; /* NULL for NULL */
    } arguments[TBI_MOST_ARGUMENTS];
} tbi_played;

/* It has one of the two functions. */
typedef struct tbi_routine {
    const char *name;
    tb_value (*build)(const tbi_played *p);
    tbi_result (*compute)(const tbi_played *p);
} tbi_routine;

/* Each ends with a routine that has no name. */
extern const tbi_routine tbi_builder_routines[], tbi_size_routines[];

/* Item `place` of an argument; zero if it has fewer. The first two leave a count on the device, and
 * the others fetch it. */
tbi_result tbi_counted_at(const tbi_played *p, int argument, int place);
tbi_size tbi_size_at(const tbi_played *p, int argument, int place);
tbi_result tbi_number_at(const tbi_played *p, int argument, int place);
int64_t tbi_integer_at(const tbi_played *p, int argument, int place);
double tbi_real_at(const tbi_played *p, int argument, int place);
/* The item is the place of a result, or 0 for TB_NO_VALUE. */
tb_value tbi_value_at(const tbi_played *p, int argument, int place);
/* The instruction's text, with the numbers of an argument in the place of each "%s". */
const char *tbi_text_with(const tbi_played *p, int argument);
/* The same for a message that a run is unlikely to need, and so is worth no fetch. */
const char *tbi_message_with(const tbi_played *p, int argument);
/* Fails the graph for an instruction that no recorder writes. */
tb_value tbi_malformed(const tbi_played *p);

#endif

/* A recording is a program that builds a graph for inputs of any sizes.
 *
 * Its instructions are calls of the public builder, and arithmetic on sizes. Each leaves one
 * result, which later ones name by its place in the run, from 1. So no formula is ever guessed: a
 * size is computed again just as the recorded code computed it, and the builder checks each call
 * anew.
 *
 * A size that depends on data stays on the device (graph/counted/sizes.h), until an instruction
 * needs it as a plain number. `hold` and `release` mark the values that later instructions will
 * read, which such a fetch then keeps (graph/stages.h).
 *
 * Where that code branched on a number, a `guard` holds the number that it saw. If another comes
 * up, the run goes on at the guard's `otherwise`, which is the same guard in a path that was
 * recorded later. A path ends with `end`. docs/file-format.md lists the instructions. */
#ifndef TOMBAC_GRAPH_RECORDING_RECORDING_H
#define TOMBAC_GRAPH_RECORDING_RECORDING_H

#include "graph/graph.h"

/* A number is two words: one of these, and then an integer, a double's bits or a result's place. */
enum { TBI_INTEGER, TBI_REAL, TBI_RESULT };

typedef struct tbi_instruction {
    const struct tbi_routine *routine;
    /* For each argument in turn: how many numbers it has, or -1 for NULL, and then those. */
    size_t word_count;
    const int64_t *words;
    /* A constant's elements, or a text with no zero at its end. */
    size_t bytes;
    const void *data;
    int otherwise; /* a later instruction, or 0 */
} tbi_instruction;

/* Starts out zeroed. One thread uses it at a time. */
typedef struct tbi_recording {
    tbi_arena arena;
    TBI_LIST(tbi_instruction) instructions;
    int most_nodes;     /* that it may build, unless zero */
    bool is_incomplete; /* some graph was built that it cannot hold */
} tbi_recording;

/* NULL if no instruction has this name. */
const struct tbi_routine *tbi_find_routine(const char *name);
const char *tbi_routine_name(const struct tbi_routine *routine);

/* One run of instructions on a graph that holds its inputs. Set `graph`, and leave the rest zero.
 * Errors stick to the graph. Instructions need no trust: they may come from a file. */
typedef struct tbi_player {
    tb_graph *graph;
    tbi_arena arena;
    TBI_LIST(struct tbi_result) results;
    bool has_holds;
} tbi_player;

/* Gives the value that the instruction has made, if any. */
tb_value tbi_play(tbi_player *player, const tbi_instruction *instruction);
/* The integer at this place in the run. If it depends on data it is fetched, so a `guard` or a
 * `require` of it must follow, for replays to fetch the same. */
int64_t tbi_player_read(tbi_player *player, int64_t place);

/* Builds the graph. If no path has been recorded for its inputs, this sets `*lacks_path` and gives
 * TB_ERROR_ARGUMENT, but the graph has not failed: it has the nodes that came before that point. */
tb_status tbi_replay(const tbi_recording *recording, tb_graph *graph, bool *lacks_path);

/* Copies a path that was played from start to end, as far as it is new. Borrowed constants stay
 * borrowed. */
tb_status tbi_recording_add(tbi_recording *recording, int count, const tbi_instruction *path);
/* Whether its data is a borrowed constant. */
bool tbi_is_borrowing(const tbi_instruction *instruction);
/* Makes the instruction point to copies in `arena`, likewise. */
tb_status tbi_instruction_copy(tbi_arena *arena, tbi_instruction *instruction);

#endif

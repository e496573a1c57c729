/* Chains: neighbouring steps that run band by band, so that what passes between them stays in L2
 * and never exists whole. Expand, depthwise and project are the usual one. */
#ifndef TOMBAC_CPU_CHAIN_H
#define TOMBAC_CPU_CHAIN_H

#include "cpu/step.h"

/* A step whose result is a matrix, of which it can compute any run of rows on the calling thread.
 * With a window, the rows are pixels and come in whole lines. */
typedef struct tbi_banded {
    void (*run)(const void *state, void *const *args, int worker, int64_t first, int64_t end,
                int64_t columns);
    int64_t columns;          /* of the result; zero if any will do */
    int64_t input_columns;    /* of operand 0; zero if the step cannot follow another */
    const tbi_window *window; /* NULL if each row needs only the same row of operand 0 */
} tbi_banded;

/* Each fills `banded` and returns true if the step is of its kind and can run in bands. */
bool tbi_product_in_bands(const tbi_step *step, tbi_banded *banded);
bool tbi_line_walk_in_bands(const tbi_step *step, tbi_banded *banded);
bool tbi_elementwise_in_bands(const tbi_step *step, tbi_banded *banded);

/* Replaces steps by chains where that saves traffic. Each kernel has one step so far. */
tb_status tbi_form_chains(const tbi_target *target, tbi_plan *plan);

/* The rest joins choose.c to run.c. */

enum { TBI_MAX_LINKS = 6 };

typedef struct tbi_link {
    tbi_banded banded;
    const void *state;
    int arg_count;
    const int *slots; /* for each of the step's arguments: the chain's, or one of these two */
    /* Its band of the result, in a worker's scratch; the last link has none. */
    int64_t offset, row_bytes;
} tbi_link;

enum { TBI_BAND_BEFORE = -1, TBI_BAND_AFTER = -2 };

/* The last link's rows are cut into images, and each image into bands of whole lines. */
typedef struct tbi_chain {
    int count;
    tbi_link links[TBI_MAX_LINKS];
    int64_t images, lines, line_rows, bands;
    tbi_scratch scratch;
} tbi_chain;

/* Bytes at the start of a worker's scratch, before the bands. */
enum { TBI_CHAIN_HEADER = 256 };

void tbi_run_chain(const void *state, void *const *args, int threads);

#endif

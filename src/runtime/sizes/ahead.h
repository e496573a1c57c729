/* Compiles kernels for shapes that a model has not met yet.
 *
 * An open kernel has several forms for different sizes, so a model whose sizes really vary would
 * stop for the compiler dozens of times. Once it has stopped a few times, it therefore plans many
 * other shapes, with other numbers for the sizes that it fetches, and compiles what they lack in
 * one go, on all cores. Those plans are dropped, and only the kernel cache remains changed: results
 * never depend on this. */
#ifndef TOMBAC_RUNTIME_SIZES_AHEAD_H
#define TOMBAC_RUNTIME_SIZES_AHEAD_H

#include "runtime/sizes/survey.h"

/* What the source was given in one run. */
typedef struct tbi_fetched {
    tbi_text elements;      /* of each value in turn */
    TBI_LIST(size_t) sizes; /* the offsets of the i64 among them that may be sizes */
} tbi_fetched;

/* Notes that `query`, whose graph this is, had to wait for the compiler, and compiles ahead if that
 * is due. The model's `building` is held. */
tb_status tbi_model_note_wait(tb_model *model, const tbi_query *query, const tbi_fetched *fetched,
                              const tb_graph *graph);

#endif

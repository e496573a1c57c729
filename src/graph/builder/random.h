/* Random numbers, for the graphs of models.
 *
 * Element i of a draw comes from Philox with the counter (i, the number of the run) and the draw's
 * key. So each run gets new numbers, while all kernels and probes of one run, on any device, see
 * the same. Two draws with one key are one draw. */
#ifndef TOMBAC_GRAPH_BUILDER_RANDOM_H
#define TOMBAC_GRAPH_BUILDER_RANDOM_H

#include "graph/graph.h"

/* The i64 PARAMs that each run of a model brings. Saved files hold these numbers. */
enum { TBI_PARAM_SEED, TBI_PARAM_RUN, TBI_MODEL_PARAMS };

/* Each `stream`, and each trip of a loop, gives independent numbers. A NULL `seed` stands for the
 * model's. */
tb_value tbi_random_key(tb_graph *graph, const uint64_t *seed, int64_t stream);

/* `dtype` is a float. A uniform number may be `low`, but never `high`. */
tb_value tbi_random_uniform(tb_graph *graph, tb_value key, tb_dtype dtype, tbi_shape shape,
                            double low, double high);
tb_value tbi_random_normal(tb_graph *graph, tb_value key, tb_dtype dtype, tbi_shape shape,
                           double mean, double deviation);
/* Finite f32 [rows, columns] from the standard Gumbel distribution. Each row has its own key and
 * number of the draw, both i64 [rows, 1], and does not depend on the run. */
tb_value tbi_random_gumbel(tb_graph *graph, tb_value keys, tb_value draws, tbi_shape shape);
/* Bools that are true with `probability`: floats that broadcast to `shape`. */
tb_value tbi_random_bernoulli(tb_graph *graph, tb_value key, tb_value probability, tbi_shape shape);
/* The i64 [rows, samples] classes that are drawn by the softmax of `logits` [rows, classes]. A
 * class whose logit is not finite is never drawn, unless all in its row are so. */
tb_value tbi_random_categorical(tb_graph *graph, tb_value key, tb_value logits, int64_t samples);

#endif

/* Makes random graphs in which sizes depend on data.
 *
 * The choices follow from the seed alone, never from a true size. So one graph serves all data, and
 * the same steps on constant inputs, whose counts are plain numbers, give the results to expect.
 * Floats are small whole numbers, as in random_graph.h, and the padding is often filled with NaN.
 */
#ifndef TOMBAC_TESTS_COUNTED_GRAPH_H
#define TOMBAC_TESTS_COUNTED_GRAPH_H

#include "harness.h"

enum { COUNTED_ROWS = 21, COUNTED_COLUMNS = 6, COUNTED_OUTPUTS = 3 };

/* `x` is f32 [COUNTED_ROWS, COUNTED_COLUMNS]. Masks pick by whether its elements are positive. */
void random_counted_graph(tb_graph *graph, uint64_t seed, tb_value x,
                          tb_value outputs[COUNTED_OUTPUTS]);

#endif

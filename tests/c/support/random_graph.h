/* Makes random graphs of views, promotion, reductions, products and windows.
 *
 * Every float is a whole number that its dtype holds exactly, so each result has one right value
 * however kernels order their sums and keep their halves, and no error can hide in a tolerance. */
#ifndef TOMBAC_TESTS_RANDOM_GRAPH_H
#define TOMBAC_TESTS_RANDOM_GRAPH_H

#include "harness.h"

enum { MOST_VALUES = 256, MOST_ELEMENTS = 20000 };

/* Builds in the case's graph, from its random numbers, and returns the last value. Unless the case
 * has a `make_input`, some values on the way become outputs to check. */
tb_value random_graph(test_case *c);
/* The same from an input that has `size` elements along one axis, which may be none. */
tb_value random_graph_of_size(test_case *c, int64_t size);
/* A graph with more updates of parts of values, in which outputs overwrite some of the inputs.
 * With `has_bodies`, it has loops and branches too. */
void random_graph_with_ties(test_case *c, bool has_bodies);

#endif

/* Loops and branches. They become part of the plan, so a loop compiles in the same time for any
 * number of trips, and a branch that is not taken costs nothing.
 *
 * The nodes that are added between a begin call and its end call are the body. A body may read any
 * value from outside. Only its results leave it: its other values cannot be used after the end
 * call, and tb_value_fetch cannot give them. Bodies nest, and one-op calls have none.
 *
 *     tb_value trip = tb_loop_begin(g, tb_int(g, 100), TB_NO_VALUE);
 *     tb_value sum = tb_loop_carry(g, zeros);
 *     tb_value next = tb_add(g, sum, tb_take(g, x, trip, 0), TB_NO_VALUE);
 *     tb_loop_end(g, TB_NO_VALUE, 2, (tb_value[]){next, next});
 *     tb_value total = tb_result(g, 0), running_sums = tb_result(g, 1);
 */
#ifndef TOMBAC_CONTROL_H
#define TOMBAC_CONTROL_H

#include "tombac/graph.h"

/* Starts a loop that makes at most `trips` trips, and none if `condition` is false. These are one
 * integer and one bool, and either may be TB_NO_VALUE. Gives the number of the trip, an i64 that
 * counts from 0. */
TB_API tb_value tb_loop_begin(tb_graph *graph, tb_value trips, tb_value condition);
/* A value that each trip hands to the next. It is `initial` in the first. */
TB_API tb_value tb_loop_carry(tb_graph *graph, tb_value initial);
/* Ends the body. The loop stops after a trip whose `condition` is false; that may be TB_NO_VALUE.
 *
 * `values` start with what each carried value is in the next trip, in its dtype and shape. Any
 * further value is stacked: its result has a new first axis with a row for each of `trips`, which
 * must then be constant. The rows of trips that were not made are zeros.
 *
 * The loop has a result for each of `values`. This gives the number of trips made, as an i64. */
TB_API tb_value tb_loop_end(tb_graph *graph, tb_value condition, int count, const tb_value *values);

/* The results are the `values` of tb_if_else if the bool `condition` is true, and else those of
 * tb_if_end. The two lists agree in their dtypes and shapes. */
TB_API void tb_if_begin(tb_graph *graph, tb_value condition);
TB_API void tb_if_else(tb_graph *graph, int count, const tb_value *values);
TB_API void tb_if_end(tb_graph *graph, int count, const tb_value *values);

/* A result of the loop or branch that was ended last. */
TB_API tb_value tb_result(tb_graph *graph, int index);

#endif

/* Determinants and linear systems. */
#include "graph/builder/shorthand.h"

enum { MOST_ROWS = 1 << 15 };

static bool accept_square(tb_graph *g, const char *name, tb_value *a) {
    if (!tbi_accept_floats(g, name, a))
        return false;
    if (rank_of(g, *a) < 2 || dim(g, *a, -1) != dim(g, *a, -2))
        return TBI_REJECT(g, "%s: shape %s is not of square matrices", name,
                          TBI_SHAPE_TEXT(shape_of(g, *a)));
    if (dim(g, *a, -1) > MOST_ROWS)
        tbi_graph_fail(g, TB_ERROR_UNSUPPORTED, "%s: a matrix has more than %d rows", name,
                       MOST_ROWS);
    return tbi_building(g);
}

/* tbi_solve, for any float and any number of batch axes. */
static tb_value eliminate(tb_graph *g, tb_value x, bool triangular) {
    tbi_shape shape = shape_of(g, x);
    const int64_t rows = dim(g, x, -2), columns = dim(g, x, -1);
    if (!tbi_building(g))
        return TB_NO_VALUE;
    x = reshape(g, widen(g, x),
                TBI_SHAPE(tbi_shape_span(&shape, 0, shape.rank - 2), rows, columns));
    shape.dims[shape.rank - 1] = 1 + columns - rows;
    return reshape(g, tbi_solve(g, x, triangular), shape);
}

tb_value tb_determinant(tb_graph *g, tb_value a) {
    if (!accept_square(g, "determinant", &a))
        return TB_NO_VALUE;
    return cast_like(g, tb_reduce(g, TB_PROD, eliminate(g, a, false), TB_DIMS(-2, -1), false), a);
}

static tb_value backwards(tb_graph *g, tb_value x, int axis) {
    return reverse(g, x, axis_in(g, axis, rank_of(g, x)));
}

typedef enum triangle { WHOLE, UPPER, LOWER } triangle;

static tb_value solve(tb_graph *g, const char *name, tb_value a, tb_value b, triangle used) {
    if (!tbi_accept_floats(g, name, &b))
        return TB_NO_VALUE;
    tbi_shape left = shape_of(g, a), right = shape_of(g, b);
    int64_t size = dim(g, a, -1);
    if (right.rank < 2 || dim(g, b, -2) != size)
        return TBI_REJECT(g, "%s: a right side of shape %s does not fit shape %s", name,
                          TBI_SHAPE_TEXT(right), TBI_SHAPE_TEXT(left));
    left.dims[left.rank - 1] = 1;
    if (!tbi_broadcast(g, name, &right, &left))
        return TB_NO_VALUE;
    left = right;
    left.dims[left.rank - 1] = size;
    /* With its equations and its unknowns in reverse order, a lower triangle is an upper one. */
    if (used == LOWER) {
        a = backwards(g, backwards(g, a, -1), -2);
        b = backwards(g, b, -2);
    }
    const tb_value both = join(g, expand(g, a, left), expand(g, b, right), -1);
    const tb_value result = eliminate(g, both, used != WHOLE);
    const tb_value pivots = tb_slice(g, result, -1, 0, 1, 1);
    tb_value x = tb_slice(g, result, -1, 1, INT64_MAX, 1);
    if (used == WHOLE)
        x = tb_check(g, x, binary(g, TB_NE, pivots, real(g, 0)), "the matrix is singular");
    return cast_like(g, used == LOWER ? backwards(g, x, -2) : x, both);
}

static tb_value on_diagonal(tb_graph *g, tb_value a) {
    int64_t size = dim(g, a, -1);
    return binary(g, TB_EQ, positions(g, size, 0, 2), positions(g, size, 1, 2));
}

tb_value tb_solve(tb_graph *g, tb_value a, tb_value b) {
    return accept_square(g, "solve", &a) ? solve(g, "solve", a, b, WHOLE) : TB_NO_VALUE;
}

tb_value tb_solve_triangular(tb_graph *g, tb_value a, tb_value b, bool upper, bool unit_diagonal) {
    if (!accept_square(g, "solve_triangular", &a))
        return TB_NO_VALUE;
    a = unit_diagonal ? where(g, on_diagonal(g, a), real(g, 1), a) : a;
    return solve(g, "solve_triangular", a, b, upper ? UPPER : LOWER);
}

tb_value tb_inverse(tb_graph *g, tb_value a) {
    if (!accept_square(g, "inverse", &a))
        return TB_NO_VALUE;
    return solve(g, "inverse", a, cast_like(g, on_diagonal(g, a), a), WHOLE);
}

#include "graph/builder/heads.h"

#include "graph/builder/shorthand.h"

tb_value tbi_split_heads(tb_graph *g, tb_value x, int64_t heads) {
    const tbi_shape s = shape_of(g, x);
    x = reshape(g, x, TBI_SHAPE(s.dims[0], s.dims[1], heads, s.dims[2] / heads));
    return move_axis(g, x, 2, 1);
}

tb_value tbi_join_heads(tb_graph *g, tb_value x) {
    const tbi_shape s = shape_of(g, x);
    x = move_axis(g, x, 1, 2);
    return reshape(g, x, TBI_SHAPE(s.dims[0], s.dims[2], s.dims[1] * s.dims[3]));
}

tb_value tbi_rotate(tb_graph *g, tb_value x, tb_value cosines, tb_value sines, int64_t turned,
                    bool interleaved) {
    tbi_shape shape = shape_of(g, x);
    const int64_t depth = shape.dims[3];
    if (turned < 0 || turned > depth || turned % 2)
        return tbi_graph_fail(g, TB_ERROR_ARGUMENT,
                              "%" PRId64 " of %" PRId64 " elements cannot be rotated in pairs",
                              turned, depth);
    /* With an axis for the two of a pair, a reversed view gives each its partner. So this is one
     * loop, with no concat. */
    const int axis = interleaved ? 4 : 3;
    tbi_shape paired =
        TBI_SHAPE(shape.dims[0], shape.dims[1], shape.dims[2], turned / 2, turned / 2);
    paired.dims[axis] = 2;
    tb_value own = reshape(g, slice(g, x, 3, 0, turned), paired);
    tb_value signs = tb_constant(g, TB_F32, TB_DIMS(2), (float[]){-1, 1});
    signs = cast_like(g, along(g, signs, axis, 5), sines);
    cosines = insert_axis(g, cosines, axis_in(g, -1, rank_of(g, cosines)) + interleaved);
    sines = insert_axis(g, sines, axis_in(g, -1, rank_of(g, sines)) + interleaved);
    shape.dims[3] = turned;
    tb_value y = reshape(
        g, add(g, mul(g, own, cosines), mul(g, mul(g, reverse(g, own, axis), sines), signs)),
        shape);
    return turned < depth ? join(g, y, slice(g, x, 3, turned, depth - turned), 3) : y;
}

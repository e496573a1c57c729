#include "formats/onnx/ops/window.h"

/* Reads entries `part * rank` onward of a list that has `parts` for each axis. */
static void read_list(const onnx_call *c, const char *name, int rank, int part, int parts,
                      int64_t least, int64_t *values) {
    onnx_ints list = attr_ints(c, name);
    REQUIRE(c, !list.count || list.count == parts * rank, "%s has %d entries, not %d", name,
            list.count, parts * rank);
    for (int i = 0; i < rank; i++)
        values[i] = list.count ? tbi_onnx_bounded(c, name, list.at[part * rank + i], least) : least;
}

tb_pool_desc tbi_onnx_read_window(const onnx_call *c, onnx_ints sizes) {
    static const tb_padding paddings[] = {TB_PADDING_EXPLICIT, TB_PADDING_VALID,
                                          TB_PADDING_SAME_UPPER, TB_PADDING_SAME_LOWER};
    REQUIRE(c, sizes.count >= 1, "the window has no axes");
    if (sizes.count > 3)
        REFUSE(c, "windows of more than 3 axes");
    tb_pool_desc w = {
        .size = sizeof w,
        .padding =
            paddings[ATTR_CHOICE(c, "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")]};
    for (int i = 0; i < sizes.count; i++)
        w.window[i] = tbi_onnx_bounded(c, "the window's size", sizes.at[i], 1);
    read_list(c, "strides", sizes.count, 0, 1, 1, w.stride);
    read_list(c, "dilations", sizes.count, 0, 1, 1, w.dilation);
    if (w.padding == TB_PADDING_EXPLICIT) {
        read_list(c, "pads", sizes.count, 0, 2, 0, w.pad_before);
        read_list(c, "pads", sizes.count, 1, 2, 0, w.pad_after);
    }
    return w;
}

tb_pool_desc tbi_onnx_window_over(const onnx_call *c, tb_value x, onnx_ints sizes) {
    tb_pool_desc w = tbi_onnx_read_window(c, sizes);
    tbi_onnx_rank_within(c, x, sizes.count + 2, sizes.count + 2);
    return w;
}

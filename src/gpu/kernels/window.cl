/* Where a tap of a window lies on the axis D, H or W, and whether that is in the input. The test
 * is compiled out on an axis whose windows never leave it. */
#define ORIGIN(axis, out) ((tb_index)(out)*STRIDE_##axis - PAD_##axis)
#define INSIDE(axis, position)                                                                 \
    ((PAD_##axis == 0 &&                                                                       \
      (OUT_##axis - 1L) * STRIDE_##axis + (SIZE_##axis - 1L) * DILATION_##axis < IN_##axis) || \
     (tb_uindex)(position) < IN_##axis)
#define PIXEL(image, d, h, w) ((((tb_index)(image)*IN_D + (d)) * IN_H + (h)) * IN_W + (w))

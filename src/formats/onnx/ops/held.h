/* Values of the types that need more than a cast: fp8, and the held ones (elements.h). */
#ifndef TOMBAC_FORMATS_ONNX_OPS_HELD_H
#define TOMBAC_FORMATS_ONNX_OPS_HELD_H

#include "formats/onnx/ops/build.h"

typedef struct onnx_type {
    tb_dtype dtype;
    const onnx_element *held; /* may be NULL */
} onnx_type;

static inline onnx_type input_type(const onnx_call *c, int index) {
    return (onnx_type){dtype_of(c, input(c, index)), tbi_onnx_any_input(c, index).held};
}

static inline onnx_type attr_type(const onnx_call *c, const char *name, tb_dtype fallback) {
    const onnx_element *held = tbi_onnx_held(attr_int(c, name, 0));
    return (onnx_type){held ? held->dtype : tbi_onnx_attr_dtype(c, name, fallback), held};
}

/* Cast's result, by the node's `saturate` and `round_mode`. */
onnx_value tbi_onnx_convert(const onnx_call *c, tb_value x, onnx_type to);
/* A tensor that is `packed`, in the dtype that holds it. */
tb_value tbi_onnx_packed_constant(const onnx_call *c, const onnx_tensor *tensor);
/* The entry of `table`, which has 16, for each of the u8 `codes`. */
tb_value tbi_onnx_look_up(const onnx_call *c, tb_dtype dtype, const float *table, tb_value codes);
/* quantized.c */

/* Input `index`, a scale or a zero point by its `role`, which must expand to `shape`. It keeps its
 * own shape, but one number gets rank 0. TB_NO_VALUE if it is left out. */
tb_value tbi_onnx_parameter(const onnx_call *c, const char *role, int index, tbi_shape shape);

static inline tb_value one_scale(const onnx_call *c, int index) {
    input(c, index);
    return tbi_onnx_parameter(c, "scale", index, (tbi_shape){0});
}

static inline tb_value one_zero_point(const onnx_call *c, int index) {
    return tbi_onnx_parameter(c, "zero point", index, (tbi_shape){0});
}

/* tb_dequantize of the inputs at these places, whose types may be held. */
tb_value tbi_onnx_dequantize(const onnx_call *c, int x, int scale, int zero, tb_dtype dtype,
                             tb_quant_desc desc);

#endif

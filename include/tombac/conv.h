/* Prepared convolutions: models of one layer, for inputs of any batch and size. */
#ifndef TOMBAC_CONV_H
#define TOMBAC_CONV_H

#include "tombac/model.h"
#include "tombac/ops.h"

typedef struct tb_activation {
    size_t size;
    tb_unary_op op; /* TB_RELU, TB_SIGMOID, TB_GELU, ...; zero: none */
    bool clamp;     /* between `low` and `high`, after `op` */
    double low, high;
} tb_activation;

/* The model has one input and one output, in the dtype of `weights`, and runs with tb_run. It
 * keeps a copy of `weights` and of the optional `bias`, which may lie on any device, and packs
 * them when a run first needs them. */
TB_API tb_status tb_compile_conv(const tb_tensor *weights, const tb_tensor *bias,
                                 const tb_conv_desc *desc, const tb_activation *activation,
                                 const tb_options *options, tb_model **model);

#endif

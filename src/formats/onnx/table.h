/* The ops that the importer knows. Each file of ops/ has a table of its own. */
#ifndef TOMBAC_FORMATS_ONNX_TABLE_H
#define TOMBAC_FORMATS_ONNX_TABLE_H

#include "tombac/graph.h"

typedef struct onnx_call onnx_call;

enum { ONNX_VARIADIC = INT32_MAX };

typedef struct onnx_op {
    const char *name; /* "domain.Name" outside the standard domain */
    int since; /* the first opset whose rules `translate` follows; it follows all later ones */
    /* Returns the first output, or TB_NO_VALUE if it has set that itself. */
    tb_value (*translate)(onnx_call *call);
    int variant; /* tells ops apart that share a function */
    /* What a node may have, at any opset from `since` on: how many inputs, and which attributes,
     * with a space between two. A model with anything else is refused. `translate` follows or
     * refuses each of these, unless it cannot change the result. */
    int inputs;
    const char *attributes;
} onnx_op;

/* clang-format off */
#define ONNX_TOPICS(X) \
    X(attention) X(constants) X(control) X(einsum) X(elementwise) X(indexing) X(losses) X(norms) \
    X(pools) X(products) X(quantized) X(random) X(recurrent) X(reductions) X(resize) X(sampling) \
    X(selection) X(sequences) X(shapes) X(signals) \
    X(microsoft_attention) X(microsoft_blocks) X(microsoft_decoder) X(microsoft_fused) \
    X(microsoft_quantized)
/* clang-format on */

/* Each ends with a row without a name. */
#define ONNX_DECLARE(topic) extern const onnx_op tbi_onnx_##topic[];
ONNX_TOPICS(ONNX_DECLARE)
#undef ONNX_DECLARE

const onnx_op *tbi_onnx_find_op(const char *domain, const char *name);
bool tbi_onnx_op_has_attribute(const onnx_op *op, const char *name);

#endif

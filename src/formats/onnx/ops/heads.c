#include "formats/onnx/ops/heads.h"

#include "graph/builder/heads.h"

tb_value tbi_onnx_split_heads(const onnx_call *c, tb_value x, int64_t heads) {
    tbi_onnx_ranked(c, x, 3, 3);
    return tbi_split_heads(c->graph, x, heads);
}

tb_value tbi_onnx_join_heads(const onnx_call *c, tb_value x) {
    tbi_onnx_ranked(c, x, 4, 4);
    return tbi_join_heads(c->graph, x);
}

tb_value tbi_onnx_rotate(const onnx_call *c, tb_value x, tb_value cosine, tb_value sine,
                         int64_t turned, bool interleaved) {
    const int64_t depth = tbi_onnx_ranked(c, x, 4, 4).dims[3];
    return tbi_rotate(c->graph, x, cosine, sine, turned ? turned : depth, interleaved);
}

tb_value tbi_onnx_attend(const onnx_call *c, const tb_value qkv[3], tb_attention_desc desc) {
    desc.size = sizeof desc;
    desc.scale = attr_real(c, "scale", 0);
    return tbi_onnx_join_heads(c, tb_attend(c->graph, qkv[0], qkv[1], qkv[2], &desc));
}

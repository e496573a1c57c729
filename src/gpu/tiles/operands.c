#include "gpu/tiles/operands.h"

int tbi_vector_width(const tbi_view *view, tb_dtype dtype, int64_t axis, int64_t most) {
    int64_t multiples = view->offset | view->shape.dims[axis] | (view->strides[axis] != 1);
    for (int i = 0; i < view->shape.rank; i++)
        multiples |= i != axis && view->shape.dims[i] > 1 ? view->strides[i] : 0;
    return tbi_power_dividing(multiples, tbi_min(most, 16 / tbi_gpu_size_of(dtype)));
}

tbi_operand tbi_operand_of(const tbi_job *job, int role) {
    const tbi_access *access = &job->kernel->operands[role];
    return (tbi_operand){.role = role,
                         .dtype = job->plan->buffers.items[access->buffer].dtype,
                         .view = access->view,
                         .varies = true,
                         .along_k = true,
                         .width = 1};
}

void tbi_choose_vectors(tbi_operand *x, int64_t most) {
    if (x->format) {
        x->width = tbi_power_dividing(x->format->block, most);
        return;
    }
    const int64_t other = x->view.shape.rank - 2;
    x->along_k = x->view.strides[other] != 1 || x->view.shape.dims[other] == 1;
    x->width = tbi_vector_width(&x->view, x->dtype, other + x->along_k, most);
}

static void add_elements(tbi_gpu_source *s, const char *name, const tbi_operand *x) {
    const char *lane = tbi_gpu_format(s, "TB_LANE(%s_element, vector, l)", name);
    const char *words[] = {name, tbi_gpu_stored_type(s, x->dtype),
                           tbi_gpu_piece_type(x->width * tbi_gpu_size_of(x->dtype)),
                           tbi_gpu_format(s, "%" PRId64, x->fill),
                           tbi_is_fp8(x->dtype) ? tbi_gpu_cast(s, lane, x->dtype, TB_F32)
                                                : tbi_gpu_widen(s, x->dtype, lane)};
    tbi_gpu_operand(s, tbi_gpu_format(s, "%s_data", name), x->role);
    tbi_text_add(&s->body, tbi_gpu_fill(s,
                                        "typedef $1 $0_element;\n"
                                        "typedef TB_VECTOR($0_element, $0_WIDTH, $2) $0_vector;\n"
                                        "#define $0_READ(to, index, inside) \\\n"
                                        "    TB_EACH(tb_l, $0_WIDTH) (to).lane[tb_l] = $3; \\\n"
                                        "    if (inside) TB_READ(to, $2, $0_data + (index))\n"
                                        "#define $0_VALUE(vector, l) (sum)$4\n",
                                        words));
}

void tbi_add_operand(tbi_gpu_source *s, const char *name, const tbi_operand *x) {
    tbi_gpu_print(s, "#define %s_ALONG_K %d\n#define %s_WIDTH %d\n", name, x->along_k, name,
                  x->width);
    if (x->format)
        tbi_add_block_operand(s, x);
    else
        add_elements(s, name, x);
}

void tbi_define_index(tbi_gpu_source *s, const char *name, const tbi_operand *x) {
    tbi_view matrices = x->view;
    for (int i = 0; i < 2; i++) {
        const int64_t axis = matrices.shape.rank - 2 + i, stride = matrices.strides[axis];
        tbi_gpu_define_size_if(s, x->varies && stride != 0 && stride != 1,
                               tbi_gpu_format(s, "%s_STRIDE%s", name, i ? "_K" : ""), stride);
        matrices.shape.dims[axis] = 1;
    }
    tbi_gpu_map(s, tbi_gpu_format(s, "%s_MATRIX", name), &matrices);
    tbi_text_add(&s->body, tbi_gpu_fill(s,
                                        "#define $0_INDEX(matrix, at, k) ($0_MATRIX(matrix) + "
                                        "(tb_index)(at) * $0_STRIDE + (k) * $0_STRIDE_K)\n",
                                        &name));
}

bool tbi_can_copy(const tbi_target *target, const tbi_tiles *tiles, const tbi_operand *x) {
    return tiles->is_matrix && tbi_gpu_dialect_of(target->device)->matrices.copies &&
           x->dtype == tiles->dtype && x->width * tbi_gpu_size_of(x->dtype) >= 4;
}

void tbi_add_slab_operand(tbi_gpu_source *s, const char *name, const tbi_tiles *tiles,
                          const tbi_operand *x) {
    const char *put = x->along_k && !tiles->is_matrix ? "TURNED"
                      : x->dtype == tiles->dtype      ? "AS_IT_IS"
                                                      : "CONVERTED";
    tbi_add_operand(s, name, x);
    tbi_gpu_print(s, "#define %s_PUT PUT_%s\n#define %s_SLAB_PIECE %s\n", name, put, name,
                  tbi_gpu_piece_type(x->width * tbi_gpu_size_of(tiles->dtype)));
}

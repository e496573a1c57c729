#include "gpu/tiles/matmuls.h"

tb_dtype tbi_multiplied_dtype(const tb_graph *graph, tb_value data) {
    const tb_dtype dtype = tbi_node_of(graph, data)->dtype;
    return tbi_is_fp8(dtype) ? TB_F16 : dtype;
}

tbi_matmuls tbi_matmuls_of(const tb_graph *graph, const tbi_node *node) {
    const tbi_attr *a = &node->attr;
    tbi_matmuls p = {.dtype = node->dtype,
                     .multiplied = tbi_multiplied_dtype(graph, node->inputs[TBI_DATA])};
    if (node->op == OP_CONV) {
        p.batch = a->conv.groups;
        p.m = node->count / a->conv.filters;
        p.n = a->conv.filters / p.batch;
        p.k = tbi_window_taps(&a->conv.window) * a->conv.window.channels / p.batch;
    } else {
        p.batch = a->matmul.batch;
        p.m = a->matmul.m;
        p.n = a->matmul.n;
        p.k = a->matmul.k;
    }
    p.weighted = node->op != OP_MATMUL || tbi_node_of(graph, node->inputs[TBI_WEIGHTS])->constant;
    return p;
}

tbi_matmuls tbi_greatest_matmuls(const tbi_target *target, tbi_matmuls p) {
    p.m = tbi_range_top(target, p.m);
    if (!p.weighted) {
        p.batch = tbi_range_top(target, p.batch);
        p.n = tbi_range_top(target, p.n);
        p.k = tbi_range_top(target, p.k);
    }
    return p;
}

void tbi_matmul_operands(const tbi_job *job, const tbi_matmuls *p, tbi_operand *a, tbi_operand *b) {
    *a = tbi_operand_of(job, TBI_DATA);
    if (job->kernel->anchor->op == OP_BLOCK_MATMUL) {
        *b = tbi_block_operand(job);
        return;
    }
    *b = tbi_operand_of(job, TBI_WEIGHTS);
    b->varies = !p->weighted;
    const tbi_view stored = b->view;
    for (int64_t last = stored.shape.rank - 1, i = 0; i < 2; i++) {
        b->view.shape.dims[last - i] = stored.shape.dims[last - 1 + i];
        b->view.strides[last - i] = stored.strides[last - 1 + i];
    }
}

void tbi_pack_tiled_matmul(const tbi_target *target, tb_graph *graph, tbi_attr *attr,
                           tb_value *operands) {
    if (!tbi_node_of(graph, operands[TBI_WEIGHTS])->constant || attr->matmul.batch > 1 ||
        !tbi_has_matrix_tiles(target, tbi_multiplied_dtype(graph, operands[TBI_DATA])))
        return;
    const int64_t turn[] = {1, 0};
    tb_value w =
        tbi_reshape(graph, operands[TBI_WEIGHTS], TBI_SHAPE(attr->matmul.k, attr->matmul.n));
    operands[TBI_WEIGHTS] = tbi_permute(graph, tbi_dense(graph, tbi_permute(graph, w, turn)), turn);
}

tbi_splits tbi_plan_splits(const tbi_job *job, const tbi_matmuls *p, int64_t count) {
    if (count == 1)
        return (tbi_splits){1, -1};
    return (tbi_splits){count,
                        tbi_plan_add_buffer(job->plan, TBI_BUFFER_SCRATCH, tbi_sum_dtype(p->dtype),
                                            count * job->kernel->outer)};
}

/* The last step of a product has its epilogue. */
static void begin(tbi_gpu_source *s, const tbi_job *job, const tbi_matmuls *p,
                  const tbi_splits *splits, int width, bool is_last) {
    const int64_t columns = job->kernel->anchor->op == OP_CONV ? p->batch * p->n : p->n;
    const int64_t sum_bytes = tbi_gpu_size_of(tbi_sum_dtype(p->dtype));
    tbi_gpu_begin(s, job->target, job->plan, job->kernel, "");
    tbi_gpu_open(s);
    s->wide |= p->n * p->k > INT32_MAX / 2; /* block weights are indexed by codes, and not bytes */
    tbi_gpu_element(s, "element", p->dtype);
    tbi_gpu_define_sum(s, p->dtype);
    if (splits->count > 1)
        tbi_gpu_buffer(s, "partials", splits->buffer, 0, !is_last);
    if (is_last)
        tbi_gpu_epilogue(s, &(tbi_gpu_epilogue_desc){
                                .columns = columns, .columns_vary = !p->weighted, .width = width});
    tbi_gpu_print(s, "#define SUM_PIECE %s\n", tbi_gpu_piece_type(tbi_min(width * sum_bytes, 16)));
    TBI_GPU_DEFINE(s, {"WIDTH", width}, {"IS_SPLIT", splits->count > 1});
    tbi_gpu_define_size_if(s, splits->count > 1, "SPLITS", splits->count);
    tbi_gpu_define_size_if(s, !p->weighted, "COLUMNS", columns);
    tbi_gpu_define_size(s, "COUNT", job->kernel->outer);
}

void tbi_begin_matmuls(tbi_gpu_source *s, const tbi_job *job, const tbi_matmuls *p,
                       const tbi_splits *splits, int width) {
    begin(s, job, p, splits, width, splits->count == 1);
    tbi_gpu_define_size_if(s, !p->weighted, "BATCH", p->batch);
    tbi_gpu_define_size_if(s, !p->weighted, "K", p->k);
}

tb_status tbi_add_splits(const tbi_job *job, const tbi_matmuls *p, const tbi_splits *splits) {
    if (splits->count == 1)
        return TB_OK;
    const int width = tbi_power_dividing(p->n, 4), threads = tbi_gpu_threads(job->target, 128);
    tbi_gpu_source s;
    begin(&s, job, p, splits, width, true);
    s.name = "add_splits";
    return tbi_gpu_launch(&s, "tiles/add_splits.cl",
                          tbi_ceil_div(job->kernel->outer / width, threads), threads);
}

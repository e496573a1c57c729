#include "gpu/product.h"

#include <math.h>

#include "base/ints.h"
#include "gpu/sizes.h"
#include "gpu/sizing.h"
#include "gpu/variants.h"

/* Sampled pictures are so wide. Past the last of the close samples, each has twice the rows. */
enum { SAMPLE_WIDTH = 32, LEAST_ROWS = 32, LAST_CLOSE_SAMPLE = 64 };

int64_t tbi_piece_of(tb_dtype dtype) {
    return 16 / (int64_t)tb_dtype_size(dtype);
}

/* They are 16 bytes of the likely result. From bytes, a convolution mostly makes bytes again, and a
 * matmul makes halves. */
int tbi_neighbours_of(tbi_op op, tb_dtype dtype, int64_t filters) {
    const bool makes_bytes = op == OP_CONV && filters % 64 == 0;
    return (int)tbi_min(tbi_piece_of(dtype), makes_bytes ? 16 : 8);
}

int tbi_weight_terms(const tbi_target *target, tb_dtype dtype) {
    return dtype == TB_F32 && target->precision != TB_PRECISION_TF32 ? 3 : 1;
}

int tbi_block_bytes(int64_t channels, tb_dtype dtype, int terms) {
    /* One instruction takes 32 bytes of each weight's term. */
    const int least = terms > 1 ? 64 : 32;
    int64_t bytes = channels * (int64_t)tb_dtype_size(dtype);
    for (int block = 128; block > least; block /= 2)
        if (4 * tbi_round_up(bytes, block) <= 5 * tbi_round_up(bytes, least))
            return block;
    return least;
}

bool tbi_find_pitches(const tbi_view *view, tb_dtype dtype, int64_t batch, int64_t channels,
                      int64_t *pitch, int64_t *batch_pitch) {
    tbi_view rows, matrices, within;
    int64_t count = tbi_shape_count(&view->shape) / channels / batch;
    if (!tbi_has_aligned_rows(view, channels, tbi_piece_of(dtype), &rows) ||
        !tbi_view_split(&rows, count, &matrices, &within))
        return false;
    *pitch = count > 1 ? within.strides[0] : channels;
    *batch_pitch = batch > 1 ? matrices.strides[0] : count * *pitch;
    return within.shape.rank <= 1 && matrices.shape.rank <= 1 && *pitch >= channels &&
           *batch_pitch > 0;
}

tbi_gpu_product tbi_gpu_product_sizes(const tbi_target *target, const tbi_node *node,
                                      tb_dtype dtype) {
    const tbi_attr *a = &node->attr;
    tbi_gpu_product p = {.job.target = target,
                         .dtype = dtype,
                         .weight_dtype = dtype,
                         .window = a->conv.window,
                         .batch = 1,
                         .groups = 1,
                         .open_axes = tbi_open_axes(target, node)};
    if (node->op == OP_MATMUL) {
        int64_t m = a->matmul.m;
        p.window = (tbi_window){1,         a->matmul.k, {1, 1, m}, {1, 1, m},
                                {1, 1, 1}, {1, 1, 1},   {1, 1, 1}, {0}};
        p.batch = a->matmul.batch;
        p.filters = a->matmul.n;
    } else {
        p.groups = a->conv.groups;
        p.filters = a->conv.filters / p.groups;
    }
    p.channels = p.window.channels / p.groups;
    p.rows = p.window.batch * p.window.out[0] * p.window.out[1] * p.window.out[2];
    p.taps = tbi_window_taps(&p.window);
    p.terms = tbi_weight_terms(target, p.dtype);
    p.block_bytes = tbi_block_bytes(p.channels, p.dtype, p.terms);
    p.channel_blocks = tbi_ceil_div(p.channels * (int64_t)tb_dtype_size(p.dtype), p.block_bytes);
    p.packed_filters = tbi_round_up(p.filters, 32);
    return p;
}

static tbi_addend addend_of(const tbi_gpu_product *p, const tbi_access *access) {
    const tbi_shape *shape = &access->view.shape;
    tbi_addend added = {.access = access, .channels = shape->dims[shape->rank - 1]};
    int64_t unused;
    tbi_find_pitches(&access->view, p->dtype, 1, added.channels, &added.pitch, &unused);
    added.blocks = tbi_ceil_div(added.channels * (int64_t)tb_dtype_size(p->dtype), p->block_bytes);
    return added;
}

tbi_gpu_product tbi_gpu_product_of(tbi_job job) {
    const tbi_kernel *kernel = job.kernel;
    const int64_t packed = kernel->operands[TBI_WEIGHTS].view.shape.dims[0];
    tbi_node node = *kernel->anchor;
    const int64_t merged = node.op == OP_CONV ? tbi_max(node.attr.conv.groups / packed, 1) : 1;
    if (merged > 1)
        node.attr.conv.groups = packed;
    tbi_gpu_product p = tbi_gpu_product_sizes(job.target, &node, tbi_operand_dtype(&job, TBI_DATA));
    if (p.terms == 1)
        p.weight_dtype = tbi_operand_dtype(&job, TBI_WEIGHTS);
    p.merged_groups = merged;
    /* A convolution with weights for each image is a batch of one-image convolutions. */
    int64_t matrices = packed / p.groups;
    if (matrices > p.batch) {
        p.batch = matrices;
        p.rows /= matrices;
        p.window.batch = 1;
    }
    p.job = job;
    p.epilogue = tbi_study_tile_epilogue(&p.job, p.dtype, p.filters, p.groups);
    p.epilogue.columns_vary = p.open_matrices =
        node.op == OP_MATMUL && p.open_axes &&
        job.plan->buffers.items[kernel->operands[TBI_WEIGHTS].buffer].kind != TBI_BUFFER_CONSTANT;
    const tbi_view *x = &kernel->operands[TBI_DATA].view;
    tbi_find_pitches(x, p.dtype, p.batch, p.window.channels, &p.pitch, &p.batch_pitch);
    int64_t read =
        tbi_min(tbi_shape_count(&x->shape), p.batch * p.rows * p.taps * p.window.channels);
    if (kernel->operand_count > TBI_ADDEND) {
        p.added = addend_of(&p, &kernel->operands[TBI_ADDEND]);
        p.channel_blocks += p.added.blocks;
        read += p.rows * p.added.channels;
    }
    p.read_bytes = (double)read * (double)tb_dtype_size(p.dtype) +
                   (double)tbi_shape_count(&kernel->operands[TBI_WEIGHTS].view.shape) *
                       (double)tb_dtype_size(tbi_weight_dtype(&p));
    return p;
}

/* What grows is the number of matrices, if there are several, or else the rows or the images. */
tbi_gpu_product tbi_sample_product(const tbi_gpu_product *p, int index) {
    tbi_gpu_product t = *p;
    tbi_window *w = &t.window;
    const int64_t size =
        tbi_sample_size(LEAST_ROWS, (int)(index + 5 * tbi_max(index - LAST_CLOSE_SAMPLE, 0)));
    const int64_t few = tbi_sample_size(1, index * 3 / 4);
    if (p->batch > 1)
        t.batch = few + 1;
    else if (!p->open_axes)
        w->batch = few;
    if (p->open_axes) {
        const int64_t rows =
            p->batch > 1 ? tbi_range_top(p->job.target, tbi_max(p->rows, LEAST_ROWS)) : size;
        w->batch = w->out[0] = 1;
        w->out[2] = p->open_axes > 1 ? SAMPLE_WIDTH : rows;
        w->out[1] = rows / w->out[2];
        for (int i = 0; i < 3; i++)
            w->in[i] = w->out[i] * w->stride[i];
    }
    if (p->open_matrices) {
        t.filters = t.packed_filters = tbi_power_above(p->packed_filters);
        t.channel_blocks = tbi_power_above(p->channel_blocks);
        t.channels = w->channels = t.channel_blocks * t.block_bytes / tbi_gpu_size_of(t.dtype);
    }
    t.rows = w->batch * w->out[0] * w->out[1] * w->out[2];
    const int64_t pixels = tbi_min(w->batch * w->in[0] * w->in[1] * w->in[2], t.rows * t.taps);
    const int64_t read = pixels * w->channels + t.rows * t.added.channels;
    const int64_t blocks = t.groups * t.channel_blocks * t.taps * t.packed_filters;
    t.read_bytes = (double)t.batch * ((double)read * (double)tb_dtype_size(t.dtype) +
                                      (double)(blocks * t.block_bytes) * (t.terms > 1 ? 1.5 : 1));
    return t;
}

static int64_t dtype_of(const tbi_instr *load) {
    return load ? load->dtype : TB_DTYPE_NONE;
}

tbi_hash tbi_product_facts(const tbi_gpu_product *p) {
    const tbi_gpu_product first = tbi_sample_product(p, 0);
    const tbi_epilogue_info *e = &p->epilogue;
    return tbi_hash_more(TBI_FACTS(p->dtype, first.batch, p->groups, first.filters, p->block_bytes,
                                   p->terms, first.channel_blocks, p->open_matrices,
                                   p->added.channels, p->open_axes, dtype_of(e->bias),
                                   dtype_of(e->residual), e->neighbours, e->vector_count,
                                   llrint(100 * e->instructions), llrint(e->bytes)),
                         &first.window, sizeof first.window);
}

double tbi_product_memory_seconds(const tbi_gpu_product *p) {
    const double results = (double)(p->batch * p->rows * p->groups * p->filters);
    return tbi_memory_seconds(p->job.target, p->read_bytes + results * p->epilogue.bytes);
}

/* The host side of tensor_finish.cuh. */
#include "gpu/indexing.h"
#include "gpu/tensor/tensor.h"

/* Roughly, with a special-function instruction counted as the four that it holds up. */
static double instructions_of(const tbi_instr *instr) {
    switch (instr->op) {
    case OP_RESULT:
    case OP_CONSTANT:
    case OP_PARAM: return 0;
    case OP_LOAD:
    case OP_STORE: return 0.7;
    case OP_HARD_SIGMOID:
    case OP_HARD_SWISH: return 3;
    case OP_GELU:
    case OP_GELU_TANH: return 12;
    default: return tbi_ops[instr->op].rule == TBI_FLOATS ? 8 : 1;
    }
}

/* Whether the load reads whole vectors of floats; if so, where its rows start. */
static bool rows_of(const tbi_kernel *kernel, const tbi_instr *instr, const tbi_finish *finish,
                    tbi_view *rows) {
    return instr->op == OP_LOAD && tbi_compute_dtype(instr->dtype) == TB_F32 &&
           tbi_has_aligned_rows(&kernel->accesses[instr->access].view, finish->columns,
                                finish->width, rows);
}

tbi_finish tbi_study_finish(const tbi_job *job, int64_t columns, int width) {
    const tbi_kernel *k = job->kernel;
    tbi_finish finish = {.columns = columns, .width = width};
    for (const tbi_instr *instr = k->instrs; instr < k->instrs + k->instr_count; instr++) {
        finish.instructions += instructions_of(instr);
        if (instr->access < 0 || instr->op == OP_IOTA)
            continue;
        const tbi_buffer *buffer = &job->plan->buffers.items[k->accesses[instr->access].buffer];
        tbi_view rows;
        bool regular = rows_of(k, instr, &finish, &rows);
        if (regular && rows.shape.rank <= 1 && !rows.strides[0] &&
            buffer->kind == TBI_BUFFER_CONSTANT) {
            finish.bias = finish.bias ? finish.bias : instr;
            continue;
        }
        if (regular && tbi_is_half(instr->dtype) && !finish.residual)
            finish.residual = instr;
        if (buffer->count >= k->outer)
            finish.bytes += (double)tb_dtype_size(instr->dtype);
    }
    return finish;
}

/* The last of the additions that an instruction goes through with nothing else reading it. */
static int sum_of(const tbi_kernel *kernel, const tbi_instr *term) {
    int at = (int)(term - kernel->instrs);
    for (;;) {
        int readers = 0, reader = at;
        for (int i = at + 1; i < kernel->instr_count; i++) {
            for (int j = 0; j < 3; j++) {
                readers += kernel->instrs[i].in[j] == at;
                reader = kernel->instrs[i].in[j] == at ? i : reader;
            }
        }
        if (readers != 1 || kernel->instrs[reader].op != OP_ADD)
            return at;
        at = reader;
    }
}

bool tbi_adds_to_result(const tbi_kernel *kernel, const tbi_instr *term) {
    return kernel->instrs[0].op == OP_RESULT &&
           sum_of(kernel, term) == sum_of(kernel, kernel->instrs);
}

/* Whether there is a bias, its kind, and whether the sums may start from it instead. */
static void define_bias(tbi_gpu_source *s, const char *prefix, const tbi_instr *bias) {
    tbi_gpu_print(s, "#define %s_BIAS %d\n#define %s_BIAS_KIND %d\n#define %s_BIAS_ADDS %d\n",
                  prefix, bias != NULL, prefix, bias ? tbi_tensor_kind(bias->dtype) : 0, prefix,
                  bias && tbi_adds_to_result(s->kernel, bias));
}

static void add_early_load(tbi_gpu_source *s, const char *name, const tbi_instr *load,
                           tbi_gpu_epilogue_desc *desc) {
    if (!load)
        return;
    const tbi_access *access = &s->kernel->accesses[load->access];
    tbi_gpu_buffer(s, name, access->buffer,
                   access->view.offset * (int64_t)tb_dtype_size(load->dtype), false);
    desc->given[desc->given_count++] = load;
}

void tbi_add_finish(tbi_gpu_source *s, const tbi_finish *finish) {
    tbi_gpu_epilogue_desc desc = {.columns = finish->columns,
                                  .width = finish->width,
                                  .taken = finish->taken,
                                  .still_stored = finish->still_stored};
    add_early_load(s, "bias", finish->bias, &desc);
    add_early_load(s, "residual", finish->residual, &desc);
    tbi_view rows;
    if (finish->residual && rows_of(s->kernel, finish->residual, finish, &rows))
        tbi_gpu_map(s, "RESIDUAL_ROW", &rows);
    tbi_gpu_epilogue(s, &desc);
    TBI_GPU_DEFINE(s, {"WIDTH", finish->width}, {"TURNED", finish->turned});
    define_bias(s, "EARLY", finish->bias);
    tbi_gpu_define(s, "EARLY_RESIDUAL", finish->residual ? finish->early_chunks : 0);
    tbi_gpu_define(s, "RESIDUAL_KIND",
                   finish->residual ? tbi_tensor_kind(finish->residual->dtype) : 0);

    tbi_gpu_include(s, "tensor_finish.cuh");
}

void tbi_add_hidden_finish(tbi_gpu_source *s, const tbi_finish *finish) {
    tbi_gpu_epilogue_desc desc = {.name = "HIDDEN",
                                  .columns = finish->columns,
                                  .width = finish->width,
                                  .taken = finish->taken,
                                  .still_stored = finish->still_stored};
    add_early_load(s, "hidden_bias", finish->bias, &desc);
    if (finish->residual)
        desc.given[desc.given_count++] = finish->residual;
    tbi_gpu_epilogue(s, &desc);
    define_bias(s, "HIDDEN", finish->bias);
}

tbi_finish tbi_study_tile_finish(const tbi_job *job, int64_t filters, int64_t groups) {
    int width = (int)tbi_min(8, filters & -filters);
    bool turned = width < 4 && filters > 8 && tbi_stores_rows(job->kernel, filters * groups, 1);
    tbi_finish finish = tbi_study_finish(job, filters * groups, turned ? 1 : width);
    finish.turned = turned;
    finish.instructions += turned ? 5 : 0;
    if (width < 8)
        finish.bias = finish.residual = NULL;
    return finish;
}

int tbi_fit_early_loads(tbi_finish *finish, int spare, int fragments, int columns) {
    int for_chunk = 8 * fragments;
    int for_bias = finish->bias && tbi_is_half(finish->bias->dtype) ? columns / 8 : columns / 4;
    finish->early_chunks = finish->residual ? (int)tbi_min(columns / 32, spare / for_chunk) : 0;
    spare -= finish->early_chunks * for_chunk;
    if (!finish->early_chunks)
        finish->residual = NULL;
    if (finish->bias && for_bias <= spare)
        spare -= for_bias;
    else
        finish->bias = NULL;
    return spare;
}

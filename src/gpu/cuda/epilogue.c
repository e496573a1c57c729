#include "gpu/cuda/epilogue.h"

#include "gpu/indexing.h"

/* Whether there is a bias, its kind, and whether the sums may start from it instead. */
static void define_bias(tbi_gpu_source *s, const char *prefix, const tbi_instr *bias) {
    tbi_gpu_print(s, "#define %s_BIAS %d\n#define %s_BIAS_KIND %d\n#define %s_BIAS_ADDS %d\n",
                  prefix, bias != NULL, prefix, bias ? tbi_cuda_kind(bias->dtype) : 0, prefix,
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

/* Adds them as arguments, with macros for their number and their list. */
static void add_vectors(tbi_gpu_source *s, const char *prefix, const tbi_epilogue_info *epilogue,
                        tbi_gpu_epilogue_desc *desc) {
    const char *list = "";
    bool constant = true;
    for (int i = 0; i < epilogue->vector_count; i++) {
        const char *own = tbi_gpu_format(s, "%s_vector%d", prefix, i);
        add_early_load(s, own, epilogue->vectors[i], desc);
        constant &=
            s->plan->buffers.items[tbi_access_of(s->kernel, epilogue->vectors[i])->buffer].kind ==
            TBI_BUFFER_CONSTANT;
        list = tbi_gpu_format(s, "%s %s,", list, own);
    }
    tbi_gpu_print(
        s, "#define %s_VECTORS %d\n#define %s_VECTORS_CONSTANT %d\n#define %s_VECTOR_LIST%s\n",
        prefix, epilogue->vector_count, prefix, constant, prefix, list);
}

/* Columns of a strip, as in epilogue.cuh. */
static int strip_of(const tbi_epilogue_info *epilogue) {
    return 4 * (int)tbi_max(epilogue->neighbours, 8);
}

void tbi_add_epilogue(tbi_gpu_source *s, const tbi_epilogue_info *epilogue) {
    tbi_gpu_epilogue_desc desc = {.columns = epilogue->columns,
                                  .columns_vary = epilogue->columns_vary,
                                  .width = epilogue->width,
                                  .float_sums = epilogue->float_sums,
                                  .taken = epilogue->taken,
                                  .still_stored = epilogue->still_stored};
    add_vectors(s, "EARLY", epilogue, &desc);
    add_early_load(s, "bias", epilogue->bias, &desc);
    add_early_load(s, "residual", epilogue->residual, &desc);
    tbi_gpu_epilogue(s, &desc);
    tbi_view rows;
    if (epilogue->residual && tbi_loads_rows(s->kernel, epilogue->residual, epilogue, &rows))
        tbi_gpu_map(s, "RESIDUAL_ROW", &rows);
    TBI_GPU_DEFINE(s, {"WIDTH", epilogue->width}, {"TRANSPOSED", epilogue->transposed},
                   {"NEIGHBOURS", epilogue->neighbours ? epilogue->neighbours : 8});
    define_bias(s, "EARLY", epilogue->bias);
    tbi_gpu_define(s, "EARLY_RESIDUAL",
                   epilogue->residual ? epilogue->early_chunks * 32 / strip_of(epilogue) : 0);
    tbi_gpu_define(s, "RESIDUAL_KIND",
                   epilogue->residual ? tbi_cuda_kind(epilogue->residual->dtype) : 0);

    tbi_gpu_include(s, "cuda/epilogue.cuh");
}

static void add_named_epilogue(tbi_gpu_source *s, const char *name,
                               const tbi_epilogue_info *epilogue) {
    tbi_gpu_epilogue_desc desc = {.name = name,
                                  .columns = epilogue->columns,
                                  .width = epilogue->width,
                                  .float_sums = epilogue->float_sums,
                                  .taken = epilogue->taken,
                                  .still_stored = epilogue->still_stored};
    add_vectors(s, name, epilogue, &desc);
    add_early_load(s, "hidden_bias", epilogue->bias, &desc);
    if (epilogue->residual)
        desc.given[desc.given_count++] = epilogue->residual;
    tbi_gpu_epilogue(s, &desc);
}

void tbi_add_hidden_epilogue(tbi_gpu_source *s, const tbi_epilogue_info *epilogue) {
    add_named_epilogue(s, "HIDDEN", epilogue);
    define_bias(s, "HIDDEN", epilogue->bias);
}

void tbi_add_shortcut_epilogue(tbi_gpu_source *s, tbi_epilogue_info epilogue) {
    epilogue.bias = epilogue.residual = NULL;
    add_named_epilogue(s, "SHORTCUT", &epilogue);
}

int tbi_vector_registers(const tbi_epilogue_info *epilogue) {
    return (int)tbi_max(epilogue->vector_count * epilogue->neighbours - 8, 0);
}

int tbi_vector_bytes(const tbi_epilogue_info *epilogue, int64_t warps, int64_t columns) {
    return (int)(4 * warps * columns * epilogue->vector_count);
}

int tbi_fit_early_loads(tbi_epilogue_info *epilogue, int spare, int fragments, int columns) {
    const int for_chunk =
        4 * fragments * (epilogue->residual ? (int)tb_dtype_size(epilogue->residual->dtype) : 1);
    int for_bias = epilogue->bias && tbi_is_half(epilogue->bias->dtype) ? columns / 8 : columns / 4;
    epilogue->early_chunks = epilogue->residual ? (int)tbi_min(columns / 32, spare / for_chunk) : 0;
    epilogue->early_chunks -= epilogue->early_chunks % (strip_of(epilogue) / 32);
    spare -= epilogue->early_chunks * for_chunk;
    if (!epilogue->early_chunks)
        epilogue->residual = NULL;
    if (epilogue->bias && for_bias <= spare)
        spare -= for_bias;
    else
        epilogue->bias = NULL;
    return spare;
}

/* The registry row for products with block weights, and the host side of record.cuh. */
#include "gpu/cuda/blocks/blocks.h"

#include <math.h>

#include "gpu/product.h"
#include "gpu/sizing.h"
#include "graph/blocks.h"

/* Samples of open rows start at one, and double with every second. */
enum { SAMPLES = 28 };

static double blocks_cost(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    (void)graph;
    const tbi_block_format *format = &node->attr.matmul.format;
    const double m = (double)node->attr.matmul.m, n = (double)node->attr.matmul.n,
                 k = (double)node->attr.matmul.k;
    /* The kernels count rows, tiles and records in 32 bits. */
    const bool fits = fmax(m, fmax(n, k)) < 0x1p30 && n * fmax(m, k) < 0x1p35;
    if (!target->device->has_mma || !tbi_is_half(node->dtype) || !fits ||
        (format->coding == TB_CODES_E4M3 && !tbi_has_fp8(target->device)))
        return -1;
    /* It wins at every size, so that all plans of a model share one packing of the weights. */
    return 0;
}

/* Of one record, in the operand of this role. */
static int64_t part_bytes(const tbi_job *job, int role) {
    const tbi_access *part = &job->kernel->operands[role];
    const int64_t size = (int64_t)tb_dtype_size(job->plan->buffers.items[part->buffer].dtype);
    return part->view.shape.rank ? part->view.shape.dims[2] * size : 0;
}

static tbi_block_product product_of(tbi_job job) {
    const tbi_node *node = job.kernel->anchor;
    const int64_t *codes = job.kernel->operands[TBI_CODES].view.shape.dims;
    tbi_block_product p = {.job = job,
                           .rows = node->attr.matmul.m,
                           .filters = node->attr.matmul.n,
                           .depth = node->attr.matmul.k,
                           .steps = codes[0],
                           .records = codes[1],
                           .epilogue = tbi_study_epilogue(&job, node->attr.matmul.n, 1)};
    int64_t unused;
    tbi_find_pitches(&job.kernel->operands[TBI_DATA].view, node->dtype, 1, p.depth, &p.pitch,
                     &unused);
    for (int role = TBI_CODES; role <= TBI_SUPER_SCALES; role++)
        p.record_bytes += part_bytes(&job, role);
    return p;
}

static const tbi_block_format *format_of(const tbi_block_product *p) {
    return &p->job.kernel->anchor->attr.matmul.format;
}

double tbi_widening_instructions(const tbi_block_product *p) {
    const tbi_block_format *f = format_of(p);
    const double blocks = (double)TBI_RECORD_CHANNELS / (double)f->block;
    const double for_pair = tbi_code_table(f->coding)      ? 7
                            : f->bits == 4 || f->bits == 8 ? 3.3
                                                           : 4.7;
    return 8 + 32 * for_pair + blocks * (f->offset ? 2 : 1) * (f->super ? 3 : 0.5);
}

double tbi_blocks_memory_seconds(const tbi_block_product *p) {
    /* The weights are read from memory: a model has too many for the cache. */
    const double bytes =
        (double)(p->steps * p->records * p->record_bytes) +
        (double)p->rows * (2 * (double)p->depth + (double)p->filters * p->epilogue.bytes);
    return bytes / TBI_MEMORY_BYTES_A_CLOCK / p->job.target->device->cores / TBI_CLOCK;
}

/* The low bytes of the table's 16 halves as four words, and then their high bytes. */
static void define_table(tbi_gpu_source *s, const float *table, tb_dtype dtype) {
    uint32_t words[8] = {0};
    for (int i = 0; i < 16; i++) {
        const uint32_t half =
            dtype == TB_F16 ? tbi_f32_to_f16(table[i]) : tbi_f32_to_bf16(table[i]);
        words[i / 4] |= (half & 0xff) << i % 4 * 8;
        words[4 + i / 4] |= half >> 8 << i % 4 * 8;
    }
    tbi_gpu_print(s, "#define CODE_TABLE");
    for (int i = 0; i < 8; i++)
        tbi_gpu_print(s, " %" PRIu32 "u,", words[i]);
    tbi_gpu_print(s, "\n");
}

void tbi_blocks_begin(tbi_gpu_source *s, const tbi_block_product *p, const tbi_block_tiling *t,
                      const char *name, int width) {
    static const char *const parts[][2] = {[TBI_CODES] = {"codes", "CODE_BYTES"},
                                           [TBI_SCALES] = {"scales", "SCALE_BYTES"},
                                           [TBI_OFFSETS] = {"offsets", "OFFSET_BYTES"},
                                           [TBI_SUPER_SCALES] = {"supers", "SUPER_BYTES"}};
    const tbi_kernel *kernel = p->job.kernel;
    const tbi_block_format *f = format_of(p);
    const float *table = tbi_code_table(f->coding);
    tbi_cuda_begin(s, &p->job, name, kernel->anchor->dtype);
    tbi_gpu_open(s);
    bool constant = true;
    for (int role = TBI_CODES; role <= TBI_SUPER_SCALES; role++) {
        tbi_gpu_operand(s, parts[role][0], role);
        tbi_gpu_define(s, parts[role][1], part_bytes(&p->job, role));
        constant &=
            s->plan->buffers.items[kernel->operands[role].buffer].kind == TBI_BUFFER_CONSTANT;
    }
    tbi_gpu_operand(s, "filter_scales", TBI_FILTER_SCALES);
    tbi_gpu_epilogue(s, &(tbi_gpu_epilogue_desc){.columns = p->filters, .width = width});
    tbi_gpu_print(s, "#define CODING CODES_%s\n",
                  table                        ? "TABLE"
                  : f->coding == TB_CODES_E4M3 ? "E4M3"
                  : f->coding == TB_CODES_E5M2 ? "E5M2"
                                               : "INTEGER");
    if (table)
        define_table(s, table, kernel->anchor->dtype);
    tbi_gpu_define_size(s, "ROWS", p->rows);
    tbi_gpu_define_divisor(s, true, "TILES_M", tbi_ceil_div(p->rows, t->tile_m));
    TBI_GPU_DEFINE(s, {"BITS", f->bits}, {"STEP_BLOCKS", TBI_RECORD_CHANNELS / f->block},
                   {"MINIMUMS", f->offset == TB_OFFSET_MINIMUM},
                   {"SUPER_STEPS", tbi_max(f->super / TBI_RECORD_CHANNELS, 1)},
                   {"FILTER_SCALES", kernel->operands[TBI_FILTER_SCALES].view.shape.rank > 0},
                   {"CONSTANT_WEIGHTS", constant}, {"FILTERS", p->filters}, {"DEPTH", p->depth},
                   {"RECORDS", p->records}, {"WIDTH", width}, {"TILE_M", t->tile_m},
                   {"FRAGMENTS", t->fragments}, {"TB_MIN_BLOCKS", t->blocks_a_core});
    tbi_gpu_include(s, "cuda/blocks/record.cuh");
}

static tbi_variants list_all(const void *problem) {
    tbi_variants tilings = {0};
    tbi_list_blocks_mma(problem, &tilings);
    tbi_list_blocks_wgmma(problem, &tilings);
    return tilings;
}

static const void *sample(const void *problem, int index, tbi_arena *arena) {
    tbi_block_product p = *(const tbi_block_product *)problem;
    p.rows = tbi_sample_size(1, 3 * index);
    return tbi_arena_copy(arena, &p, sizeof p);
}

static bool adapt(const void *problem, void *variant) {
    tbi_block_tiling *t = variant;
    t->variant.seconds =
        (t->hopper ? tbi_estimate_blocks_wgmma : tbi_estimate_blocks_mma)(problem, t);
    return true;
}

static tb_status emit_blocks(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    TBI_MENU_HOST(host, tbi_block_tiling, SAMPLES, sample, list_all, adapt);
    const tbi_block_product p = product_of((tbi_job){target, plan, kernel});
    const tbi_hash facts =
        TBI_FACTS(p.filters, p.depth, p.record_bytes, llrint(tbi_widening_instructions(&p)),
                  llrint(100 * p.epilogue.instructions), llrint(p.epilogue.bytes));
    return tbi_emit_fastest(&p.job, &p, tbi_list_choices(target, &host, facts, &p));
}

const tbi_impl tbi_tensor_blocks = {.name = "tensor_blocks",
                                    .op = OP_BLOCK_MATMUL,
                                    .epilogue = true,
                                    .cost = blocks_cost,
                                    .pack = tbi_pack_blocks,
                                    .emit = emit_blocks};

/* The host of blocks.cl. */
#include "graph/blocks.h"

#include "gpu/tiles/operands.h"

void tbi_pack_block_operands(const tbi_target *target, tb_graph *graph, tbi_attr *attr,
                             tb_value *operands) {
    (void)target;
    (void)attr;
    for (int role = TBI_CODES; role < TBI_BLOCK_OPERANDS; role++)
        operands[role] = tbi_dense(graph, operands[role]);
}

tbi_operand tbi_block_operand(const tbi_job *job) {
    const tbi_attr *a = &job->kernel->anchor->attr;
    tbi_operand x = tbi_operand_of(job, TBI_CODES);
    x.view = (tbi_view){TBI_SHAPE(a->matmul.n, a->matmul.k), {a->matmul.k, 1}, 0};
    x.format = &a->matmul.format;
    x.varies = false;
    return x;
}

/* `name`_data, and the type `name`_element, which is a float for an operand that is not used. */
static void add_factors(tbi_gpu_source *s, const char *name, int role, bool used) {
    const tb_dtype dtype = s->plan->buffers.items[s->kernel->operands[role].buffer].dtype;
    tbi_gpu_element(s, tbi_gpu_format(s, "%s_element", name), used ? dtype : TB_F32);
    if (used)
        tbi_gpu_operand(s, tbi_gpu_format(s, "%s_data", name), role);
    else
        tbi_gpu_print(s, "#define %s_data B_data\n", name);
}

static void define_coding(tbi_gpu_source *s, int64_t coding) {
    const float *table = tbi_code_table(coding);
    if (table) {
        tbi_gpu_print(s, "#define CODE_TABLE {");
        for (int i = 0; i < 16; i++) {
            uint32_t bits;
            memcpy(&bits, &table[i], sizeof bits);
            tbi_gpu_print(s, "0x%" PRIx32 "u%s", bits, i < 15 ? ", " : "}\n");
        }
    } else if (coding != TB_CODES_INTEGER) {
        const tb_dtype dtype = coding == TB_CODES_E4M3 ? TB_F8_E4M3 : TB_F8_E5M2;
        tbi_gpu_print(s, "#define CODE_VALUE(x) %s\n", tbi_gpu_cast(s, "(x)", dtype, TB_F32));
    }
}

void tbi_add_block_operand(tbi_gpu_source *s, const tbi_operand *x) {
    const tbi_block_format *f = x->format;
    const bool minimums = f->offset == TB_OFFSET_MINIMUM;
    const int64_t bytes = tbi_min(x->width, f->bits == 8 ? 32 : 16);
    const int64_t high_bytes = f->bits == 6 && x->width > 4 ? 8 : 4;
    const int64_t aligned =
        tbi_power_dividing(s->kernel->operands[TBI_CODES].view.offset | 4 * f->bits, 16);
    tbi_gpu_operand(s, "B_data", TBI_CODES);
    add_factors(s, "scale", TBI_SCALES, true);
    add_factors(s, "offset", TBI_OFFSETS, f->offset != TB_OFFSET_NONE);
    add_factors(s, "super", TBI_SUPER_SCALES, f->super);
    define_coding(s, f->coding);
    tbi_gpu_print(s, "#define CODE_PIECE %s\n#define HIGH_PIECE %s\n",
                  tbi_gpu_piece_type(tbi_min(bytes, aligned)),
                  tbi_gpu_piece_type(tbi_min(high_bytes, aligned)));
    TBI_GPU_DEFINE(s, {"BITS", f->bits}, {"BLOCK", f->block}, {"CODE_WORDS", bytes / 4},
                   {"HIGH_WORDS", high_bytes / 4}, {"SUPER_BLOCK", f->super ? f->super : f->block},
                   {"SUPER_SCALES", f->super ? 1 + minimums : 0}, {"HAS_MINIMUMS", minimums},
                   {"HAS_ZERO_POINTS", f->offset == TB_OFFSET_ZERO_POINT});
    tbi_gpu_include(s, "tiles/blocks.cl");
}

#include "cpu/anchors/epilogue.h"

#include "cpu/caches.h"

static void match_load(tbi_matcher *m, tbi_op op, bool one_row, tbi_matrix *matrix) {
    const tbi_instr *other = tbi_match_partner(m, op);
    tbi_matrix found;
    if (!other || other->op != OP_LOAD || other->dtype != TB_F32 ||
        !tbi_match_matrix(m, other, &found) || (one_row && found.pitch))
        return;
    *matrix = found;
    tbi_match_advance(m, op);
}

static void match_simd_epilogue(tbi_matcher *m, tbi_epilogue *e) {
    match_load(m, OP_ADD, true, &e->bias);
    match_load(m, OP_MUL, true, &e->scale);
    match_load(m, OP_ADD, false, &e->residual);
    e->has_low = tbi_match_advance(m, OP_RELU) || tbi_match_number(m, OP_MAXIMUM, &e->low);
    e->has_high = tbi_match_number(m, OP_MINIMUM, &e->high);
    e->hard_swish = tbi_match_advance(m, OP_HARD_SWISH);
    tbi_match_only_store(m, TB_F32, &e->out);
    const tbi_instr *last = &m->instrs[m->draft->kernel->instr_count - 1];
    if (last->op == OP_STORE && last->dtype == TB_F32)
        tbi_match_matrix(m, last, &e->home);
}

tb_status tbi_compile_rest(const tbi_matcher *m, tbi_tile_program *rest) {
    enum { TILE = 2048 };
    return tbi_tile_program_compile(m->draft, (tbi_tile_program_options){TILE, false, m->value},
                                    rest);
}

void tbi_run_rest(const tbi_tile_program *rest, int64_t columns, void *const *args,
                  const tbi_result_block *block) {
    tbi_tile area = {block->row * columns + block->column, block->rows, columns, block->columns};
    tbi_tile_program_cover(rest, args, &area, block->buffer);
}

tb_status tbi_epilogue_compile(tbi_draft *draft, int64_t columns, bool in_registers,
                               tbi_epilogue *epilogue) {
    const tbi_matrix none = {.slot = -1};
    *epilogue = (tbi_epilogue){columns, none, none, none, .out = none, .home = none};
    tbi_matcher m = tbi_matcher_of(draft, columns);
    if (in_registers)
        match_simd_epilogue(&m, epilogue);
    epilogue->cold = draft->kernel->anchor->count * (int64_t)sizeof(float) > tbi_l2_bytes();
    return epilogue->out.slot >= 0 ? TB_OK : tbi_compile_rest(&m, &epilogue->rest);
}

void tbi_drop_padding(const tbi_result_block *block, int64_t width) {
    float *rows = block->buffer;
    for (int64_t row = 1; row < block->rows && width > block->columns; row++)
        memmove(rows + row * block->columns, rows + row * width,
                (size_t)block->columns * sizeof *rows);
}

static float *element_of(const tbi_matrix *matrix, void *const *args, const tbi_result_block *b) {
    if (matrix->slot < 0)
        return NULL;
    return (float *)args[matrix->slot] + matrix->offset + b->row * matrix->pitch + b->column;
}

tbi_simd_epilogue tbi_simd_epilogue_of(const tbi_epilogue *e, void *const *args,
                                       const tbi_result_block *block) {
    float *out = element_of(&e->out, args, block);
    return (tbi_simd_epilogue){.out = out ? out : block->buffer,
                               .pitch = out ? e->out.pitch : block->columns,
                               .bias = element_of(&e->bias, args, block),
                               .scale = element_of(&e->scale, args, block),
                               .residual = element_of(&e->residual, args, block),
                               .residual_pitch = e->residual.pitch,
                               .cold = e->cold,
                               .has_low = e->has_low,
                               .has_high = e->has_high,
                               .low = e->low,
                               .high = e->high,
                               .hard_swish = e->hard_swish,
                               .home = element_of(&e->home, args, block),
                               .home_pitch = e->home.pitch};
}

void tbi_epilogue_finish(const tbi_epilogue *e, void *const *args, const tbi_result_block *block) {
    if (e->out.slot < 0)
        tbi_run_rest(&e->rest, e->columns, args, block);
}

#include "cpu/quantized/epilogue.h"

#include <math.h>

#include "cpu/loop/copy.h"

static bool is_byte(tb_dtype dtype) {
    return dtype == TB_U8 || dtype == TB_I8;
}

static tb_dtype value_dtype(const tbi_matcher *m) {
    return tbi_compute_dtype(m->instrs[m->value].dtype);
}

static bool match_cast_to_f32(tbi_matcher *m) {
    const tbi_instr *cast = tbi_match_reader(m, OP_CAST);
    return cast && cast->dtype == TB_F32 && tbi_match_advance(m, OP_CAST);
}

static bool match_saturate(tbi_matcher *m) {
    const tbi_instr *saturate = tbi_match_reader(m, OP_SATURATE);
    return saturate && is_byte(saturate->dtype) && tbi_match_advance(m, OP_SATURATE);
}

/* If the value does not go into `op` with such factors, they are all `identity`. */
static tbi_column_factors match_factors(tbi_matcher *m, tbi_op op, float identity) {
    tbi_column_factors factors = {.slot = -1, .number = identity};
    const tbi_instr *load = tbi_match_partner(m, op);
    if (tbi_match_number(m, op, &factors.number) || !load || load->op != OP_LOAD ||
        load->dtype != TB_F32)
        return factors;
    const tbi_access *access = tbi_access_of(m->draft->kernel, load);
    tbi_view rows, across;
    if (!tbi_view_split(&access->view, m->columns, &rows, &across) || rows.shape.rank > 1 ||
        rows.strides[0] || across.shape.rank > 1)
        return factors;
    tbi_match_advance(m, op);
    return (tbi_column_factors){tbi_buffer_slot(m->draft, access->buffer), rows.offset,
                                across.strides[0], 0};
}

/* The load in cast(load) or cast(load) * scale, if `term` is one of those and loads bytes. */
static const tbi_instr *scaled_bytes(const tbi_instr *instrs, const tbi_instr *term, float *scale) {
    *scale = 1;
    if (term->op == OP_MUL && instrs[term->in[1]].op == OP_CONSTANT) {
        *scale = (float)instrs[term->in[1]].imm.f;
        term = &instrs[term->in[0]];
    }
    if (term->op != OP_CAST || term->dtype != TB_F32)
        return NULL;
    term = &instrs[term->in[0]];
    return term->op == OP_LOAD && is_byte(term->dtype) ? term : NULL;
}

/* After a saturate. It moves the matcher only if all of the addition is there. */
static void match_residual(tbi_matcher *matcher, tbi_int8_epilogue *e) {
    tbi_matcher m = *matcher;
    tbi_rescaling *form = &e->form;
    if (!match_cast_to_f32(&m))
        return;
    tbi_match_number(&m, OP_MUL, &form->own_scale);
    tbi_match_number(&m, OP_ADD, &form->own_bias);
    const tbi_instr *term = tbi_match_partner(&m, OP_ADD);
    if (term && term->op == OP_ADD && m.instrs[term->in[1]].op == OP_CONSTANT) {
        form->residual_bias = (float)m.instrs[term->in[1]].imm.f;
        term = &m.instrs[term->in[0]];
    }
    const tbi_instr *load = term ? scaled_bytes(m.instrs, term, &form->residual_scale) : NULL;
    if (!load || !tbi_match_matrix(&m, load, &e->residual))
        return;
    tbi_match_advance(&m, OP_ADD);
    match_saturate(&m);
    form->own_dtype = value_dtype(matcher);
    form->residual_dtype = load->dtype;
    form->residual_pitch = e->residual.pitch;
    *matcher = m;
}

static void match_rescaling(tbi_matcher *m, tbi_int8_epilogue *e) {
    tbi_rescaling *form = &e->form;
    e->scales = match_factors(m, OP_MUL, 1);
    e->biases = match_factors(m, OP_ADD, -0.0f);
    if (tbi_match_advance(m, OP_RELU))
        form->low = 0;
    else
        tbi_match_number(m, OP_MAXIMUM, &form->low);
    tbi_match_number(m, OP_MINIMUM, &form->high);
    form->clamps = form->low > -INFINITY || form->high < INFINITY;
    if (match_saturate(m))
        match_residual(m, e);
    form->dtype = value_dtype(m);
    tbi_match_only_store(m, form->dtype, &e->out);
}

tb_status tbi_int8_epilogue_compile(tbi_draft *draft, int64_t columns, bool float_sums,
                                    tbi_int8_epilogue *e) {
    *e = (tbi_int8_epilogue){.columns = columns,
                             .form = {.float_sums = float_sums,
                                      .low = -INFINITY,
                                      .high = INFINITY,
                                      .own_scale = 1,
                                      .own_bias = -0.0f,
                                      .residual_bias = -0.0f},
                             .out.slot = -1};
    tbi_matcher m = tbi_matcher_of(draft, columns);
    e->rescales = match_cast_to_f32(&m);
    if (e->rescales)
        match_rescaling(&m, e);
    return e->out.slot >= 0 ? TB_OK : tbi_compile_rest(&m, &e->rest);
}

/* The block's factors, which go into `room` unless they can be read where they lie. */
static const float *factors_of(const tbi_column_factors *f, void *const *args,
                               const tbi_result_block *block, float *room) {
    const int64_t width = tbi_round_up(block->columns, TBI_BYTE_PANEL);
    const float *first = f->slot < 0
                             ? &f->number
                             : (const float *)args[f->slot] + f->offset + block->column * f->step;
    if (f->step == 1 && block->columns == width)
        return first;
    if (!f->step)
        tbi_fill(sizeof *room, width, room, first);
    for (int64_t c = 0; f->step && c < width; c++)
        room[c] = c < block->columns ? first[c * f->step] : 0;
    return room;
}

static char *place_in(const tbi_matrix *matrix, int64_t size, void *const *args,
                      const tbi_result_block *block) {
    return (char *)args[matrix->slot] +
           (matrix->offset + block->row * matrix->pitch + block->column) * size;
}

void tbi_int8_epilogue_run(const tbi_int8_epilogue *e, void *const *args, tbi_result_block block) {
    const int64_t width = tbi_round_up(block.columns, TBI_BYTE_PANEL);
    if (e->rescales) {
        float *room = (float *)block.buffer + block.rows * width;
        tbi_rescaling r = e->form;
        r.rows = block.rows;
        r.columns = r.pitch = block.columns;
        r.sums = block.buffer;
        r.scales = factors_of(&e->scales, args, &block, room);
        r.biases = factors_of(&e->biases, args, &block, room + width);
        r.out = block.buffer = room + 2 * width;
        if (r.residual_dtype)
            r.residual = (const uint8_t *)place_in(&e->residual, 1, args, &block);
        if (e->out.slot >= 0) {
            r.out = place_in(&e->out, r.dtype == TB_F32 ? sizeof(float) : 1, args, &block);
            r.pitch = e->out.pitch;
        }
        tbi_quantized_simd_in_use()->rescale(&r);
    } else {
        tbi_drop_padding(&block, width);
        if (e->form.float_sums)
            tbi_apply(tbi_cast_routine(TB_F32, TB_I32), block.rows * block.columns, block.buffer,
                      block.buffer, NULL);
    }
    if (e->out.slot < 0)
        tbi_run_rest(&e->rest, e->columns, args, &block);
}

#include "gpu/epilogue.h"

#include "gpu/product.h"

#include "base/ints.h"
#include "gpu/expression.h"

bool tbi_has_aligned_rows(const tbi_view *view, int64_t width, int64_t unit, tbi_view *rows) {
    tbi_view across;
    if (width % unit || view->offset % unit || !tbi_view_split(view, width, rows, &across) ||
        !tbi_view_is_dense(&across))
        return false;
    for (int i = 0; i < rows->shape.rank; i++)
        if (rows->strides[i] % unit)
            return false;
    return true;
}

bool tbi_stores_rows(const tbi_kernel *kernel, int64_t columns, int64_t unit) {
    tbi_view rows;
    bool all = true;
    for (const tbi_instr *instr = kernel->instrs; instr < kernel->instrs + kernel->instr_count;
         instr++)
        all &= instr->op != OP_STORE ||
               tbi_has_aligned_rows(&kernel->accesses[instr->access].view, columns, unit, &rows);
    return all;
}

/* Roughly, with a special-function instruction counted as the four that it holds up. */
static double instructions_of(const tbi_instr *instr) {
    switch (instr->op) {
    case OP_RESULT:
    case OP_CONSTANT:
    case OP_PARAM: return 0;
    case OP_LOAD:
    case OP_STORE: return 0.7;
    case OP_SATURATE: return 1;
    case OP_HARD_SIGMOID:
    case OP_HARD_SWISH: return 3;
    case OP_GELU:
    case OP_GELU_TANH: return 12;
    default: return tbi_ops[instr->op].rule == TBI_FLOATS ? 8 : 1;
    }
}

bool tbi_loads_rows(const tbi_kernel *kernel, const tbi_instr *instr,
                    const tbi_epilogue_info *epilogue, tbi_view *rows) {
    return instr->op == OP_LOAD &&
           (tbi_compute_dtype(instr->dtype) == TB_F32 || tbi_is_byte(instr->dtype)) &&
           tbi_has_aligned_rows(&kernel->accesses[instr->access].view, epilogue->columns,
                                epilogue->width, rows);
}

/* A residual of f32 takes many registers, so it counts only with `wide_residual`. Only a product
 * `of_bytes` has vectors, or a residual of bytes. */
static tbi_epilogue_info study(const tbi_job *job, int64_t columns, int width, bool wide_residual,
                               bool of_bytes) {
    const tbi_kernel *k = job->kernel;
    tbi_epilogue_info epilogue = {.columns = columns, .width = width};
    for (const tbi_instr *instr = k->instrs; instr < k->instrs + k->instr_count; instr++) {
        epilogue.instructions += instructions_of(instr);
        if (instr->access < 0 || instr->op == OP_IOTA)
            continue;
        const tbi_buffer *buffer = &job->plan->buffers.items[k->accesses[instr->access].buffer];
        tbi_view rows;
        const bool bytes = tbi_is_byte(instr->dtype);
        const bool regular = (of_bytes || !bytes) && tbi_loads_rows(k, instr, &epilogue, &rows);
        const bool by_column = regular && !bytes && rows.shape.rank <= 1 && !rows.strides[0];
        if (by_column && of_bytes && instr->dtype == TB_F32 &&
            epilogue.vector_count < TBI_MOST_VECTORS) {
            epilogue.vectors[epilogue.vector_count++] = instr;
            continue;
        }
        if (by_column && buffer->kind == TBI_BUFFER_CONSTANT) {
            epilogue.bias = epilogue.bias ? epilogue.bias : instr;
            continue;
        }
        bool wide = wide_residual && buffer->count >= k->outer;
        if (regular && (tbi_is_half(instr->dtype) || bytes || wide) && !epilogue.residual)
            epilogue.residual = instr;
        if (buffer->count >= k->outer)
            epilogue.bytes += (double)tb_dtype_size(instr->dtype);
    }
    return epilogue;
}

tbi_epilogue_info tbi_study_epilogue(const tbi_job *job, int64_t columns, int width) {
    return study(job, columns, width, false, false);
}

tbi_epilogue_info tbi_study_scaled_epilogue(const tbi_job *job, int64_t columns, int width) {
    return study(job, columns, width, false, true);
}

tbi_epilogue_info tbi_study_tile_epilogue(const tbi_job *job, tb_dtype dtype, int64_t filters,
                                          int64_t groups) {
    const bool of_bytes = tbi_is_byte(dtype);
    int piece = tbi_neighbours_of(job->kernel->anchor->op, dtype, filters),
        width = (int)tbi_min(piece, filters & -filters);
    bool transposed = width < 4 && filters > 8 && tbi_stores_rows(job->kernel, filters * groups, 1);
    tbi_epilogue_info epilogue =
        study(job, filters * groups, transposed ? 1 : width,
              of_bytes || tbi_weight_terms(job->target, dtype) > 1, of_bytes);
    epilogue.neighbours = piece;
    epilogue.transposed = transposed;
    epilogue.instructions += transposed ? 5 : 0;
    if (width < piece) {
        epilogue.bias = epilogue.residual = NULL;
        epilogue.vector_count = 0;
    }
    return epilogue;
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
    const tbi_instr *result = tbi_only_instr(kernel, OP_RESULT);
    return result && sum_of(kernel, term) == sum_of(kernel, result);
}

void tbi_gpu_epilogue(tbi_gpu_source *s, const tbi_gpu_epilogue_desc *desc) {
    const tbi_kernel *kernel = s->kernel;
    s->row_length = desc->columns_vary ? 0 : desc->columns;
    tbi_gpu_part part = {.domain = {.rank = 2,
                                    .sizes = {kernel->outer / desc->columns, desc->columns},
                                    .along = 1,
                                    .width = desc->width}};
    for (int i = 0; i < kernel->instr_count; i++) {
        const tbi_instr *instr = &kernel->instrs[i];
        if (instr->op == OP_RESULT ||
            (desc->float_sums && instr->op == OP_CAST && instr->dtype == TB_F32 &&
             tbi_instr_input(kernel, instr, 0)->op == OP_RESULT))
            part.instead[i] = "result[l]";
    }
    for (int i = 0; i < desc->given_count; i++) {
        const bool bytes = tbi_is_byte(desc->given[i]->dtype);
        part.given_bytes = bytes ? desc->given[i] : part.given_bytes;
        part.instead[desc->given[i] - kernel->instrs] = tbi_gpu_format(
            s, bytes ? "as_uint(given[%d + l / 4])" : "given[%d + l]", i * desc->width);
    }
    const char *tail = "", *name = desc->name ? desc->name : "TB";
    if (desc->taken && tbi_is_byte(desc->taken->dtype)) {
        part.packed = desc->taken;
        part.packed_only = !desc->still_stored;
    } else if (desc->taken && desc->still_stored)
        tail =
            tbi_gpu_format(s, "        taken[l] = w%d[l];\n", (int)(desc->taken - kernel->instrs));
    else if (desc->taken)
        part.instead[desc->taken - kernel->instrs] = "taken[l]";
    tbi_gpu_want_stores(kernel, &part, false);

    const char *parameters =
        tbi_gpu_format(s, ", const TB_PRIVATE %s *result",
                       tbi_gpu_value_type(s, desc->float_sums ? TB_F32 : kernel->anchor->dtype));
    const char *arrays = "result";
    if (desc->given_count || desc->taken) {
        parameters = tbi_gpu_format(s, "%s, const TB_PRIVATE float *given, TB_PRIVATE float *taken",
                                    parameters);
        arrays = "result, given, taken";
    }
    tbi_gpu_print_part(s, &part, tbi_gpu_format(s, "%s_epilogue", name), parameters, tail);
    tbi_text_add(
        &s->body,
        tbi_gpu_fill(s,
                     "#define $1_EPILOGUE_FETCH(r, c, in) $1_epilogue_fetch(TB_ARGS r, c, in)\n"
                     "#define $1_EPILOGUE_FINISH(r, c, in, $0) \\\n"
                     "    $1_epilogue_compute(TB_ARGS r, c, in, $0)\n"
                     "#define $1_EPILOGUE(r, c, $0) do { $1_epilogue_loads tb_in; \\\n"
                     "    $1_EPILOGUE_FETCH(r, c, &tb_in); $1_EPILOGUE_FINISH(r, c, &tb_in, $0); "
                     "} while (0)\n",
                     (const char *[]){arrays, name}));
}

#include "gpu/expression.h"

#include <math.h>

#include "base/ints.h"
#include "gpu/bytes.h"

/* The instructions that touch memory. `index` is the instruction's. */

static const tbi_access *access_of(const tbi_gpu_source *s, int index) {
    return &s->accesses[s->kernel->instrs[index].access];
}

/* Lanes that move as one piece. */
static int piece_lanes(const tbi_gpu_source *s, const tbi_gpu_domain *domain, int index) {
    const tbi_access *access = access_of(s, index);
    int64_t multiples = tbi_gpu_lanes_of(domain, &access->view).aligned | access->step |
                        (int64_t)(16 / tb_dtype_size(s->kernel->instrs[index].dtype));
    return (int)(multiples & -multiples);
}

static const char *piece_type(const tbi_gpu_source *s, const tbi_gpu_domain *domain, int index) {
    return tbi_gpu_piece_type(piece_lanes(s, domain, index) *
                              (int64_t)tb_dtype_size(s->kernel->instrs[index].dtype));
}

/* The type that holds the instruction's stored elements for all lanes. */
static const char *vector_type(tbi_gpu_source *s, const tbi_gpu_domain *domain, int index) {
    return tbi_gpu_format(s, "TB_VECTOR(%s, %d, %s)",
                          tbi_gpu_stored_type(s, s->kernel->instrs[index].dtype), domain->width,
                          piece_type(s, domain, index));
}

/* The condition under which lane `l` of a PAD lies in its buffer; "" if always. The position on
 * an axis is an index map like any other. `uniform` says whether all lanes agree. */
static const char *inside(tbi_gpu_source *s, const tbi_gpu_domain *domain, int index,
                          bool *uniform) {
    const tbi_access *access = access_of(s, index);
    const char *condition = "";
    for (int axis = 0; axis < access->view.shape.rank; axis++) {
        int64_t extent = tbi_max(access->end[axis] - access->first[axis], 0);
        if (access->first[axis] <= 0 && access->end[axis] >= access->view.shape.dims[axis])
            continue;
        tbi_view position = {.shape = access->view.shape, .offset = -access->first[axis]};
        position.strides[axis] = 1;
        tbi_gpu_lanes lanes = tbi_gpu_lanes_of(domain, &position);
        bool same = (lanes.even && lanes.stride == 0) ||
                    (lanes.aligned == domain->width && extent % domain->width == 0);
        *uniform &= same;
        const char *at = same ? tbi_gpu_offset(s, domain, &position)
                              : tbi_gpu_lane_offset(s, domain, &position,
                                                    tbi_gpu_format(s, "p%d_%d", index, axis));
        condition =
            tbi_gpu_format(s, "%s%s(tb_uindex)(%s) < %s", condition, *condition ? " && " : "", at,
                           tbi_gpu_number(s, TBI_GPU_EXTENT, extent));
    }
    return condition;
}

static const char *lane_offset(tbi_gpu_source *s, const tbi_gpu_domain *domain, int index) {
    return tbi_gpu_lane_offset(s, domain, &access_of(s, index)->view,
                               tbi_gpu_format(s, "o%d", index));
}

/* LOAD and PAD: prints the statements that fill `in->m<index>`. */
static void print_load(tbi_gpu_source *s, const tbi_gpu_domain *domain, int index) {
    const tbi_instr *instr = &s->kernel->instrs[index];
    const char *pointer = tbi_gpu_pointer(s, access_of(s, index)->buffer, false);
    bool uniform = true;
    const char *condition = instr->op == OP_PAD ? inside(s, domain, index, &uniform) : "";
    bool whole = uniform && piece_lanes(s, domain, index) > 1;
    const char *words[] = {tbi_gpu_format(s, "in->m%d", index),
                           tbi_gpu_format(s, "TB_EACH(l, %d)", domain->width),
                           pointer,
                           whole ? tbi_gpu_offset(s, domain, &access_of(s, index)->view)
                                 : lane_offset(s, domain, index),
                           piece_type(s, domain, index),
                           condition,
                           *condition ? tbi_gpu_stored_literal(s, instr->dtype, instr->imm) : ""};
    static const char *const patterns[2][2] = {
        {"    $1 $0.lane[l] = *($2 + $3);\n", "    $1 $0.lane[l] = $5 ? *($2 + $3) : $6;\n"},
        {"    TB_READ($0, $4, $2 + $3);\n",
         "    $1 $0.lane[l] = $6;\n    if ($5) { TB_READ($0, $4, $2 + $3); }\n"}};
    tbi_text_add(&s->body, tbi_gpu_fill(s, patterns[whole][*condition != 0], words));
}

/* GATHER: prints what goes before the loop over lanes, and gives the stored element of lane `l`.
 * With `uniform`, all lanes have the same index. */
static const char *gather(tbi_gpu_source *s, const tbi_gpu_domain *domain, int index,
                          bool uniform) {
    const tbi_instr *instr = &s->kernel->instrs[index];
    const tbi_access *access = access_of(s, index);
    tbi_gpu_use(s, "position", TB_DTYPE_NONE);
    const char *pointer = tbi_gpu_pointer(s, access->buffer, false);
    const char *fault = tbi_gpu_pointer(s, s->kernel->fault, true);
    const char *extent = tbi_gpu_number(s, TBI_GPU_EXTENT, access->extent);
    const char *move = tbi_gpu_format(
        s, "(tb_index)max(tb_position(v%d, %s, %s, %d, %d), 0L) * %s", instr->in[0], extent, fault,
        (int)instr->imm.i, TBI_FAULT_ELEMENT, tbi_gpu_number(s, TBI_GPU_STEP, access->step));
    int lanes = uniform ? piece_lanes(s, domain, index) : 1;
    if (lanes == 1)
        return tbi_gpu_format(s, "*(%s + %s + %s)", pointer, lane_offset(s, domain, index), move);
    const char *words[] = {tbi_gpu_format(s, "g%d", index),
                           vector_type(s, domain, index),
                           piece_type(s, domain, index),
                           tbi_gpu_format(s, "%d", lanes),
                           pointer,
                           tbi_gpu_offset(s, domain, &access->view),
                           move,
                           tbi_gpu_stored_type(s, s->kernel->instrs[index].dtype)};
    tbi_text_add(&s->body, tbi_gpu_fill(s, "    $1 $0;\n", words));
    return tbi_gpu_fill(s,
                        "(l % $3 ? 0 : ($0.piece[l / $3] = *(const TB_GLOBAL $2 *)"
                        "($4 + $5 + $6 + l), 0), TB_LANE($7, $0, l))",
                        words);
}

/* Whether a STORE gets floats, and saturates them itself, several at a time. */
static bool saturates(const tbi_gpu_source *s, const tbi_gpu_part *part, int index) {
    const tbi_instr *store = &s->kernel->instrs[index];
    return tbi_instr_input(s->kernel, store, 0)->op == OP_SATURATE && store->in[1] < 0 &&
           !part->instead[store->in[0]] && !part->instead[index] && part->domain.width > 1 &&
           tbi_gpu_converts_words(s, store->dtype);
}

/* STORE of bytes that are made a word at a time. */
static void print_byte_store(tbi_gpu_source *s, const tbi_gpu_part *part, int index) {
    const tbi_gpu_domain *domain = &part->domain;
    const tbi_instr *store = &s->kernel->instrs[index];
    const char *vector = tbi_gpu_format(s, "m%d", index);
    tbi_gpu_print(s, "    %s %s;\n", vector_type(s, domain, index), vector);
    if (saturates(s, part, index))
        tbi_gpu_saturate_words(s, store->dtype, vector, tbi_gpu_format(s, "w%d", index),
                               domain->width);
    else
        tbi_gpu_print(s, "    TB_EACH(l, %d) %s.lane[l] = w%d[l];\n", domain->width, vector, index);
    if (store == part->packed)
        tbi_gpu_print(s, "    TB_EACH(l, %d) taken[l] = as_float(%s.pair[l]);\n",
                      (domain->width + 3) / 4, vector);
    if (store == part->packed && part->packed_only)
        return;
    const bool whole = piece_lanes(s, domain, index) > 1;
    const char *words[] = {vector, tbi_gpu_pointer(s, access_of(s, index)->buffer, true),
                           whole ? tbi_gpu_offset(s, domain, &access_of(s, index)->view)
                                 : lane_offset(s, domain, index),
                           whole ? piece_type(s, domain, index)
                                 : tbi_gpu_format(s, "%d", domain->width)};
    tbi_text_add(
        &s->body,
        tbi_gpu_fill(s,
                     whole ? "    TB_WRITE($1 + $2, $3, $0);\n"
                           : "    TB_EACH(l, $3) *($1 + $2) = $0.pair[l / 4] >> l % 4 * 8;\n",
                     words));
}

/* Any other STORE: prints the statements that write the values `w<index>`. One of loops/stores.c
 * also has an index, in[1], which moves it as a GATHER's does. That is in range, and the same for
 * all lanes. */
static void print_store(tbi_gpu_source *s, const tbi_gpu_domain *domain, int index) {
    tb_dtype dtype = s->kernel->instrs[index].dtype;
    const char *pointer = tbi_gpu_pointer(s, access_of(s, index)->buffer, true);
    if (s->kernel->instrs[index].in[1] >= 0)
        pointer = tbi_gpu_format(s, "%s + row%d * %s", pointer, index,
                                 tbi_gpu_number(s, TBI_GPU_STEP, access_of(s, index)->step));
    const char *value = tbi_gpu_narrow(s, dtype, tbi_gpu_format(s, "w%d[l]", index));
    if (piece_lanes(s, domain, index) == 1) {
        const char *offset = lane_offset(s, domain, index);
        tbi_gpu_print(s, "    TB_EACH(l, %d) *(%s + %s) = %s;\n", domain->width, pointer, offset,
                      value);
        return;
    }
    const char *words[] = {tbi_gpu_format(s, "%d", index),
                           vector_type(s, domain, index),
                           tbi_gpu_format(s, "%d", domain->width),
                           tb_dtype_name(dtype),
                           pointer,
                           tbi_gpu_offset(s, domain, &access_of(s, index)->view),
                           piece_type(s, domain, index)};
    const char *pack = tbi_is_half(dtype)
                           ? "    $1 m$0;\n    TB_EACH(l, $2 / 2) m$0.pair[l] = "
                             "tb_pack_$3(w$0[2 * l], w$0[2 * l + 1]);\n"
                           : "    $1 m$0;\n    TB_EACH(l, $2) m$0.lane[l] = w$0[l];\n";
    tbi_text_add(&s->body, tbi_gpu_fill(s, pack, words));
    tbi_text_add(&s->body, tbi_gpu_fill(s, "    TB_WRITE($4 + $5, $6, m$0);\n", words));
}

/* Parts */

static bool reads_operands(const tbi_kernel *kernel, const tbi_gpu_part *part, int index) {
    return !part->instead[index] || kernel->instrs[index].op == OP_STORE;
}

void tbi_gpu_want_operands(const tbi_kernel *kernel, tbi_gpu_part *part) {
    for (int i = kernel->instr_count - 1; i >= 0; i--)
        for (int j = 0; j < 3 && part->wanted[i] && reads_operands(kernel, part, i); j++)
            if (kernel->instrs[i].in[j] >= 0)
                part->wanted[kernel->instrs[i].in[j]] = true;
}

void tbi_gpu_want_stores(const tbi_kernel *kernel, tbi_gpu_part *part, bool reduced) {
    for (int i = 0; i < kernel->instr_count; i++)
        part->wanted[i] |= kernel->instrs[i].op == OP_STORE && kernel->instrs[i].reduced == reduced;
    tbi_gpu_want_operands(kernel, part);
}

/* Whether the part reads this instruction's elements ahead of its arithmetic. */
static bool is_fetched(const tbi_kernel *kernel, const tbi_gpu_part *part, int index) {
    tbi_op op = kernel->instrs[index].op;
    return part->wanted[index] && !part->instead[index] && (op == OP_LOAD || op == OP_PAD);
}

static bool divides_wholly(tbi_op op) {
    return op == OP_DIV_TRUNC || op == OP_DIV_FLOOR || op == OP_FMOD || op == OP_REMAINDER;
}

/* Whether a small error in an operand can become a large one. */
static bool jumps(const tbi_instr *instr) {
    switch (instr->op) {
    case OP_SIGN:
    case OP_FLOOR:
    case OP_CEIL:
    case OP_ROUND:
    case OP_TRUNC: return true;
    default: return divides_wholly(instr->op) || !tbi_is_float(instr->dtype);
    }
}

/* A norm subtracts it and scales up what is left, which for equal elements must be nothing. */
static bool is_mean(const tbi_kernel *kernel, const tbi_instr *instr) {
    return instr->op == OP_DIV && kernel->instrs[instr->in[0]].op == OP_REDUCE;
}

/* The graph leaves such a division only where its ties must fall as the model says. */
static bool divides_by_scale(const tbi_kernel *kernel, const tbi_instr *instr) {
    return instr->op == OP_DIV && tbi_ops[kernel->instrs[instr->in[1]].op].op_class != TBI_SCALAR;
}

/* A value may be approximated if it only flows smoothly into stores of halves. In a precision of
 * halves, so may one that is quantized next. */
static void find_exact(const tbi_kernel *kernel, tb_precision precision, bool *exact) {
    const bool in_halves = precision == TB_PRECISION_FP16 || precision == TB_PRECISION_BF16;
    bool quantizes = false;
    for (int i = kernel->instr_count - 1; i >= 0; i--) {
        const tbi_instr *instr = &kernel->instrs[i];
        bool strict =
            exact[i] || jumps(instr) || (instr->op == OP_STORE && !tbi_is_half(instr->dtype));
        if (in_halves && instr->op == OP_SATURATE && tbi_is_byte(instr->dtype)) {
            strict = false;
            quantizes = true;
        }
        for (int j = 0; j < 3; j++)
            if (instr->in[j] >= 0)
                exact[instr->in[j]] |= strict;
        exact[i] |= is_mean(kernel, instr) || (quantizes && divides_by_scale(kernel, instr));
    }
}

/* Whether all lanes have the same value, given that of the instructions before. */
static bool is_uniform(const tbi_gpu_source *s, const tbi_gpu_part *part, int index,
                       const bool *uniform) {
    const tbi_instr *instr = &s->kernel->instrs[index];
    if (part->instead[index] || instr->op == OP_PAD)
        return false;
    bool same = true;
    if (instr->access >= 0) {
        tbi_gpu_lanes lanes = tbi_gpu_lanes_of(&part->domain, &s->accesses[instr->access].view);
        same = lanes.even && lanes.stride == 0;
    }
    for (int j = 0; j < 3; j++)
        same &= instr->in[j] < 0 || uniform[instr->in[j]];
    return same;
}

/* Whether the compiler would make much of a constant: as an exponent, or as a power of two that
 * divides integers. */
static bool simplifies_its_reader(const tbi_kernel *kernel, int index) {
    const tbi_instr *constant = &kernel->instrs[index];
    const uint64_t n = (uint64_t)constant->imm.i;
    const bool shifts = !tbi_is_float(constant->dtype) && (n & (n - 1)) == 0;
    bool simplifies = false;
    for (const tbi_instr *i = constant; i < kernel->instrs + kernel->instr_count; i++)
        simplifies |= i->in[1] == index && (i->op == OP_POW || (shifts && divides_wholly(i->op)));
    return simplifies;
}

/* A graph does not tell which constants follow from its sizes, as a mean's count or a token's
 * position does. So any that could is an argument of an open source. */
static const char *constant_of(tbi_gpu_source *s, int index) {
    const tbi_instr *instr = &s->kernel->instrs[index];
    const tb_dtype dtype = tbi_compute_dtype(instr->dtype);
    const double size = fabs(tbi_is_float(dtype) ? instr->imm.f : (double)instr->imm.i);
    const bool may_vary = tb_dtype_size(dtype) >= 4 && isfinite(size) && size != 0 && size != 1 &&
                          size != (double)s->row_length && !simplifies_its_reader(s->kernel, index);
    return may_vary ? tbi_gpu_constant(s, index, dtype, instr->imm)
                    : tbi_gpu_literal(s, dtype, instr->imm);
}

/* Bytes that become floats are taken from the word that they were loaded in, or from the float
 * that they were made of. */
static const char *cast_of(tbi_gpu_source *s, const tbi_gpu_part *part, const tbi_instr *cast) {
    const int at = cast->in[0];
    const tbi_instr *source = &s->kernel->instrs[at];
    const char *value = NULL;
    if (tbi_is_float(cast->dtype) && tbi_gpu_converts_words(s, source->dtype)) {
        if (source == part->given_bytes)
            value = tbi_gpu_lane_of_word(s, source->dtype, part->instead[at]);
        else if (is_fetched(s->kernel, part, at) && piece_lanes(s, &part->domain, at) > 1)
            value = tbi_gpu_lane_of_word(s, source->dtype,
                                         tbi_gpu_format(s, "in->m%d.pair[l / 4]", at));
        else if (source->op == OP_SATURATE && !part->instead[at])
            value =
                tbi_gpu_saturated_float(s, source->dtype, tbi_gpu_format(s, "v%d", source->in[0]));
    }
    return value ? tbi_gpu_cast(s, value, TB_F32, cast->dtype)
                 : tbi_gpu_cast(s, tbi_gpu_format(s, "v%d", at), source->dtype, cast->dtype);
}

/* Whether the value only becomes an integer of a few bits, through rounding, sums and limits. */
/* NOLINTNEXTLINE(misc-no-recursion): each call is for a later instruction */
static bool is_only_quantized(const tbi_kernel *kernel, int index) {
    const tbi_instr *reader = NULL;
    for (const tbi_instr *i = kernel->instrs + index; i < kernel->instrs + kernel->instr_count;
         i++) {
        if (i->in[1] == index || i->in[2] == index || (i->in[0] == index && reader))
            return false;
        reader = i->in[0] == index ? i : reader;
    }
    if (!reader || reader->op == OP_SATURATE)
        return reader && tbi_is_integer(reader->dtype);
    const bool by_number = reader->in[1] >= 0 && kernel->instrs[reader->in[1]].op == OP_CONSTANT &&
                           fabs(kernel->instrs[reader->in[1]].imm.f) < 0x1p20;
    return (reader->op == OP_ROUND ||
            (by_number &&
             (reader->op == OP_ADD || reader->op == OP_MINIMUM || reader->op == OP_MAXIMUM))) &&
           is_only_quantized(kernel, (int)(reader - kernel->instrs));
}

/* A division by one scale that is quantized next, without the usual branch. NULL for any other. */
static const char *quantizing_division(tbi_gpu_source *s, int index) {
    const tbi_instr *instr = &s->kernel->instrs[index], *scale = &s->kernel->instrs[instr->in[1]];
    if (!s->target->device->has_mma || scale->op != OP_CONSTANT ||
        tbi_compute_dtype(scale->dtype) != TB_F32 ||
        !(fabs(scale->imm.f) > 0x1p-60 && fabs(scale->imm.f) < 0x1p60) ||
        !is_only_quantized(s->kernel, index))
        return NULL;
    tbi_gpu_use(s, "divide_by_scale", TB_DTYPE_NONE);
    return tbi_gpu_format(
        s, "tb_divide_by_scale(v%d, v%d, %s)", instr->in[0], instr->in[1],
        tbi_gpu_constant(s, index, TB_F32, (tbi_scalar){.f = 1 / (float)scale->imm.f}));
}

static const char *value_of(tbi_gpu_source *s, const tbi_gpu_part *part, int index, bool quick,
                            const bool *uniform) {
    const tbi_instr *instr = &s->kernel->instrs[index];
    const char *in[3];
    for (int j = 0; j < 3; j++)
        in[j] = tbi_gpu_format(s, "v%d", instr->in[j]);
    tb_dtype from = s->kernel->instrs[instr->in[0] < 0 ? index : instr->in[0]].dtype;
    const char *quotient = instr->op == OP_DIV ? quantizing_division(s, index) : NULL;
    if (quotient)
        return quotient;
    switch (instr->op) {
    case OP_CONSTANT: return constant_of(s, index);
    case OP_PARAM:
        return tbi_gpu_widen(
            s, instr->dtype,
            tbi_gpu_from_bits(s, instr->dtype, tbi_gpu_parameter(s, (int)instr->imm.i)));
    case OP_IOTA:
        return tbi_gpu_lane_offset(s, &part->domain, &s->accesses[instr->access].view,
                                   tbi_gpu_format(s, "o%d", index));
    case OP_LOAD:
    case OP_PAD:
        return tbi_gpu_widen(s, instr->dtype,
                             tbi_gpu_format(s, "TB_LANE(%s, in->m%d, l)",
                                            tbi_gpu_stored_type(s, instr->dtype), index));
    case OP_GATHER:
        return tbi_gpu_widen(s, instr->dtype,
                             gather(s, &part->domain, index, uniform[instr->in[0]]));
    case OP_CAST: return cast_of(s, part, instr);
    case OP_BITCAST: return tbi_gpu_format(s, "(%s)%s", tbi_gpu_value_type(s, instr->dtype), in[0]);
    case OP_SATURATE:
        return tbi_gpu_converts_words(s, instr->dtype)
                   ? tbi_gpu_saturated_byte(s, instr->dtype, in[0])
                   : tbi_gpu_saturate(s, in[0], instr->dtype);
    case OP_WHERE: return tbi_gpu_fill(s, "$0 ? $1 : $2", in);
    case OP_PHILOX:
        tbi_gpu_use(s, "philox", TB_DTYPE_NONE);
        return tbi_gpu_fill(s, "(long)tb_philox($0, $1, $2)", in);
    case OP_REDUCE: return in[0]; /* over one element */
    case OP_CHECK:
        tbi_gpu_use(s, "raise", TB_DTYPE_NONE);
        return tbi_gpu_format(s, "(%s ? 0 : tb_raise(%s, %d, %d, %s), %s)", in[1],
                              tbi_gpu_pointer(s, s->kernel->fault, true), (int)instr->imm.i,
                              TBI_FAULT_ELEMENT, instr->dtype == TB_I64 ? in[0] : "0", in[0]);
    default: return tbi_gpu_scalar_op(s, instr->op, from, in[0], in[1], quick);
    }
}

/* A store rounds by itself, so it can pass over a cast to its own half type. */
static int stored_value(const tbi_kernel *kernel, const tbi_gpu_part *part,
                        const tbi_instr *store) {
    const tbi_instr *value = &kernel->instrs[store->in[0]];
    bool rounds_twice = value->op == OP_CAST && !part->instead[store->in[0]] &&
                        tbi_is_half(store->dtype) && value->dtype == store->dtype &&
                        tbi_compute_dtype(kernel->instrs[value->in[0]].dtype) == TB_F32;
    return rounds_twice ? value->in[0] : store->in[0];
}

static void print_signature(tbi_gpu_source *s, const tbi_gpu_part *part, const char *name) {
    tbi_gpu_print(s, "TB_INLINE void %s(TB_PARAMS ", name);
    for (int i = 0; i < part->domain.rank; i++)
        tbi_gpu_print(s, "tb_index c%d, ", i);
}

void tbi_gpu_print_loads(tbi_gpu_source *s, const tbi_gpu_part *part, const char *type) {
    tbi_gpu_print(s, "typedef struct {\n");
    for (int i = 0; i < s->kernel->instr_count; i++)
        if (is_fetched(s->kernel, part, i))
            tbi_gpu_print(s, "    %s m%d;\n", vector_type(s, &part->domain, i), i);
    tbi_gpu_print(s, "    char end;\n} %s;\n", type);
}

void tbi_gpu_print_fetch(tbi_gpu_source *s, const tbi_gpu_part *part, const char *name,
                         const char *type) {
    print_signature(s, part, name);
    tbi_gpu_print(s, "TB_PRIVATE %s *in) {\n", type);
    for (int i = 0; i < s->kernel->instr_count; i++)
        if (is_fetched(s->kernel, part, i))
            print_load(s, &part->domain, i);
    tbi_gpu_print(s, "}\n");
}

void tbi_gpu_print_compute(tbi_gpu_source *s, const tbi_gpu_part *part, const char *name,
                           const char *type, const char *parameters, const char *tail) {
    const tbi_kernel *kernel = s->kernel;
    bool exact[TBI_MAX_INSTRS] = {0}, uniform[TBI_MAX_INSTRS] = {0};
    find_exact(kernel, s->target->precision, exact);
    print_signature(s, part, name);
    tbi_gpu_print(s, "const TB_PRIVATE %s *in%s) {\n", type, parameters);

    /* Gathered apart, since spelling a value may print declarations. */
    tbi_text lane = {0};
    for (int i = 0; i < kernel->instr_count; i++) {
        if (!part->wanted[i])
            continue;
        const tbi_instr *instr = &kernel->instrs[i];
        const char *value_type = tbi_gpu_value_type(s, instr->dtype), *instead = part->instead[i];
        if (instr == part->given_bytes)
            instead = tbi_gpu_format(s, "%s >> l %% 4 * 8", instead);
        if (instr->op != OP_STORE) {
            uniform[i] = is_uniform(s, part, i, uniform);
            tbi_text_printf(&lane, "        %s v%d = %s;\n", value_type, i,
                            instead ? instead : value_of(s, part, i, !exact[i], uniform));
            continue;
        }
        const bool floats = saturates(s, part, i);
        if (!instead) {
            tbi_gpu_print(s, "    %s w%d[%d];\n", floats ? "float" : value_type, i,
                          part->domain.width);
            instead = tbi_gpu_format(s, "w%d[l]", i);
        }
        if (instr->in[1] >= 0) {
            tbi_gpu_print(s, "    tb_index row%d;\n", i);
            tbi_text_printf(&lane, "        row%d = (tb_index)v%d;\n", i, instr->in[1]);
        }
        tbi_text_printf(&lane, "        %s = v%d;\n", instead,
                        floats ? tbi_instr_input(kernel, instr, 0)->in[0]
                               : stored_value(kernel, part, instr));
    }
    tbi_gpu_print(s, "    TB_EACH(l, %d) {\n%s%s    }\n", part->domain.width,
                  tbi_text_string(&lane), tail);
    s->body.failed |= lane.failed;
    tbi_text_free(&lane);

    for (int i = 0; i < kernel->instr_count; i++) {
        if (!part->wanted[i] || kernel->instrs[i].op != OP_STORE || part->instead[i])
            continue;
        if (saturates(s, part, i) || &kernel->instrs[i] == part->packed)
            print_byte_store(s, part, i);
        else
            print_store(s, &part->domain, i);
    }
    tbi_gpu_print(s, "}\n");
}

void tbi_gpu_print_part(tbi_gpu_source *s, const tbi_gpu_part *part, const char *name,
                        const char *parameters, const char *tail) {
    const char *type = tbi_gpu_format(s, "%s_loads", name);
    tbi_gpu_print_loads(s, part, type);
    tbi_gpu_print_fetch(s, part, tbi_gpu_format(s, "%s_fetch", name), type);
    tbi_gpu_print_compute(s, part, tbi_gpu_format(s, "%s_compute", name), type, parameters, tail);
}

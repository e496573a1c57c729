/* Brings block weights into the records that record.cuh reads, the same way for any number of rows.
 *
 * Each operand becomes [steps, records, a record's part], so a kernel's neighbouring records are
 * one run of memory. Codes only move as whole bytes, which is quick. */
#include <float.h>

#include "gpu/cuda/blocks/blocks.h"
#include "gpu/cuda/product/packing.h"
#include "graph/blocks.h"

enum { STEP_GROUPS = TBI_RECORD_CHANNELS / 32 };

static int64_t dim(const tb_graph *g, tb_value x, int axis) {
    return tbi_node_of(g, x)->shape.dims[axis];
}

/* Pads the filters to whole records, and axis 1 to a multiple of `each`. */
static tb_value padded(tb_graph *g, tb_value x, int64_t each) {
    x = tbi_pad_to(g, x, 0, tbi_round_up(dim(g, x, 0), TBI_RECORD_FILTERS));
    return tbi_pad_to(g, x, 1, tbi_round_up(dim(g, x, 1), each));
}

static tb_value flat_records(tb_graph *g, tb_value x) {
    const int64_t steps = dim(g, x, 0), records = dim(g, x, 1);
    return x ? tbi_reshape(g, x,
                           TBI_SHAPE(steps, records, tbi_node_of(g, x)->count / steps / records))
             : x;
}

/* From [filters, groups, elements], where element 8 * e + 2 * t + i is about channel i of thread t
 * in the group's eighth e. A thread loads its share of `together` groups at
 * once. A record gets them as [loads, 8, threads, together, eighths, channels, filters]. */
static tb_value by_threads(tb_graph *g, tb_value x, int64_t together) {
    x = tbi_reshape(g, x,
                    TBI_SHAPE(dim(g, x, 0) / TBI_RECORD_FILTERS, 8, 2, dim(g, x, 1) / STEP_GROUPS,
                              STEP_GROUPS / together, together, dim(g, x, 2) / 8, 4, 2));
    return flat_records(g, tbi_permute(g, x, (const int64_t[]){3, 0, 4, 1, 7, 5, 6, 8, 2}));
}

/* Each byte has bits for all four threads, so a record gets them as [8, groups, filters, bytes]. */
static tb_value fifth_bits(tb_graph *g, tb_value x) {
    x = tbi_reshape(g, x,
                    TBI_SHAPE(dim(g, x, 0) / TBI_RECORD_FILTERS, 8, 2, dim(g, x, 1) / STEP_GROUPS,
                              STEP_GROUPS, 4));
    return flat_records(g, tbi_permute(g, x, (const int64_t[]){3, 0, 1, 4, 2, 5}));
}

static tb_value pack_codes(tb_graph *g, tb_value codes, int64_t bits) {
    codes = padded(g, codes, STEP_GROUPS);
    if (bits == 4 || bits == 8)
        return tbi_dense(g, by_threads(g, codes, 8 / bits));
    const tb_value high = tbi_slice(g, codes, 2, 16, 4 * bits - 16, 1);
    const tb_value planes[] = {by_threads(g, tbi_slice(g, codes, 2, 0, 16, 1), 2),
                               bits == 5 ? fifth_bits(g, high) : by_threads(g, high, STEP_GROUPS)};
    return tbi_concat(g, TB_U8, 2, planes, 2);
}

/* From [filters, blocks], of which a record takes `each` of every filter. */
static tb_value pack_factors(tb_graph *g, tb_value x, int64_t each) {
    x = padded(g, x, each);
    x = tbi_reshape(g, x,
                    TBI_SHAPE(dim(g, x, 0) / TBI_RECORD_FILTERS, 8, 2, dim(g, x, 1) / each, each));
    return tbi_dense(g, flat_records(g, tbi_permute(g, x, (const int64_t[]){3, 0, 1, 4, 2})));
}

/* In f32, with `b` broadcast. */
static tb_value arithmetic(tb_graph *g, tbi_op op, tb_value a, tb_value b) {
    b = b ? tbi_expand(g, tbi_cast(g, b, TB_F32), &tbi_node_of(g, a)->shape) : b;
    return tbi_scalar_op(g, op, TB_F32, tbi_cast(g, a, TB_F32), b, TB_NO_VALUE);
}

/* [filters, 1]: the greatest of each filter's factors, and never zero. */
static tb_value greatest_of(tb_graph *g, tb_value x) {
    x = tbi_reduce(g, TB_MAX, TB_F32, arithmetic(g, OP_ABS, x, TB_NO_VALUE), 2);
    return arithmetic(g, OP_MAXIMUM, x, tbi_number_like(g, x, FLT_MIN));
}

/* Super-scales that end within a step are multiplied out. */
static void flatten_supers(tb_graph *g, tbi_block_format *f, tb_value *operands) {
    for (int i = 0; i < 1 + (f->offset == TB_OFFSET_MINIMUM); i++) {
        tb_value *own = &operands[i ? TBI_OFFSETS : TBI_SCALES];
        tb_value supers = tbi_slice(g, operands[TBI_SUPER_SCALES], 2, i, 1, 1);
        supers = tbi_repeat_each(g, supers, 1, f->super / f->block);
        *own = arithmetic(g, OP_MUL, *own, tbi_reshape(g, supers, tbi_node_of(g, *own)->shape));
    }
    f->super = 0;
}

/* Casts `count` operands of floats to the halves that the kernel widens with. Those might lack the
 * range, so each filter's are divided by their greatest, which multiplies its sums instead. Returns
 * these, or no value if nothing needs a cast. */
static tb_value narrow_factors(tb_graph *g, tb_value *factors, int count, tb_dtype dtype) {
    if (tbi_node_of(g, factors[0])->dtype == dtype)
        return TB_NO_VALUE;
    tb_value greatest = greatest_of(g, factors[0]);
    if (count > 1)
        greatest = arithmetic(g, OP_MAXIMUM, greatest, greatest_of(g, factors[1]));
    for (int i = 0; i < count; i++)
        factors[i] = tbi_cast(g, arithmetic(g, OP_DIV, factors[i], greatest), dtype);
    return greatest;
}

static tb_value plus_128(tb_graph *g, tb_value x) {
    x = tbi_cast(g, x, TB_U8);
    return tbi_scalar_op(g, OP_XOR, TB_U8, x, tbi_number_like(g, x, 128), TB_NO_VALUE);
}

void tbi_pack_blocks(const tbi_target *target, tb_graph *g, tbi_attr *attr, tb_value *operands) {
    (void)target;
    tbi_block_format *f = &attr->matmul.format;
    const tb_dtype dtype = tbi_node_of(g, operands[TBI_DATA])->dtype;
    const int kinds = 1 + (f->offset == TB_OFFSET_MINIMUM);
    int64_t depth = attr->matmul.k;
    operands[TBI_DATA] = tbi_pack_activations(g, operands[TBI_DATA], 1, &depth);
    operands[TBI_CODES] = pack_codes(g, operands[TBI_CODES], f->bits);
    if (f->super % TBI_RECORD_CHANNELS)
        flatten_supers(g, f, operands);

    tb_value factors[] = {operands[TBI_SCALES], f->offset ? operands[TBI_OFFSETS] : TB_NO_VALUE};
    tb_value supers = TB_NO_VALUE, of_filters;
    if (f->super) {
        supers = tbi_reshape(g, operands[TBI_SUPER_SCALES],
                             TBI_SHAPE(attr->matmul.n, depth / f->super * kinds));
        of_filters = narrow_factors(g, &supers, 1, dtype);
        supers = pack_factors(g, supers, kinds);
        for (int i = 0; i < kinds; i++)
            factors[i] = plus_128(g, factors[i]);
    } else if (f->block == depth && kinds == 1) {
        of_filters = tbi_cast(g, factors[0], TB_F32);
        factors[0] = TB_NO_VALUE;
    } else {
        of_filters = narrow_factors(g, factors, kinds, dtype);
    }

    const int64_t block =
        f->block == depth ? TBI_RECORD_CHANNELS : tbi_gcd(f->block, TBI_RECORD_CHANNELS);
    const tb_value none = tbi_number(g, TB_F32, (tbi_scalar){0}, false);
    for (int i = 0; i < 2; i++)
        operands[i ? TBI_OFFSETS : TBI_SCALES] =
            factors[i]
                ? pack_factors(g, tbi_repeat_each(g, factors[i], 1, tbi_ceil_div(f->block, block)),
                               TBI_RECORD_CHANNELS / block)
                : none;
    operands[TBI_SUPER_SCALES] = supers ? supers : none;
    operands[TBI_FILTER_SCALES] = of_filters ? tbi_dense(g, of_filters) : none;
    f->block = block;
}

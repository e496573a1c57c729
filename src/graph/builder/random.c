#include "graph/builder/random.h"

#include <float.h>

#include "graph/builder/scope.h"
#include "graph/builder/shorthand.h"

tb_value tbi_random_key(tb_graph *g, const uint64_t *seed, int64_t stream) {
    /* The step is 2^64 over the golden ratio, so that the streams of nearby seeds stay apart. */
    uint64_t offset = (uint64_t)stream * 0x9e3779b97f4a7c15;
    tb_value first = seed ? whole(g, (int64_t)*seed) : tbi_param(g, TB_I64, TBI_PARAM_SEED);
    tb_value key = add(g, first, whole(g, (int64_t)offset));
    for (const tbi_scope *scope = g->scope; scope; scope = scope->outer) {
        const uint64_t step = tbi_hash_mix(1, (uint64_t)scope->depth) | 1;
        if (scope->op == OP_LOOP)
            key = add(g, key, mul(g, scope->trip, whole(g, (int64_t)step)));
    }
    return key;
}

/* 64 random bits for each element, as i64. */
static tb_value philox(tb_graph *g, tb_value index, tb_value run, tb_value key, tbi_shape shape) {
    return tbi_scalar_op(g, OP_PHILOX, TB_I64, expand(g, index, shape), expand(g, run, shape),
                         expand(g, key, shape));
}

static tb_value random_bits(tb_graph *g, tb_value key, tbi_shape shape) {
    tb_value index = reshape(g, tb_arange(g, tbi_shape_count(&shape)), shape);
    return philox(g, index, tbi_param(g, TB_I64, TBI_PARAM_RUN), key, shape);
}

/* The lowest `count` of the bits as a float from 0 up to, but not including, 1. */
static tb_value fraction(tb_graph *g, tb_value bits, int count, tb_dtype dtype) {
    bits = cast(g, bits, count < 32 ? TB_I32 : TB_I64);
    bits = binary(g, TB_AND, bits, whole(g, ((int64_t)1 << count) - 1));
    return scaled(g, cast(g, bits, dtype), ldexp(1, -count));
}

/* Uniform from 0 to 1, in the compute dtype of `dtype`, with as many bits as that holds exactly. */
static tb_value random_fraction(tb_graph *g, tb_value key, tb_dtype dtype, tbi_shape shape) {
    return fraction(g, random_bits(g, key, shape), dtype == TB_F64 ? DBL_MANT_DIG : FLT_MANT_DIG,
                    tbi_compute_dtype(dtype));
}

tb_value tbi_random_uniform(tb_graph *g, tb_value key, tb_dtype dtype, tbi_shape shape, double low,
                            double high) {
    tb_value share = random_fraction(g, key, dtype, shape);
    tb_value x = cast(g, add(g, scaled(g, share, high - low), real(g, low)), dtype);
    /* What has been rounded up to the end starts over. */
    return where(g, binary(g, low < high ? TB_GE : TB_LE, x, real(g, high)), real(g, low), x);
}

/* The Box-Muller transform, of 31 bits from each half of the 64. */
tb_value tbi_random_normal(tb_graph *g, tb_value key, tb_dtype dtype, tbi_shape shape, double mean,
                           double deviation) {
    tb_dtype wide = tbi_compute_dtype(dtype);
    tb_value bits = random_bits(g, key, shape);
    tb_value above_zero = add(g, fraction(g, bits, 31, wide), real(g, 0x1p-32));
    tb_value radius = unary(g, TB_SQRT, scaled(g, unary(g, TB_LOG, above_zero), -2));
    tb_value turn = fraction(g, binary(g, TB_SHIFT_RIGHT, bits, whole(g, 32)), 31, wide);
    tb_value x = mul(g, radius, unary(g, TB_COS, scaled(g, turn, 2 * M_PI)));
    return cast(g, add(g, scaled(g, x, deviation), real(g, mean)), dtype);
}

/* Large values come from small fractions, where f32 has its finest steps. */
tb_value tbi_random_gumbel(tb_graph *g, tb_value keys, tb_value draws, tbi_shape shape) {
    tb_value bits = philox(g, positions(g, shape.dims[1], 1, 2), draws, keys, shape);
    tb_value share = clamp(g, fraction(g, bits, 31, TB_F32), 0x1p-32, 1 - 0x1p-24);
    tb_value wait = unary(g, TB_NEG, unary(g, TB_LOG1P, unary(g, TB_NEG, share)));
    return unary(g, TB_NEG, unary(g, TB_LOG, wait));
}

tb_value tbi_random_bernoulli(tb_graph *g, tb_value key, tb_value probability, tbi_shape shape) {
    return binary(g, TB_LT, random_fraction(g, key, dtype_of(g, probability), shape),
                  widen(g, probability));
}

/* The running sums of each row's weights, of which the largest is 2^30. They are integers, so that
 * a weight of zero adds nothing in whatever order a device sums them. */
static tb_value running_weights(tb_graph *g, tb_value logits) {
    tb_value x = widen(g, logits);
    x = where(g, binary(g, TB_LT, x, real(g, INFINITY)), x, real(g, -INFINITY));
    tb_value weights = unary(g, TB_EXP, sub(g, x, reduce(g, TB_MAX, x, 1, true)));
    return tb_scan(g, TB_SUM, cast(g, scaled(g, weights, 0x1p30), TB_I64), 1);
}

/* Uniform whole numbers under `bound`, which is multiplied by a fraction of 31 bits. The product is
 * taken in two parts, so that neither overflows. */
static tb_value random_below(tb_graph *g, tb_value key, tb_value bound, tbi_shape shape) {
    tb_value mask = whole(g, INT32_MAX), width = whole(g, 31);
    tb_value bits = binary(g, TB_AND, random_bits(g, key, shape), mask);
    tb_value upper = mul(g, bits, binary(g, TB_SHIFT_RIGHT, bound, width));
    tb_value lower = mul(g, bits, binary(g, TB_AND, bound, mask));
    return add(g, upper, binary(g, TB_SHIFT_RIGHT, lower, width));
}

/* A binary search counts the running sums that do not exceed a random target. */
tb_value tbi_random_categorical(tb_graph *g, tb_value key, tb_value logits, int64_t samples) {
    int64_t last = dim(g, logits, 1) - 1, step = 1;
    tbi_shape shape = TBI_SHAPE(dim(g, logits, 0), samples);
    tb_value sums = running_weights(g, logits), count = filled(g, TB_I64, shape, 0);
    tb_value target = random_below(g, key, slice(g, sums, 1, last, 1), shape);
    while (2 * step <= last)
        step *= 2;
    for (; last > 0 && step > 0; step /= 2) {
        tb_value index =
            tb_clamp(g, add(g, count, whole(g, step - 1)), whole(g, 0), whole(g, last - 1));
        tb_value passed = binary(g, TB_LE, tb_gather(g, sums, index, 1), target);
        count = where(g, passed, add(g, index, whole(g, 1)), count);
    }
    return count;
}

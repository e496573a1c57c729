/* The attention kernels, each under many tilings. Devices other than CUDA get only the first case
 * of each kind. */
#include <math.h>

#include "support/tilings.h"

static void attention(void **state) {
    (void)state;
    static const struct {
        tb_dtype dtype, mask;
        int64_t queries, keys, depth, value_depth;
        bool causal;
    } cases[] = {
        {TB_F16, TB_DTYPE_NONE, 70, 197, 64, 64, false},
        {TB_BF16, TB_BF16, 33, 300, 40, 24, false},
        {TB_F16, TB_DTYPE_NONE, 150, 150, 128, 128, true},
        {TB_F16, TB_BOOL, 17, 3, 32, 32, false},
        {TB_BF16, TB_DTYPE_NONE, 300, 410, 80, 72, true},
        {TB_F16, TB_F16, 90, 150, 256, 256, false},
        {TB_BF16, TB_DTYPE_NONE, 140, 140, 160, 200, true},
    };
    for (int i = 0; i < case_count(TBI_COUNT(cases)); i++) {
        for (int tiling = 0; tiling < tiling_count(); tiling++) {
            tb_dtype dtype = cases[i].dtype;
            int64_t queries = cases[i].queries, keys = cases[i].keys;
            test_case *c = case_tiled("attention", i, tiling, dtype);
            tb_value q = case_input(c, dtype, TB_DIMS(2, queries, 3, cases[i].depth));
            tb_value k = case_input(c, dtype, TB_DIMS(2, 3, keys, cases[i].depth));
            tb_value v = case_input(c, dtype, TB_DIMS(2, 3, keys, cases[i].value_depth));
            tb_value mask =
                cases[i].mask ? case_integers(c, cases[i].mask, 0, 1, TB_DIMS(2, 1, queries, keys))
                              : TB_NO_VALUE;
            q = tb_permute(c->graph, q, TB_DIMS(0, 2, 1, 3));
            case_check(c, tb_attention(c->graph, q, k, v, mask, 0, cases[i].causal), SUMS, "y");
            case_run(c);
        }
    }
}

/* `heads` of them, repeated for all of `all`. */
static tb_value shared_by_heads(test_case *c, tb_dtype dtype, int64_t heads, int64_t all,
                                int64_t keys, int64_t depth) {
    tb_value x = case_input(c, dtype, TB_DIMS(2, heads, 1, keys, depth));
    x = tb_expand(c->graph, x, TB_DIMS(2, heads, all / heads, keys, depth));
    return tb_reshape(c->graph, x, TB_DIMS(2, all, keys, depth));
}

/* More heads than blocks, which all share their keys and values. */
static void many_heads(void **state) {
    (void)state;
    static const struct {
        int heads, queries, keys, depth;
    } cases[] = {{450, 3, 90, 8}, {140, 17, 400, 8}, {70, 17, 140, 256}};
    for (int i = 0; i < case_count(TBI_COUNT(cases)); i++) {
        for (int tiling = 0; tiling < tiling_count(); tiling++) {
            int64_t heads = case_count(cases[i].heads), keys = cases[i].keys;
            int64_t depth = cases[i].depth;
            test_case *c = case_tiled("many heads", i, tiling, TB_F16);
            tb_value q = case_input(c, TB_F16, TB_DIMS(2, heads, cases[i].queries, depth));
            tb_value k = shared_by_heads(c, TB_F16, 1, heads, keys, depth);
            tb_value v = shared_by_heads(c, TB_F16, 1, heads, keys, depth);
            case_check(c, tb_attention(c->graph, q, k, v, TB_NO_VALUE, 0, false), SUMS, "y");
            case_run(c);
        }
    }
}

typedef enum mask_kind { PADDING, CAUSAL, LEFT_PADDING, WINDOW, BIAS, MASK_KINDS } mask_kind;

/* For two sequences of `count` tokens, in three heads. */
static tb_value mask_of(test_case *c, mask_kind kind, int64_t count) {
    tb_graph *g = c->graph;
    tb_value key = tb_arange(g, count), query = tb_reshape(g, key, TB_DIMS(count, 1));
    tb_value lengths = case_numbers(c, TB_I64, NUMBERS(70, (double)count - 3), TB_DIMS(2, 1, 1, 1));
    tb_value earlier = tb_binary(g, TB_LE, key, query);
    switch (kind) {
    case PADDING: return tb_binary(g, TB_LT, key, lengths);
    case CAUSAL: return earlier;
    case LEFT_PADDING: /* The first queries have no key. */
        return tb_binary(g, TB_AND, earlier, tb_binary(g, TB_GE, key, lengths));
    case WINDOW: /* With a finite fill, the last queries weigh all keys, and none is skipped. */
        return tb_where(g, tb_binary(g, TB_LT, tb_binary(g, TB_ADD, key, query), lengths),
                        tb_float(g, 0), tb_float(g, -40000));
    default: return case_input(c, TB_F32, TB_DIMS(2, 3, count, count));
    }
}

static void masks(void **state) {
    (void)state;
    for (int kind = 0; kind < case_count(MASK_KINDS); kind++) {
        for (int tiling = 0; tiling < tiling_count(); tiling++) {
            /* With a precision, the mask stays f32. */
            tb_dtype dtype = tiling % 2 || kind == WINDOW ? TB_F16 : TB_F32;
            test_case *c = case_tiled("mask", kind, tiling, dtype);
            c->options.precision = TB_PRECISION_FP16;
            int64_t count = kind == BIAS ? 141 : 333;
            tb_value in[3];
            for (int i = 0; i < 3; i++)
                in[i] = tb_cast(c->graph, case_input(c, TB_F16, TB_DIMS(2, 3, count, 16)), dtype);
            tb_value mask = mask_of(c, (mask_kind)kind, count);
            case_check(c,
                       tb_attention(c->graph, in[0], in[1], in[2], mask, 0,
                                    kind == PADDING && tiling % 4 > 1),
                       (tolerance){4, 0, 1, TB_F16}, "y");
            case_run(c);
        }
    }
}

/* Keys and values that groups of heads share. */
static void grouped_heads(void **state) {
    (void)state;
    for (int tiling = 0; tiling < tiling_count(); tiling++) {
        test_case *c = case_tiled("grouped heads", 0, tiling, TB_F16);
        tb_graph *g = c->graph;
        tb_value shared[2];
        for (int i = 0; i < 2; i++)
            shared[i] = shared_by_heads(c, TB_F16, 2 + i, 6, 70, 16);
        tb_value q = case_input(c, TB_F16, TB_DIMS(2, 6, 9, 16));
        case_check(c, tb_attention(g, q, shared[0], shared[1], TB_NO_VALUE, 0, false), SUMS, "y");
        case_run(c);
    }
}

/* As when a language model decodes. */
static void few_queries(void **state) {
    (void)state;
    enum { NONE, FILLED, BY_HEAD, RANDOM };
    static const struct {
        tb_dtype dtype;
        int mask;
        int64_t heads, key_heads, value_heads, queries, keys, depth, value_depth;
    } cases[] = {
        {TB_F16, FILLED, 8, 2, 2, 1, 700, 128, 128},   {TB_BF16, NONE, 3, 3, 3, 1, 1500, 64, 64},
        {TB_F16, BY_HEAD, 12, 2, 4, 7, 333, 40, 24},   {TB_F16, RANDOM, 4, 1, 1, 3, 129, 8, 136},
        {TB_BF16, FILLED, 2, 1, 1, 16, 512, 256, 256}, {TB_F16, NONE, 5, 1, 1, 1, 9001, 16, 8},
    };
    for (int i = 0; i < case_count(TBI_COUNT(cases)); i++) {
        for (int tiling = 0; tiling < tiling_count(); tiling++) {
            tb_dtype dtype = cases[i].dtype;
            int64_t heads = cases[i].heads, queries = cases[i].queries, keys = cases[i].keys;
            test_case *c = case_tiled("few queries", i, tiling, dtype);
            tb_graph *g = c->graph;
            tb_value q = case_input(c, dtype, TB_DIMS(2, queries, heads, cases[i].depth));
            tb_value k = shared_by_heads(c, dtype, cases[i].key_heads, heads, keys, cases[i].depth);
            tb_value v =
                shared_by_heads(c, dtype, cases[i].value_heads, heads, keys, cases[i].value_depth);
            /* The first query of the first sequence has no key. */
            tb_value mask = TB_NO_VALUE,
                     ends = tb_reshape(g, tb_arange(g, queries), TB_DIMS(-1, 1));
            if (cases[i].mask == FILLED || cases[i].mask == BY_HEAD) {
                tb_value filled = cases[i].mask == FILLED
                                      ? case_numbers(c, TB_I64, NUMBERS(0, (double)keys - 100),
                                                     TB_DIMS(2, 1, 1, 1))
                                      : case_integers(c, TB_I64, 1, keys, TB_DIMS(heads, 1, 1));
                mask = tb_binary(g, TB_LT, tb_arange(g, keys), tb_binary(g, TB_ADD, ends, filled));
            } else if (cases[i].mask == RANDOM) {
                mask = case_input(c, dtype, TB_DIMS(2, heads, queries, keys));
            }
            /* Scores so far apart that each part of the keys has a peak of its own. */
            q = tb_permute(g, q, TB_DIMS(0, 2, 1, 3));
            case_check(c, tb_attention(g, q, k, v, mask, 6 / sqrt((double)cases[i].depth), false),
                       SUMS, "y");
            case_run(c);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(attention), cmocka_unit_test(many_heads),
                                       cmocka_unit_test(masks), cmocka_unit_test(grouped_heads),
                                       cmocka_unit_test(few_queries)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

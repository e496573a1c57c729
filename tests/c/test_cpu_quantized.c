/* The CPU's kernels for int8 products and block weights, in all the ways that they cut their work.
 * tests/simd checks their innermost loops on each instruction set. */
#include <math.h>

#include "cpu/caches.h"
#include "graph/blocks.h"
#include "support/tensors.h"

/* Of any size if `most` is 128. */
static tb_value bytes(test_case *c, tb_dtype dtype, int64_t most, int rank, const int64_t *shape) {
    return dtype == TB_U8 ? case_integers(c, dtype, 0, 2 * most - 1, rank, shape)
                          : case_integers(c, dtype, -most, most - 1, rank, shape);
}

static tb_value scaled(test_case *c, tb_value x, double factor) {
    return tb_binary(c->graph, TB_MUL, tb_cast(c->graph, x, TB_F32), tb_float(c->graph, factor));
}

enum { EPILOGUES = 6 };

/* From the raw sums, to all that the rescaling takes and something after it. */
static tb_value with_epilogue(test_case *c, tb_value sums, int kind, tb_dtype dtype) {
    tb_graph *g = c->graph;
    const tbi_shape shape = tbi_node_of(g, sums)->shape;
    const int64_t columns = shape.dims[shape.rank - 1];
    if (kind == 0)
        return sums;
    tb_value y = kind % 2 ? scaled(c, sums, 3e-3)
                          : tb_binary(g, TB_MUL, tb_cast(g, sums, TB_F32),
                                      case_constant(c, TB_F32, 3e-3, TB_DIMS(columns)));
    y = tb_binary(g, TB_ADD, y, case_constant(c, TB_F32, 99, TB_DIMS(columns)));
    if (kind == 1)
        return y;
    if (kind == 3)
        y = tb_clamp(g, y, tb_float(g, -50), tb_float(g, 90));
    y = tbi_saturate(g, y, dtype);
    if (kind < 4)
        return y;
    const tb_value other = bytes(c, dtype, 128, (int)shape.rank, shape.dims);
    tb_value terms[] = {scaled(c, y, 0.7), scaled(c, other, 0.4)};
    terms[kind - 4] = tb_binary(g, TB_ADD, terms[kind - 4], tb_float(g, -9.3));
    y = tbi_saturate(g, tb_binary(g, TB_ADD, terms[0], terms[1]), dtype);
    return kind == 4 ? y : tb_binary(g, TB_XOR, y, other);
}

static void matmuls(void **state) {
    (void)state;
    for (int i = 0; i < 36; i++) {
        test_case *c = case_begin("int8 matmul %d", i);
        const tb_dtype dtype = i % 5 < 3 ? TB_U8 : TB_I8;
        const int64_t batch = 1 + i % 2, k = i % 3 ? case_pick(c, 1, 70) : 4 * case_pick(c, 1, 30);
        const int64_t m = case_pick(c, 1, i % 7 ? 14 : 110), n = case_pick(c, 1, m < 5 ? 600 : 90);
        const tb_value x = bytes(c, dtype, 128 >> i % 4, TB_DIMS(batch, m, k));
        tb_value w = bytes(c, TB_I8, 128 >> i % 3, TB_DIMS(i % 4 == 1 ? 1 : batch, k, n));
        w = tbi_expand(c->graph, w, &(tbi_shape){3, {batch, k, n}});
        case_check(c, with_epilogue(c, tbi_narrow_matmul(c->graph, x, w), i / 6, dtype), EXACT,
                   "y");
        c->options.threads = 1 + i % 4;
        c->strided = i % 9 == 8;
        c->only_on_cpu = true;
        run_with_step(c, "int8_matmul");
    }
}

/* x is [batch, spatial..., channels], and the window takes the same settings along each axis. */
static tb_value convolve(test_case *c, tb_value x, int64_t filters, int64_t groups, int64_t size,
                         int64_t stride, int64_t dilation, int64_t pad) {
    const tbi_node *data = tbi_node_of(c->graph, x);
    const int64_t axes = data->shape.rank - 2, *dims = data->shape.dims;
    tbi_window w = {.batch = dims[0], .channels = dims[axes + 1]};
    int64_t shape[5] = {filters, size, size, size};
    shape[axes + 1] = w.channels / groups;
    for (int64_t i = 0, axis = axes - 2; i < 3; i++, axis++) {
        w.in[i] = axis > 0 ? dims[axis] : 1;
        w.size[i] = axis > 0 ? size : 1;
        w.stride[i] = axis > 0 ? stride : 1;
        w.dilation[i] = axis > 0 ? dilation : 1;
        w.pad[i] = axis > 0 ? pad : 0;
        w.out[i] = (w.in[i] + 2 * w.pad[i] - (w.size[i] - 1) * w.dilation[i] - 1) / w.stride[i] + 1;
    }
    const tb_value weights = bytes(c, TB_I8, 128 >> case_pick(c, 0, 2), (int)axes + 2, shape);
    return tbi_narrow_conv(c->graph, x, weights, &w, groups, pad ? case_pick(c, 0, 127) : 0);
}

static void convolutions(void **state) {
    (void)state;
    for (int i = 0; i < 48; i++) {
        const bool depthwise = i % 2;
        test_case *c = case_begin("int8 %s %d", depthwise ? "depthwise" : "conv", i);
        const tb_dtype dtype = i % 7 < 4 ? TB_U8 : TB_I8;
        const int axes = i % 16 < 2 ? 3 : i % 16 < 6 ? 1 : 2;
        const int64_t groups = depthwise ? case_pick(c, 16, 40) : 1 + (i % 6 == 4) * 2;
        const int64_t size = axes == 3 ? 2 : (int64_t[]){3, 1, 3, 5, 2}[i % 5];
        const int64_t dilation = 1 + (i % 11 < 2), reach = (size - 1) * dilation + 1;
        int64_t shape[5] = {1 + i % 3 / 2, reach + 1, reach + 1, reach};
        shape[axes] = reach + case_pick(c, 0, axes == 1 ? 200 : 12);
        shape[axes + 1] = depthwise ? groups : groups * case_pick(c, 1, 20 / size);
        const int64_t filters =
            groups * (depthwise ? 1 + (i % 9 == 0) : case_pick(c, 9, 70 / groups));
        const tb_value sums =
            convolve(c, bytes(c, dtype, 128 >> i % 3, axes + 2, shape), filters, groups, size,
                     case_pick(c, 1, 2), dilation, case_pick(c, 0, reach / 2 + (i % 10 < 2)));
        case_check(c, with_epilogue(c, sums, i / 8, dtype), EXACT, "y");
        c->options.threads = 1 + i % 3;
        c->strided = i % 13 > 10;
        c->only_on_cpu = true;
        run_with_step(c, depthwise ? "int8_depthwise" : "int8_conv");
    }
}

/* The greatest products, of which an instruction that saturates loses most. */
static void sums_do_not_saturate(void **state) {
    (void)state;
    enum { DEPTH = 1000 };
    for (int i = 0; i < 4; i++) {
        const int64_t x = i / 2 ? UINT8_MAX : INT8_MIN, w = i % 2 ? INT8_MAX : INT8_MIN;
        test_case *c = case_begin("%d by %d", (int)x, (int)w);
        const tb_value sums = tbi_narrow_matmul(
            c->graph, case_integers(c, x > 0 ? TB_U8 : TB_I8, x, x, TB_DIMS(4, DEPTH)),
            case_integers(c, TB_I8, w, w, TB_DIMS(DEPTH, 1)));
        const double sum = (double)(x * w * DEPTH);
        case_expect(c, sums, TB_I32, EXACT, ELEMENTS(sum, sum, sum, sum));
        c->only_on_cpu = true;
        run_with_step(c, "int8_matmul");
    }
}

static void chains_stay_in_bytes(void **state) {
    (void)state;
    enum { WIDTH = 40, CHANNELS = 32 };
    test_case *c = case_begin("int8 chain");
    const int64_t height = tbi_l2_bytes() / (WIDTH * CHANNELS) + 5;
    tb_value x = bytes(c, TB_U8, 128, TB_DIMS(1, height, WIDTH, 1));
    x = with_epilogue(c, convolve(c, x, CHANNELS, 1, 1, 1, 1, 0), 2, TB_U8);
    x = convolve(c, x, CHANNELS, CHANNELS, 3, 3, 1, 1);
    case_check(c, with_epilogue(c, x, 2, TB_U8), EXACT, "y");
    c->options.threads = 2;
    c->only_on_cpu = true;
    run_with_step(c, "int8_conv_int8_depthwise");
}

static void max_pools(void **state) {
    (void)state;
    for (int i = 0; i < 6; i++) {
        test_case *c = case_begin("max pool of bytes %d", i);
        const tb_pool_desc desc = {sizeof desc,
                                   TB_CHANNELS_LAST,
                                   .window = {2, 3},
                                   .stride = {1, 1 + i % 3},
                                   .dilation = {1, 1 + i / 3},
                                   .pad_before = {1, 1},
                                   .pad_after = {0, 1}};
        const tb_value x = bytes(c, i % 2 ? TB_I8 : TB_U8, 128, TB_DIMS(2, 3, 40, 16 + 11 * i));
        case_check(c, tb_pool(c->graph, TB_MAX, x, &desc), EXACT, "y");
        c->only_on_cpu = true;
        run_with_step(c, "pool");
    }
}

static tb_value block_product(test_case *c, tb_value data, int64_t n, const tbi_block_format *f) {
    tb_graph *g = c->graph;
    const int64_t k = tbi_node_of(g, data)->shape.dims[1], top = (1 << f->bits) - 1;
    const tb_dtype scales = f->super ? TB_I8 : (tb_dtype[]){TB_F32, TB_F16, TB_BF16}[n % 3];
    /* The greatest codes of fp8 are no numbers. */
    const int64_t most = f->coding != TB_CODES_INTEGER && f->bits == 8 ? 0x40 : top;
    tb_value operands[TBI_BLOCK_OPERANDS] = {
        data, tbi_pack_codes(g, case_integers(c, TB_U8, 0, most, TB_DIMS(n, k)), f->bits),
        case_constant(c, scales, 1, TB_DIMS(n, k / f->block))};
    if (f->offset == TB_OFFSET_ZERO_POINT)
        operands[TBI_OFFSETS] = case_integers(c, TB_U8, 0, top, TB_DIMS(n, k / f->block));
    if (f->offset == TB_OFFSET_MINIMUM)
        operands[TBI_OFFSETS] = case_constant(c, scales, 9, TB_DIMS(n, k / f->block));
    if (f->super)
        operands[TBI_SUPER_SCALES] = case_constant(
            c, TB_F16, 1, TB_DIMS(n, k / f->super, 1 + (f->offset == TB_OFFSET_MINIMUM)));
    return tbi_block_matmul(g, operands, f);
}

/* Data that rounding to 8 bits leaves as it is: each group is whole numbers up to 127, one of them
 * that large, times a power of two. */
static tb_value already_coarse(test_case *c, int64_t m, int64_t k) {
    float *data = TBI_NEW(&c->arena, float, m *k);
    for (int64_t at = 0; at < m * k; at += TBI_CODE_GROUP) {
        const int exponent = (int)case_pick(c, -8, -6);
        for (int i = 0; i < TBI_CODE_GROUP; i++)
            data[at + i] = ldexpf((float)case_pick(c, -127, 127), exponent);
        data[at + case_pick(c, 0, TBI_CODE_GROUP - 1)] = ldexpf(-127, exponent);
    }
    return case_values(c, TB_F32, data, TB_DIMS(m, k));
}

static void block_weights(void **state) {
    (void)state;
    static const tbi_block_format formats[] = {
        {4, 32},
        {4, 64, .offset = TB_OFFSET_ZERO_POINT},
        {4, 32, .offset = TB_OFFSET_MINIMUM, .super = 64},
        {5, 32},
        {5, 16, .offset = TB_OFFSET_MINIMUM},
        {6, 16, .super = 64},
        {8, 32},
        {8, 128, .offset = TB_OFFSET_ZERO_POINT},
        {4, 16, TB_CODES_E2M1},
        {4, 64, TB_CODES_NF4},
        {8, 128, TB_CODES_E4M3},
    };
    for (int i = 0; i < 4 * TBI_COUNT(formats); i++) {
        tbi_block_format format = formats[i / 4];
        format.coarse_data = i % 2;
        test_case *c = case_begin("block format %d, way %d", i / 4, i % 4);
        const int64_t m = i % 4 < 2 ? case_pick(c, 1, 2) : i / 4 ? case_pick(c, 3, 21) : 270;
        const int64_t n = case_pick(c, 1, m < 3 ? 600 : 70), k = 128;
        tb_value y = block_product(c, already_coarse(c, m, k), n, &format);
        if (i % 3)
            y = tb_binary(c->graph, TB_ADD, y, case_input(c, TB_F32, TB_DIMS(m, n)));
        case_check(c, y, SUMS, "y");
        c->options.threads = 1 + i % 3;
        c->strided = i % 7 == 6;
        c->only_on_cpu = true;
        run_with_step(c, "block_matmul");
    }
}

/* With weights of 1 on the diagonal, the product shows what became of the data. */
static void data_is_coarse_only_where_allowed(void **state) {
    (void)state;
    enum { K = TBI_CODE_GROUP };
    uint8_t codes[K * K];
    for (int i = 0; i < K * K; i++)
        codes[i] = 8 + (i / K == i % K);
    for (int coarse = 0; coarse < 2; coarse++) {
        tb_graph *g = tb_graph_create();
        const tb_value operands[TBI_BLOCK_OPERANDS] = {
            tbi_reshape(g, tb_input(g, "x", TB_F32, TB_DIMS(K)), TBI_SHAPE(1, K)),
            tbi_pack_codes(g, tb_constant(g, TB_U8, TB_DIMS(K, K), codes), 4),
            tbi_expand(g, tbi_number(g, TB_F32, (tbi_scalar){.f = 1}, false),
                       &(tbi_shape){2, {K, 1}})};
        const tbi_block_format format = {4, K, .coarse_data = coarse};
        tb_output(g, "y", tbi_block_matmul(g, operands, &format));
        tb_model *model = compile_graph(g, on_cpu(1));
        tb_tensor *x = numbers(NULL, TB_F32, K, (double[K]){127, 2.25, -2.75});
        tb_tensor *y = run_one(model, x);
        assert_elements(y, K, (double[K]){127, coarse ? 2 : 2.25, coarse ? -3 : -2.75});
        FREE_TENSORS(x, y);
        tb_model_free(model);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmuls),
        cmocka_unit_test(convolutions),
        cmocka_unit_test(sums_do_not_saturate),
        cmocka_unit_test(chains_stay_in_bytes),
        cmocka_unit_test(max_pools),
        cmocka_unit_test(block_weights),
        cmocka_unit_test(data_is_coarse_only_where_allowed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Checks one instruction set's quantized micro-kernels against plain loops, as check.c does for the
 * f32 ones. The numbers are such that every result is exact. */
#include <math.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>

#include "cpu/quantized/simd/simd.h"

#ifndef CHECKED
#define CHECKED tbi_quantized_portable
#endif

enum { PANEL = TBI_BYTE_PANEL, ROOM = 1 << 14, PITCH = 160 };

static const tbi_quantized_simd *const simd = &CHECKED;
static long checked, wrong;
static uint8_t data[ROOM];
static int8_t weights[ROOM];
static int32_t sums[ROOM];
static float floats[ROOM], out[ROOM];

static void expect(const char *what, double got, double wanted) {
    checked++;
    if (got != wanted && !(isnan(got) && isnan(wanted)) && wrong++ < 10)
        printf("%s on %s: %.9g, not %.9g\n", what, simd->name, got, wanted);
}

static int pick(int first, int last) {
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return first + (int)((state >> 8) % (uint32_t)(last - first + 1));
}

static int byte_value(tb_dtype dtype, uint8_t byte) {
    return dtype == TB_I8 ? (int8_t)byte : byte;
}

static float saturated(tb_dtype dtype, float x) {
    const float low = dtype == TB_I8 ? INT8_MIN : 0;
    return isnan(x) ? 0 : fminf(fmaxf(nearbyintf(x), low), low + UINT8_MAX);
}

static void check_product(int rows, int panels, int steps) {
    static alignas(64) char workspace[ROOM];
    int32_t starts[5 * PANEL];
    for (int c = 0; c < panels * PANEL; c++)
        starts[c] = rows % 2 * pick(-99999, 99999);
    const tbi_int8_tile tile = {
        rows, panels,    steps,  data, PITCH, weights, rows % 2 ? starts : NULL,
        sums, workspace, weights};
    if (simd->prepare) {
        expect("the workspace's size", simd->workspace_bytes(rows, steps) <= ROOM, true);
        simd->prepare(&tile);
    }
    simd->multiply(&tile);
    for (int r = 0; r < rows; r++) {
        for (int c = 0; c < panels * PANEL; c++) {
            int32_t sum = starts[c];
            for (int k = 0; k < 4 * steps; k++)
                sum += byte_value(simd->data_dtype, data[r * PITCH + k]) *
                       weights[((c / PANEL * steps + k / 4) * PANEL + c % PANEL) * 4 + k % 4];
            expect("product", sums[r * panels * PANEL + c], sum);
        }
    }
}

/* Numbers of each size, with a few extreme ones among them. */
static void check_random_products(void) {
    for (int i = 0; i < 75; i++) {
        const int most = (2 << i % 7) - 1, rows = 1 + i % 15;
        for (int j = 0; j < ROOM; j++) {
            data[j] = (uint8_t)(pick(0, 99) ? pick(0, 2 * most + 1) : UINT8_MAX);
            weights[j] = (int8_t)(pick(0, 499) ? pick(-most - 1, most) : INT8_MIN);
        }
        check_product(rows, 1 + i / 15, pick(1, PITCH / 4));
    }
}

/* Where data and weights are each all equal, their energies bound the sums with nothing to spare.
 * These are the pairs whose sums over some chunks just fit 16 bits, or just do not. */
static void check_products_at_the_bound(void) {
    for (int value = 8; value <= UINT8_MAX; value++) {
        memset(data, value, 3 * PITCH);
        for (int i = 0; i < 6; i++) {
            const int weight = INT16_MAX / (value * (8 << i / 2)) + i % 2;
            memset(weights, (int)(value % 2 ? -tbi_min(weight, 128) : tbi_min(weight, 127)),
                   20 * TBI_STEP_BYTES);
            check_product(2, 1, 20);
        }
    }
}

static void check_depthwise(int size, int stride, int dilation, tb_dtype dtype) {
    enum { LINES = 2, SPAN = 64, PIXELS = 9, CHANNELS = 21 };
    const uint8_t *inputs[LINES * SPAN];
    for (int i = 0; i < LINES * SPAN; i++)
        inputs[i] = data + pick(0, ROOM - CHANNELS);
    for (int i = 0; i < LINES * size * CHANNELS; i++)
        floats[i] = (float)pick(INT8_MIN, INT8_MAX);
    simd->depthwise(&(tbi_int8_line){PIXELS, CHANNELS, LINES, size, stride, dilation,
                                     dtype == TB_I8, inputs, SPAN, floats, out, PITCH});
    for (int i = 0; i < PIXELS * CHANNELS; i++) {
        const int pixel = i / CHANNELS, c = i % CHANNELS;
        float sum = 0;
        for (int tap = 0; tap < LINES * size; tap++) {
            const uint8_t *input =
                inputs[tap / size * SPAN + pixel * stride + tap % size * dilation];
            sum += (float)byte_value(dtype, input[c]) * floats[tap * CHANNELS + c];
        }
        expect("depthwise", out[pixel * PITCH + c], sum);
    }
}

static const float specials[] = {NAN, INFINITY, -INFINITY, 3e9f, -3e9f, 5e9f, 0.5f, 1.5f, -128.5f};

static void check_rescaling(int variant) {
    static const tb_dtype dtypes[] = {TB_U8, TB_I8, TB_F32}, others[] = {0, TB_U8, TB_I8};
    float scales[3 * PANEL], biases[3 * PANEL];
    const int columns = pick(1, 3 * PANEL), width = (int)tbi_round_up(columns, PANEL);
    for (int c = 0; c < width; c++) {
        scales[c] = c % 5 ? (float)pick(1, 99) / 3000 : specials[pick(0, TBI_COUNT(specials) - 1)];
        biases[c] = (float)pick(-99, 99) / 2;
    }
    for (int i = 0; i < 3 * width; i++)
        floats[i] = (float)(sums[i] = pick(-9999, 9999));
    memset(out, 0, 3 * PITCH * sizeof *out);
    const tbi_rescaling r = {3,
                             columns,
                             variant % 2 ? (void *)floats : sums,
                             variant % 2,
                             scales,
                             biases,
                             variant / 2 % 2,
                             -20,
                             200,
                             data,
                             PITCH,
                             dtypes[variant / 4 % 2],
                             others[variant / 8 % 3],
                             dtypes[variant / 24],
                             0.7f,
                             1.1f,
                             0.3f,
                             -2.5f,
                             out,
                             PITCH};
    simd->rescale(&r);
    for (int i = 0; i < 3 * width; i++) {
        const int c = i % width, at = i / width * PITCH + c;
        float x = floats[i] * scales[c] + biases[c];
        if (r.clamps && !isnan(x))
            x = fminf(fmaxf(x, r.low), r.high);
        if (r.residual_dtype)
            x = saturated(r.own_dtype, x) * r.own_scale + r.own_bias +
                ((float)byte_value(r.residual_dtype, data[at]) * r.residual_scale +
                 r.residual_bias);
        x = c >= columns ? 0 : r.dtype == TB_F32 ? x : saturated(r.dtype, x);
        expect("rescaling",
               r.dtype == TB_F32 ? out[at] : (float)byte_value(r.dtype, ((uint8_t *)out)[at]), x);
    }
}

static void check_saturating(tb_dtype dtype, int count) {
    uint8_t bytes[64] = {0};
    for (int i = 0; i < count; i++)
        floats[i] = i % 2 ? (float)pick(-600, 600) / 2 : specials[i / 2 % TBI_COUNT(specials)];
    tbi_apply(dtype == TB_I8 ? simd->saturate_i8 : simd->saturate_u8, count, bytes, floats, NULL);
    for (int i = 0; i <= count; i++)
        expect("saturate", byte_value(dtype, bytes[i]),
               i < count ? saturated(dtype, floats[i]) : 0);
}

/* Puts code k of a column where codes.h looks for it. */
static void place_code(uint8_t *codes, int bits, int column, int k, int code) {
    const int s = k % TBI_CODE_GROUP / 4;
    codes += k / TBI_CODE_GROUP * bits * TBI_STEP_BYTES + column * 4 + k % 4;
    if (bits == 8)
        codes[s * TBI_STEP_BYTES] = (uint8_t)code;
    else
        codes[s % 4 * TBI_STEP_BYTES] |= (uint8_t)((code & 15) << s / 4 * 4);
    if (bits == 5)
        codes[4 * TBI_STEP_BYTES] |= (uint8_t)(code >> 4 << s);
    if (bits == 6)
        codes[(4 + s % 2) * TBI_STEP_BYTES] |= (uint8_t)(code >> 4 << s / 2 * 2);
}

/* Kinds: a fixed zero, zero points, minimums, and a table. Each group of data has a 127, so that
 * rounding it to 8 bits loses nothing. Row 0 and columns 0 and 1 are extreme throughout. */
static void check_blocks(int bits, int block, int kind, int rows) {
    enum { DEPTH = 128, GROUPS = DEPTH / TBI_CODE_GROUP, FACTORS = DEPTH / 16 * PANEL };
    uint8_t codes[DEPTH * PANEL] = {0};
    float scales[FACTORS], offsets[FACTORS], table[256], decoded[DEPTH][PANEL];
    const int top = (1 << bits) - 1, zero = kind ? 0 : 1 << (bits - 1);
    for (int i = 0; i < FACTORS; i++) {
        scales[i] = (float)pick(-2, 2);
        offsets[i] = (float)pick(0, top);
    }
    for (int i = 0; i <= top; i++)
        table[i] = (float)pick(-99, 99);
    for (int i = 0; i < DEPTH * PANEL; i++) {
        const int k = i / PANEL, c = i % PANEL, at = k / block * PANEL + c;
        const int code = c < 2 ? c * top : pick(0, top);
        place_code(codes, bits, c, k, code);
        const float value = kind == 3 ? table[code] : (float)(code - zero);
        decoded[k][c] =
            (value - (kind == 1) * offsets[at]) * scales[at] + (kind == 2) * offsets[at];
    }
    for (int i = 0; i < rows * DEPTH; i++)
        floats[i] = i < DEPTH ? -127 : i % TBI_CODE_GROUP == rows ? 127 : (float)pick(-127, 127);
    const tbi_block_panel panel = {bits,
                                   GROUPS,
                                   block,
                                   codes,
                                   kind == 3 ? table : NULL,
                                   scales,
                                   kind == 1 ? offsets : NULL,
                                   kind == 2 ? offsets : NULL,
                                   (float)zero};
    tbi_coarse_group groups[16 * GROUPS];
    simd->coarsen(floats, rows * GROUPS, block == 16, groups);
    if (!panel.table)
        simd->multiply_coarse(&panel, groups, rows, out, PITCH);
    for (int r = 0; r < rows; r++) {
        float row[PANEL];
        simd->multiply_row(&panel, floats + r * DEPTH, row);
        for (int c = 0; c < PANEL; c++) {
            double sum = 0;
            for (int k = 0; k < DEPTH; k++)
                sum += floats[r * DEPTH + k] * decoded[k][c];
            expect("row by blocks", row[c], sum);
            if (!panel.table)
                expect("coarse product", out[r * PITCH + c], sum);
        }
    }
    simd->widen(&panel, out, 3 * PANEL, 2 * PANEL);
    for (int i = 0; i < DEPTH * PANEL; i++)
        expect("widening", out[(DEPTH + i / PANEL) * 2 * PANEL + PANEL + i % PANEL],
               decoded[i / PANEL][i % PANEL]);
}

static void check_super_scales(void) {
    enum { SUPERS = 3, BLOCKS = 5 };
    for (int i = 0; i < SUPERS * PANEL; i++)
        floats[i] = (float)pick(-99, 99);
    simd->scale_factors(weights, floats, SUPERS, BLOCKS, out);
    for (int i = 0; i < SUPERS * BLOCKS * PANEL; i++)
        expect("super-scale", out[i], weights[i] * floats[i / PANEL / BLOCKS * PANEL + i % PANEL]);
}

static void check_coarsening(float size) {
    tbi_coarse_group group;
    for (int i = 0; i < TBI_CODE_GROUP; i++)
        floats[i] = (float)pick(-999, 999) / 1000 * (isfinite(size) ? size : 1);
    floats[pick(0, TBI_CODE_GROUP - 1)] = -size;
    simd->coarsen(floats, 1, false, &group);
    expect("a group's scale", isnan(group.scale), !isfinite(size));
    for (int i = 0; i < TBI_CODE_GROUP && isfinite(size); i++)
        expect("a coarse code's error",
               fabs((double)group.codes[i] * group.scale - floats[i]) <= fmax(size, 0x1p-119) / 253,
               1);
}

int main(void) {
    check_products_at_the_bound();
    check_random_products();
    for (int i = 0; i < 40; i++)
        check_depthwise(1 + i % 5, 1 + i / 5 % 2, 1 + i / 10 % 2, i < 20 ? TB_U8 : TB_I8);
    for (int variant = 0; variant < 3 * 72; variant++)
        check_rescaling(variant % 72);
    for (int count = 1; count < 40; count++)
        check_saturating(count % 2 ? TB_U8 : TB_I8, count);
    for (int i = 0; i < 48; i++)
        check_blocks((int[]){4, 5, 6, 8}[i % 4], 16 << i % 3, i / 12, 1 + i % 13);
    check_super_scales();
    static const float sizes[] = {0, 1e-40f, 1e-30f, 1, 3e38f, INFINITY, NAN};
    for (int i = 0; i < TBI_COUNT(sizes); i++)
        check_coarsening(sizes[i]);
    printf("quantized %s: %ld values checked, %ld wrong\n", simd->name, checked, wrong);
    return wrong != 0;
}

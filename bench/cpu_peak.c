/* One core's FMA peak, and the share of it that large products reach. Each figure is the best of
 * many short trials, taken in turns, since clock rates drift. */
#include <math.h>

#include "bench.h"

enum { TRIALS = 40, CHAINS = 12, ROUNDS = 200000 };

/* Independent sums in every register lane, with nothing to load. Returns the operations done. */
#define FMA_LOOP(name, attributes, lanes, instruction, kind)                            \
    attributes static double name(void) {                                               \
        typedef float vec __attribute__((vector_size(4 * (lanes))));                    \
        vec sums[CHAINS] = {{0}}, x = {0};                                              \
        for (int round = 0; round < ROUNDS; round++)                                    \
            _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) __asm__ volatile( \
                instruction : "+" kind(sums[i]) : kind(x));                             \
        return 2.0 * (lanes)*CHAINS * ROUNDS;                                           \
    }

#if defined(__x86_64__)
FMA_LOOP(avx2, __attribute__((target("avx2,fma"))), 8, "vfmadd231ps %1, %1, %0", "x")
FMA_LOOP(avx512, __attribute__((target("avx512f"))), 16, "vfmadd231ps %1, %1, %0", "v")

static double fma_loop(void) {
    return __builtin_cpu_supports("avx512f") ? avx512()
           : __builtin_cpu_supports("fma")   ? avx2()
                                             : 0;
}
#elif defined(__aarch64__)
FMA_LOOP(fma_loop, , 4, "fmla %0.4s, %1.4s, %1.4s", "w")
#else
static double fma_loop(void) {
    return 0;
}
#endif

/* A window of 0 is a matmul of side^2 rows. The stride of 2 keeps Winograd out. */
static const struct problem {
    const char *name;
    int64_t side, channels, filters, window, stride;
} problems[] = {{"matmul 1024 x 1024 x 1024", 32, 1024, 1024, 0, 1},
                {"matmul 196 x 768 x 3072", 14, 768, 3072, 0, 1},
                {"conv 1x1, 512 to 256, side 28", 28, 512, 256, 1, 1},
                {"conv 3x3, stride 2, 256 to 256, side 56", 56, 256, 256, 3, 2}};

static tb_value product_of(tb_graph *graph, const struct problem *p, const float *numbers) {
    tb_value x = tb_input(graph, "x", TB_F32, TB_DIMS(1, p->side, p->side, p->channels));
    if (!p->window)
        return tb_matmul(graph, x,
                         tb_constant(graph, TB_F32, TB_DIMS(p->channels, p->filters), numbers));
    tb_value weights =
        tb_constant(graph, TB_F32, TB_DIMS(p->filters, p->window, p->window, p->channels), numbers);
    tb_conv_desc desc = {sizeof desc, TB_CHANNELS_LAST, TB_CHANNELS_LAST, TB_PADDING_SAME_UPPER,
                         .stride = {p->stride, p->stride}};
    return tb_conv(graph, x, weights, TB_NO_VALUE, &desc);
}

static void measure(const struct problem *p, tb_device *cpu, float *numbers) {
    tb_graph *graph = tb_graph_create();
    tb_model *model;
    tb_tensor *input, *output = NULL;

    tb_output(graph, "y", product_of(graph, p, numbers));
    check(tb_compile(graph, &(tb_options){sizeof(tb_options), cpu, .threads = 1}, &model));
    check(
        tb_tensor_create(cpu, TB_F32, TB_DIMS(1, p->side, p->side, p->channels), numbers, &input));

    int64_t pixels = p->side * p->side / (p->stride * p->stride);
    double flops =
        2.0 * (double)(pixels * p->channels * p->filters * (p->window ? p->window * p->window : 1));
    double peak = 0, reached = 0;
    for (int i = 0; i < TRIALS; i++) {
        double start = microseconds(), done = fma_loop(), middle = microseconds();
        check(tb_run(model, 1, &input, 1, &output, NULL));
        reached = fmax(reached, flops / (microseconds() - middle));
        peak = fmax(peak, done / (middle - start));
    }
    printf("%-42s %6.1f GFLOP/s, %3.0f%% of %.1f\n", p->name, reached / 1e3, 100 * reached / peak,
           peak / 1e3);
    tb_tensor_free(output);
    tb_tensor_free(input);
    tb_model_free(model);
    tb_graph_free(graph);
}

int main(void) {
    static float numbers[768 * 3072];
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        numbers[i] = sinf((float)i);
    tb_device *cpu;
    check(tb_device_open("cpu", &cpu));
    for (size_t i = 0; i < sizeof problems / sizeof *problems; i++)
        measure(&problems[i], cpu, numbers);
    return 0;
}

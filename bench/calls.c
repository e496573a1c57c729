/* The host time of a one-op call that is in the cache, the launch included.
 *
 *     build/bench_calls [DEVICE]
 *
 * A sample is 200 calls queued on one stream, which is too few to fill the driver's queue; the
 * stream is drained between samples, outside the clock. A line gives the median of 201 samples. */
#include "bench.h"

enum { CALLS = 200, SAMPLES = 201, SIDE = 16 };

static tb_stream *stream;
static tb_tensor *a, *b, *transposed, *out;
static tb_model *model;

static void add_with(const tb_tensor *second, double alpha, tb_tensor **result) {
    tb_graph *g = tb_call_begin(stream);
    tb_value x = tb_use(g, a), y = tb_use(g, second);
    check(tb_call_end(g, tb_add(g, x, y, alpha != 1 ? tb_float(g, alpha) : TB_NO_VALUE), result));
}

static void add(int i) {
    (void)i;
    add_with(b, 1, &out);
}

static void add_alpha(int i) {
    add_with(b, 2 + i, &out);
}

static void add_strided(int i) {
    (void)i;
    add_with(transposed, 1, &out);
}

static void add_new(int i) {
    (void)i;
    tb_tensor *result = NULL;
    add_with(b, 1, &result);
    tb_tensor_free(result);
}

static void run_model(int i) {
    (void)i;
    check(tb_run(model, 2, (tb_tensor *[]){a, b}, 1, &out, stream));
}

static int by_time(const void *x, const void *y) {
    return *(const double *)x < *(const double *)y ? -1 : *(const double *)x > *(const double *)y;
}

/* With a[i] = b[i] = i, element 1 of `out` has to be `expected` afterwards. */
static void measure(const char *name, void (*call)(int), float expected) {
    double samples[SAMPLES];
    for (int s = 0; s < SAMPLES; s++) {
        double start = microseconds();
        for (int i = 0; i < CALLS; i++)
            call(i);
        samples[s] = (microseconds() - start) / CALLS;
        check(tb_stream_synchronize(stream));
    }
    float values[SIDE * SIDE];
    check(tb_tensor_read(out, values, sizeof values, stream));
    if (values[1] != expected) {
        fprintf(stderr, "bench_calls: %s gave %g, not %g\n", name, values[1], expected);
        exit(1);
    }
    qsort(samples, SAMPLES, sizeof *samples, by_time);
    printf("%-44s %6.2f us\n", name, samples[SAMPLES / 2]);
}

int main(int argc, char **argv) {
    tb_options options = {.size = sizeof options};
    check(tb_device_open(argc > 1 ? argv[1] : "auto", &options.device));
    check(tb_stream_create(options.device, &stream));
    float values[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++)
        values[i] = (float)i;
    check(tb_tensor_create(options.device, TB_F32, TB_DIMS(SIDE, SIDE), values, &a));
    check(tb_tensor_create(options.device, TB_F32, TB_DIMS(SIDE, SIDE), values, &b));
    check(tb_tensor_create(options.device, TB_F32, TB_DIMS(SIDE, SIDE), NULL, &out));
    check(tb_tensor_view(b, TB_DIMS(SIDE, SIDE), (int64_t[]){1, SIDE}, 0, &transposed));

    tb_graph *g = tb_graph_create();
    tb_value x = tb_input(g, "a", TB_F32, TB_DIMS(SIDE, SIDE));
    tb_output(g, "sum", tb_binary(g, TB_ADD, x, tb_input(g, "b", TB_F32, TB_DIMS(SIDE, SIDE))));
    check(tb_compile(g, &options, &model));
    tb_graph_free(g);

    tb_device_info info = {.size = sizeof info};
    check(tb_device_get_info(options.device, &info));
    printf("%s, f32 [%d, %d]\n", info.name, SIDE, SIDE);
    measure("add(a, b, out=c)", add, 2);
    measure("add(a, b), and freeing the result", add_new, 2);
    measure("add(a, b, alpha=a new number, out=c)", add_alpha, 2 + CALLS);
    measure("add(a, b.T, out=c)", add_strided, 1 + SIDE);
    measure("tb_run of a compiled add", run_model, 2);
    return 0;
}

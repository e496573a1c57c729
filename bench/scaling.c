/* How the cost of compiling grows with the graph.
 *
 *     build/bench_scaling chain|fan NODES [DEVICE]
 *
 * A layer is five nodes: tanh(x @ (w * 2)), whose weights are its own and have to be folded. In a
 * chain each layer reads the one before. In a fan all read the input, and their results stay alive
 * until they are added up, last first. */
#include <string.h>
#include <sys/resource.h>

#include "bench.h"

enum { WIDTH = 8, NODES_A_LAYER = 5 };

static tb_value layer(tb_graph *g, tb_value x, int number) {
    float weights[WIDTH * WIDTH] = {(float)number, 1};
    tb_value w = tb_constant(g, TB_F32, TB_DIMS(WIDTH, WIDTH), weights);
    return tb_unary(g, TB_TANH, tb_matmul(g, x, tb_binary(g, TB_MUL, w, tb_float(g, 2))));
}

int main(int argc, char **argv) {
    int layers = argc > 2 ? atoi(argv[2]) / NODES_A_LAYER : 0;
    tb_value *results = layers > 0 ? calloc((size_t)layers, sizeof *results) : NULL;
    if (!results) {
        fprintf(stderr, "usage: bench_scaling chain|fan NODES [DEVICE]\n");
        return 2;
    }
    tb_options options = {.size = sizeof options};
    check(tb_device_open(argc > 3 ? argv[3] : "cpu", &options.device));
    bool fan = !strcmp(argv[1], "fan");
    tb_graph *g = tb_graph_create();
    tb_value x = tb_input(g, "x", TB_F32, TB_DIMS(4, WIDTH)), y = x;
    for (int i = 0; i < layers; i++)
        y = results[i] = layer(g, fan ? x : y, i);
    for (int i = layers - 2; fan && i >= 0; i--)
        y = tb_binary(g, TB_ADD, y, results[i]);
    tb_output(g, "y", y);
    tb_model *model;
    check(tb_compile(g, &options, &model));

    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%.2f s of processor time, %ld MB at most\n", (double)clock() / CLOCKS_PER_SEC,
           usage.ru_maxrss >> 10);
    tb_model_free(model);
    tb_graph_free(g);
    free(results);
    return 0;
}

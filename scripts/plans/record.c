/* Prints the plans that one build makes of some models, for compare.py.
 *
 *     record SOURCES default|tune TARGET... < the folders of cases, one on each line
 *
 * A target is a device with an optional precision, such as cuda:sm_90a/fp16. Each model is run on
 * the CPU, and the linker's --wrap hands every graph that gets planned to this file, which plans it
 * for each target as well. No kernel is compiled. Generated source goes to the folder SOURCES, each
 * file named by its hash.
 *
 * This file is compiled against the headers of both commits, so it uses few of their names. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/device.h"
#include "passes/pipeline.h"
#include "tombac/tombac.h"

/* A graph of more operations than MOST_WORK is planned but not run. */
enum { MOST_WORK = 1 << 26, MOST_PORTS = 256, HASHED_BYTES = 4096, THREADS = 8 };

static const char *sources;
static bool tunes;
static char **targets;

static void require(bool condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "record: %s: %s\n", what, tb_last_error());
        exit(1);
    }
}

/* A hash for each value of how it is computed. A node's own key would not do: it depends on the
 * numbers of the ops and on the addresses of weights, which differ between builds. */
static tbi_hash *recipes_of(const tb_graph *graph) {
    tbi_hash *recipes = calloc((size_t)graph->nodes.count, sizeof *recipes);
    require(recipes, "out of memory");
    for (tb_value v = 1; v < graph->nodes.count; v++) {
        const tbi_node *node = tbi_node_of(graph, v);
        const char *name = tbi_ops[node->op].name;
        const char *bytes = node->op == OP_CONSTANT ? node->data : (const char *)&node->attr;
        size_t size = node->op == OP_CONSTANT ? (size_t)node->count * tb_dtype_size(node->dtype)
                                              : tbi_attr_bytes(node->op);
        size = size < HASHED_BYTES ? size : HASHED_BYTES;
        while (size && !bytes[size - 1])
            size--;
        const int64_t facts[] = {node->dtype, node->count};
        recipes[v] = tbi_hash_more(tbi_hash_bytes(name, strlen(name)), facts, sizeof facts);
        recipes[v] = tbi_hash_more(recipes[v], bytes, size);
        for (int i = 0; i < node->input_count; i++)
            recipes[v] = tbi_hash_more(recipes[v], &recipes[node->inputs[i]], sizeof *recipes);
    }
    return recipes;
}

static void print_buffer(const tbi_plan *plan, const tbi_hash *recipes, int index) {
    const tbi_buffer *buffer = &plan->buffers.items[index];
    switch (buffer->kind) {
    case TBI_BUFFER_INPUT: printf("input%d", buffer->index); break;
    case TBI_BUFFER_OUTPUT: printf("output%d", buffer->index); break;
    case TBI_BUFFER_CONSTANT: printf("constant:%08x", (uint32_t)recipes[buffer->index].low); break;
    case TBI_BUFFER_ROW: printf("row@%d", index); break;
    case TBI_BUFFER_ALTERNATING: printf("alternating@%d", index); break;
    case TBI_BUFFER_SCRATCH: printf("scratch@%d", index); break;
    default: printf("fault");
    }
    printf(" %s[%" PRId64 "]", tb_dtype_name(buffer->dtype), buffer->count);
}

static void print_map(const tbi_tensor_map *map) {
    printf(", mapped with elements of %d, tf32 %d, swizzle %d, im2col %d", map->element_size,
           map->tf32, map->swizzle, map->im2col);
    for (int i = 0; i < map->rank; i++)
        printf(", (%" PRIu64 " by %" PRIu64 ", box %u by %u)", map->dims[i], map->strides[i],
               map->box[i], map->steps[i]);
    for (int i = 0; map->im2col && i < 3; i++)
        printf(", %d to %d", map->lower[i], map->upper[i]);
}

static void print_launch(const tbi_step *step) {
    const tbi_geometry *g = &step->geometry;
    printf("  launch %ux%ux%u of %ux%ux%u, cluster %u, shared %u, overlaps %d\n", g->grid[0],
           g->grid[1], g->grid[2], g->block[0], g->block[1], g->block[2], g->cluster, g->shared,
           g->overlaps);
    const uint64_t hash = tbi_hash_bytes(step->source, strlen(step->source)).low;
    printf("  source %016" PRIx64 "\n", hash);
    char path[4096];
    snprintf(path, sizeof path, "%s/%016" PRIx64, sources, hash);
    FILE *file = fopen(path, "wx");
    require(!file || (fputs(step->source, file) >= 0 && fclose(file) == 0), path);
}

static void print_step(const tbi_plan *plan, const tbi_hash *recipes, const char *role,
                       const tbi_step *step) {
    printf("%s %s\n", role, step->name);
    if (step->source)
        print_launch(step);
    for (const tbi_step_arg *arg = step->args; arg < step->args + step->arg_count; arg++) {
        if (!tbi_names_buffer(arg)) {
            printf("  parameter %d, value %" PRId64 "\n", arg->index, arg->value);
            continue;
        }
        printf("  ");
        print_buffer(plan, recipes, arg->index);
        printf(" + %" PRId64, arg->offset);
        if (arg->kind == TBI_STEP_TENSOR_MAP)
            print_map(arg->map);
        printf("\n");
    }
}

/* The CPU has no source, so the descriptions of its kernels stand in. */
static void print_plan(const tbi_plan *plan, bool on_cpu) {
    tbi_hash *recipes = recipes_of(plan->graph);
    for (int i = 0; i < plan->steps.count; i++) {
        const tbi_step *step = &plan->steps.items[i];
        print_step(plan, recipes, "step", step);
        printf("  work %.0f flops, %.0f bytes\n", step->flops, step->bytes);
        for (int j = 0; j < step->rival_count; j++)
            print_step(plan, recipes, "rival", &step->rivals[j]);
    }
    free(recipes);
    tbi_text text = {0};
    for (int i = 0; on_cpu && i < plan->kernels.count; i++)
        tbi_kernel_print(plan, &plan->kernels.items[i], &text);
    fputs(tbi_text_string(&text), stdout);
    tbi_text_free(&text);
}

static tbi_target retargeted(tbi_target target, const char *name) {
    static const char *const precisions[] = {"", "/fp32", "/tf32", "/fp16", "/bf16"};
    const int length = (int)strcspn(name, "/");
    char id[64];
    snprintf(id, sizeof id, "%.*s", length, name);
    tb_device *device;
    require(tb_device_open(id, &device) == TB_OK, id);
    target.device = tbi_device_properties(device);
    target.backend = strcmp(id, "cpu") == 0 ? &tbi_cpu_backend : &tbi_gpu_backend;
    target.threads = THREADS;
    target.tune = tunes;
    while (strcmp(name + length, precisions[target.precision]) != 0)
        require(++target.precision <= TB_PRECISION_BF16, name);
    return target;
}

tb_status __real_tbi_make_plan(const tbi_request *, const tbi_target *, tbi_plan **);
tb_status __wrap_tbi_make_plan(const tbi_request *, const tbi_target *, tbi_plan **);

tb_status __wrap_tbi_make_plan(const tbi_request *request, const tbi_target *own, tbi_plan **plan) {
    if (own->folding)
        return __real_tbi_make_plan(request, own, plan);
    for (char **name = targets; *name; name++) {
        const tbi_target target = retargeted(*own, *name);
        printf("target %s\n", *name);
        if (__real_tbi_make_plan(request, &target, plan) == TB_OK)
            print_plan(*plan, target.backend == &tbi_cpu_backend);
        else
            printf("error %s\n", tb_last_error());
        tbi_plan_free(*plan);
    }
    *plan = NULL;
    double work = 0;
    for (tb_value v = 1; v < request->graph->nodes.count; v++)
        work += tbi_node_operations(request->graph, tbi_node_of(request->graph, v));
    return work > MOST_WORK ? tbi_fail(TB_ERROR_UNSUPPORTED, "too large to run")
                            : __real_tbi_make_plan(request, own, plan);
}

static tb_status run_model(tb_model *model, const char *folder) {
    tb_tensor *inputs[MOST_PORTS] = {0}, *outputs[MOST_PORTS] = {0};
    const int input_count = tb_model_input_count(model),
              output_count = tb_model_output_count(model);
    require(input_count <= MOST_PORTS && output_count <= MOST_PORTS, folder);
    tb_status status = TB_OK;
    for (int i = 0; status == TB_OK && i < input_count; i++) {
        char path[4096];
        snprintf(path, sizeof path, "%.4000s/%d.npy", folder, i);
        status = tb_tensor_load(path, &inputs[i]);
    }
    if (status == TB_OK)
        status = tb_run(model, input_count, inputs, output_count, outputs, NULL);
    for (int i = 0; i < MOST_PORTS; i++) {
        tb_tensor_free(inputs[i]);
        tb_tensor_free(outputs[i]);
    }
    return status;
}

int main(int argc, char **argv) {
    require(argc > 3, "usage: record SOURCES default|tune TARGET...");
    sources = argv[1];
    tunes = strcmp(argv[2], "tune") == 0;
    targets = argv + 3;
    tb_options options = {.size = sizeof options, .threads = 1};
    require(tb_device_open("cpu", &options.device) == TB_OK, "cpu");
    for (char folder[4000], path[4096]; scanf(" %3999[^\n]", folder) == 1;) {
        printf("case %s\n", folder);
        snprintf(path, sizeof path, "%s/model.onnx", folder);
        tb_model *model = NULL;
        tb_status status = tb_load(path, &options, &model);
        if (status == TB_OK)
            status = run_model(model, folder);
        printf("target outcome\n%s\n", status == TB_OK ? "ran" : tb_last_error());
        tb_model_free(model);
    }
    return 0;
}

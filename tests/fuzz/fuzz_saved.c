/* Loads, compiles and runs any bytes as the index of a .tombac file, in a container that is right.
 * A whole file, such as those of tests/data, serves as a seed. */
#include <string.h>
#include <sys/mman.h>

#include "base/hash.h"
#include "formats/tombac/container.h"
#include "formats/tombac/file.h"
#include "graph/op_table.h"
#include "model.h"
#include "mutate.h"

enum { HEADER = 64, SIZE_AT = 16, INDEX_AT = 24 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < HEADER + sizeof(tbi_hash) || size > 1 << 20)
        return 0;
    char *file = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (file == MAP_FAILED)
        abort();
    size_t body = size - sizeof(tbi_hash);
    memcpy(file, data, size);
    memcpy(file + SIZE_AT, &(uint64_t){size}, sizeof(uint64_t));
    tbi_hash chunk = tbi_hash_bytes(file, body), sum = tbi_hash_bytes(&chunk, sizeof chunk);
    memcpy(file + body, &sum, sizeof sum);
    tb_options options = small_cpu();
    tb_model *model;
    if (succeeded(tbi_tombac_load((tbi_file){file, size}, &options, &model))) {
        run(model);
        tb_model_free(model);
    }
    return 0;
}

/* Changes one size wherever it stands, so that the shapes still fit each other. */
static void change_size(Tbi__Saved__Graph *graph, int64_t from, int64_t to) {
    for (size_t i = 0; i < graph->n_nodes; i++)
        for (size_t k = 0; k < graph->nodes[i]->n_shape; k++)
            if (graph->nodes[i]->shape[k] == from)
                graph->nodes[i]->shape[k] = to;
}

/* Changes one node, and mostly makes it the only output, so that little else can refuse it. */
static void change_graph(unsigned *seed, Tbi__Saved__Graph *graph) {
    size_t index = below(seed, 2) ? graph->n_nodes - 1 : below(seed, graph->n_nodes);
    Tbi__Saved__Node *node = graph->nodes[index];
    if (below(seed, 4)) {
        graph->n_nodes = index + 1;
        graph->n_outputs = 1;
        graph->outputs[0]->node = (uint32_t)index;
    }
    size_t change = below(seed, 10);
    if (change == 0) {
        node->op = (char *)tbi_ops[1 + below(seed, OP_COUNT - 1)].name;
    } else if (change == 1) {
        const char *from = node->dtype,
                   *to = tb_dtype_name((tb_dtype)(1 + below(seed, TB_F8_E5M2)));
        for (size_t i = 0; i <= index; i++)
            if (!strcmp(graph->nodes[i]->dtype, from) && !graph->nodes[i]->has_elements)
                graph->nodes[i]->dtype = (char *)to;
    } else if (change == 2 && node->n_inputs) {
        node->inputs[below(seed, node->n_inputs)] = (uint32_t)below(seed, index + 1);
    } else if (change < 5 && node->n_shape) {
        change_size(graph, node->shape[below(seed, node->n_shape)], wild_number(seed));
    } else if (change < 6 || !node->n_attributes) {
        change_number(seed, node->shape, node->n_shape);
    } else {
        Tbi__Saved__Attribute *attribute = node->attributes[below(seed, node->n_attributes)];
        change_number(seed, attribute->integers, attribute->n_integers);
        attribute->real = wild_real(seed);
    }
}

static void change_recording(unsigned *seed, const Tbi__Saved__Recording *recording) {
    Tbi__Saved__Instruction *one = recording->instructions[below(seed, recording->n_instructions)];
    const size_t other = below(seed, recording->n_instructions), change = below(seed, 8);
    if (change == 0)
        one->name = recording->instructions[other]->name;
    else if (change == 1)
        one->has_otherwise = (one->otherwise = (int)other) != 0;
    else
        change_number(seed, one->words, one->n_words);
}

/* False if it has nothing to change. */
static bool change_index(unsigned *seed, const Tbi__Saved__Model *index) {
    const Tbi__Saved__Variants *variants = index->variants;
    if (index->recording && index->recording->n_instructions) {
        change_recording(seed, index->recording);
        return true;
    }
    if (variants && variants->n_instances) {
        Tbi__Saved__Instance *instance = variants->instances[below(seed, variants->n_instances)];
        change_number(seed, instance->numbers, instance->n_numbers);
        return true;
    }
    Tbi__Saved__Graph *graph = variants && variants->n_graphs
                                   ? variants->graphs[below(seed, variants->n_graphs)]
                                   : index->graph;
    if (!graph || !graph->n_nodes || !graph->n_outputs)
        return false;
    change_graph(seed, graph);
    return true;
}

/* Changing bytes seldom gives a well-formed node with wild numbers, so most changes are these. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    uint64_t start = 0;
    if (size >= HEADER + sizeof(tbi_hash))
        memcpy(&start, data + INDEX_AT, sizeof start);
    if (start < HEADER || start > size - sizeof(tbi_hash) || !below(&seed, 4))
        return LLVMFuzzerMutate(data, size, most);
    tbi_arena arena = {0};
    Tbi__Saved__Model *index =
        tbi_unpack_index(&arena, data + start, size - sizeof(tbi_hash) - start);
    if (index && change_index(&seed, index)) {
        if (start + tbi__saved__model__get_packed_size(index) + sizeof(tbi_hash) <= most)
            size = start + tbi__saved__model__pack(index, data + start) + sizeof(tbi_hash);
    } else {
        size = LLVMFuzzerMutate(data, size, most);
    }
    tbi_arena_free(&arena);
    return size;
}

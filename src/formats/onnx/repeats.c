/* Work that every layer of a model repeats on the same values, such as computing a shape, is done
 * once. The graph would share the resulting nodes anyway, but only after they had been built. */
#include "formats/onnx/call.h"
#include "graph/graph.h"

enum { ENTRIES = 256, SIGNATURE_WORDS = 3 };

typedef struct onnx_repeat {
    int64_t key[ONNX_KEY_WORDS];
    tb_value result;
} repeat;

static tbi_hash with_text(tbi_hash hash, const char *text) {
    return tbi_hash_more(hash, text, strlen(text));
}

static tbi_hash with_tensor(tbi_hash hash, const onnx_tensor *tensor) {
    const int64_t count = tbi_shape_count(&tensor->shape);
    if (tensor->places || tensor->held || count > ONNX_SMALL_CONSTANT)
        return tbi_hash_more(hash, &tensor, sizeof(onnx_tensor *));
    hash = tbi_hash_more(hash, &tensor->dtype, sizeof tensor->dtype);
    hash = tbi_hash_more(hash, &tensor->shape, sizeof tensor->shape);
    return tbi_hash_more(hash, tensor->data, (size_t)count * tb_dtype_size(tensor->dtype));
}

void tbi_onnx_sign(onnx_node *node) {
    if (!node->op || node->output_count != 1 || node->outputs[0] == ONNX_NO_SLOT ||
        node->input_count > ONNX_KEY_WORDS - SIGNATURE_WORDS)
        return;
    const int64_t facts[] = {(intptr_t)node->op, node->opset, node->input_count};
    tbi_hash hash = tbi_hash_bytes(facts, sizeof facts);
    for (int i = 0; i < node->attribute_count; i++) {
        const onnx_attribute *attribute = &node->attributes[i];
        const Tbi__Onnx__Attribute *a = attribute->proto;
        if (attribute->graph || a->reference[0] || a->n_texts)
            return;
        const int64_t fields[] = {a->form, a->has_real, a->has_integer, a->integer};
        hash = tbi_hash_more(with_text(with_text(hash, a->name), a->text), fields, sizeof fields);
        hash = tbi_hash_more(hash, &a->real, sizeof a->real);
        hash = tbi_hash_more(hash, a->reals, a->n_reals * sizeof *a->reals);
        hash = tbi_hash_more(hash, a->integers, a->n_integers * sizeof *a->integers);
        hash = attribute->tensor ? with_tensor(hash, attribute->tensor) : hash;
    }
    node->signature = hash;
}

/* A new key pushes out the one in its place. */
static repeat *entry_of(const onnx_call *c, const int64_t *key) {
    onnx_translation *t = c->translation;
    if (!t->repeats)
        t->repeats = SCRATCH(c, repeat, ENTRIES);
    uint64_t hash = 0;
    for (int i = 0; i < ONNX_KEY_WORDS; i++)
        hash = tbi_hash_mix(hash, (uint64_t)key[i]);
    return &t->repeats[hash % ENTRIES];
}

tb_value tbi_onnx_recall(const onnx_call *c, const int64_t key[ONNX_KEY_WORDS]) {
    const repeat *entry = entry_of(c, key);
    /* What was built in a loop or branch is gone once that has ended. */
    return memcmp(entry->key, key, sizeof entry->key) != 0 ||
                   tbi_node_of(c->graph, entry->result) == &tbi_no_node
               ? TB_NO_VALUE
               : entry->result;
}

tb_value tbi_onnx_remember(const onnx_call *c, const int64_t key[ONNX_KEY_WORDS], tb_value result) {
    repeat *entry = entry_of(c, key);
    memcpy(entry->key, key, sizeof entry->key);
    return entry->result = result;
}

bool tbi_onnx_key_of_node(const onnx_call *c, int64_t key[ONNX_KEY_WORDS]) {
    const onnx_node *node = c->node;
    if (!node->signature.low)
        return false;
    key[0] = (int64_t)node->signature.low;
    key[1] = (int64_t)node->signature.high;
    key[2] = c->visit; /* which seeded random numbers depend on */
    for (int i = 0; i < ONNX_KEY_WORDS - SIGNATURE_WORDS; i++) {
        const onnx_value value = tbi_onnx_any_input(c, i);
        if (value.items || value.held ||
            (value.tensor && !tbi_node_of(c->graph, value.tensor)->constant))
            return false;
        key[SIGNATURE_WORDS + i] = value.tensor;
    }
    return true;
}

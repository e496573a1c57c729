/* From bytes to protobuf messages. The parser copies each tensor into an allocation of its own,
 * which also aligns it: inside the file it may start at any byte. */
#include <limits.h>
#include <stdlib.h>

#include "formats/onnx/model.h"

typedef struct allocator_state {
    const onnx_files *files;
    size_t copied;
    bool failed;
} allocator_state;

static void evict_model_file(const onnx_files *files) {
    tbi_onnx_evict(files, (tbi_file){files->list.items[0].data, files->list.items[0].size});
}

/* Dropping the file's pages as their copies are made keeps the weights in memory only once. */
static void *allocate(void *user, size_t size) {
    enum { EVICT_EVERY = 4 << 20 };
    allocator_state *state = user;
    if ((state->copied += size) > EVICT_EVERY) {
        evict_model_file(state->files);
        state->copied = 0;
    }
    void *memory = malloc(size ? size : 1);
    state->failed |= !memory;
    return memory;
}

static void release(void *user, void *memory) {
    (void)user;
    free(memory);
}

/* `*message` is NULL if the bytes are no such message. */
static tb_status unpack(onnx_model *model, const ProtobufCMessageDescriptor *type, const void *data,
                        size_t size, ProtobufCMessage **message) {
    ProtobufCMessage **kept = TBI_PUSH(&model->arena, model->messages);
    if (!kept)
        return tbi_out_of_memory();
    allocator_state state = {.files = &model->files};
    ProtobufCAllocator allocator = {allocate, release, &state};
    *message = *kept = protobuf_c_message_unpack(type, &allocator, size, data);
    return state.failed ? tbi_out_of_memory() : TB_OK;
}

static bool read_varint(const uint8_t *data, size_t size, size_t *at, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && *at < size; shift += 7) {
        uint8_t byte = data[(*at)++];
        *value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128)
            return true;
    }
    return false;
}

/* Tells why the parser refused a file, from the framing of its outermost fields. */
static tb_status explain(const uint8_t *data, size_t size) {
    enum { IR_VERSION_TAG = 1 << 3, VARINT = 0, COUNTED = 2 };
    if (size == 0 || data[0] != IR_VERSION_TAG)
        return tbi_fail(TB_ERROR_FORMAT, "this is neither an ONNX model nor a .tombac file");
    uint64_t tag, value;
    for (size_t at = 0; at < size;) {
        if (!read_varint(data, size, &at, &tag) || !read_varint(data, size, &at, &value)) {
            if (at == size)
                return tbi_fail(TB_ERROR_FORMAT, "the ONNX file is cut off after %zu bytes", size);
            break;
        }
        if ((tag & 7) == VARINT)
            continue;
        if ((tag & 7) != COUNTED || value > INT_MAX)
            break;
        if (value > size - at)
            return tbi_fail(TB_ERROR_FORMAT,
                            "the ONNX file is cut off: it has %zu bytes of at least %zu", size,
                            at + (size_t)value);
        at += (size_t)value;
    }
    return tbi_fail(TB_ERROR_FORMAT, "the ONNX file is damaged");
}

tb_status tbi_onnx_unpack_model(onnx_model *model) {
    tbi_source_file file = model->files.list.items[0];
    if (file.size > INT_MAX)
        return tbi_fail(TB_ERROR_FORMAT, "an ONNX file cannot be larger than 2 GiB; larger "
                                         "models keep their weights in external files");
    ProtobufCMessage *message;
    TBI_TRY(unpack(model, &tbi__onnx__model__descriptor, file.data, file.size, &message));
    evict_model_file(&model->files);
    model->proto = (const Tbi__Onnx__Model *)message;
    if (!message || (!model->proto->graph && !model->proto->has_ir_version))
        return explain(file.data, file.size);
    if (!model->proto->graph || !model->proto->n_opsets)
        return tbi_fail(TB_ERROR_FORMAT, "the ONNX file has no %s: it may be cut off",
                        model->proto->graph ? "opset" : "graph");
    return TB_OK;
}

tb_status tbi_onnx_unpack_graph(onnx_model *model, ProtobufCBinaryData *bytes,
                                Tbi__Onnx__Graph **graph) {
    ProtobufCMessage *message;
    TBI_TRY(unpack(model, &tbi__onnx__graph__descriptor, bytes->data, bytes->len, &message));
    free(bytes->data);
    *bytes = (ProtobufCBinaryData){0};
    *graph = (Tbi__Onnx__Graph *)message;
    return message ? TB_OK : tbi_fail(TB_ERROR_FORMAT, "a subgraph is damaged");
}

void tbi_onnx_free_messages(onnx_model *model) {
    ProtobufCAllocator allocator = {.free = release};
    for (int i = 0; i < model->messages.count; i++)
        protobuf_c_message_free_unpacked(model->messages.items[i], &allocator);
}

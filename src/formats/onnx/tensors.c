/* The three places where a file may keep a tensor's elements: raw bytes, a
 * typed list, or another file. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "formats/onnx/model.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "raw ONNX tensors are little-endian");

tb_dtype tbi_onnx_use_dtype(onnx_model *model, int64_t element) {
    tb_dtype dtype = tbi_onnx_dtype(element);
    if (!dtype)
        tbi_onnx_note_unsupported(
            model, tbi_arena_printf(&model->arena, "type %s", tbi_onnx_element(element)->name));
    return dtype;
}

static tb_status read_size(const Tbi__Onnx__Entry *entry, uint64_t *size) {
    char *end;
    errno = 0;
    *size = strtoull(entry->value, &end, 10);
    if (errno || *end || entry->value[0] < '0' || entry->value[0] > '9')
        return tbi_fail(TB_ERROR_FORMAT, "its %s is \"%s\"", entry->key, entry->value);
    return TB_OK;
}

static tb_status read_span(tbi_file file, uint64_t offset, size_t bytes, onnx_tensor *tensor) {
    if (offset > file.size || bytes > file.size - offset) {
        const char *kind = tbi_file_kind(file.data, file.size);
        if (kind)
            return tbi_fail(TB_ERROR_FORMAT, "this is %s", kind);
        return tbi_fail(TB_ERROR_FORMAT,
                        "the file is cut off: it has %zu bytes, but the tensor takes %zu from "
                        "offset %" PRIu64,
                        file.size, bytes, offset);
    }
    tensor->data = bytes ? (const char *)file.data + offset : "";
    return TB_OK;
}

static tb_status read_external(onnx_model *model, const Tbi__Onnx__Tensor *proto, size_t bytes,
                               onnx_tensor *tensor) {
    const char *location = "";
    uint64_t offset = 0, length = 0;
    for (size_t i = 0; i < proto->n_external; i++) {
        const Tbi__Onnx__Entry *entry = proto->external[i];
        if (strcmp(entry->key, "location") == 0)
            location = entry->value;
        else if (strcmp(entry->key, "offset") == 0)
            TBI_TRY(read_size(entry, &offset));
        else if (strcmp(entry->key, "length") == 0)
            TBI_TRY(read_size(entry, &length));
    }
    if (!location[0])
        return tbi_fail(TB_ERROR_FORMAT, "it is external, but names no file");
    if (length && length != bytes)
        return tbi_fail(TB_ERROR_FORMAT,
                        "its length in \"%s\" is %" PRIu64 " bytes, but its shape takes %zu",
                        location, length, bytes);
    tbi_file file;
    tb_status status = tbi_onnx_external_file(model, location, &file);
    if (status == TB_OK)
        status = read_span(file, offset, bytes, tensor);
    return tbi_context(status, "external file \"%s\"", location);
}

/* A list holds narrow types, and the bits of halves, in the low bytes of wider numbers. Of a held
 * type, each entry is a byte of codes. */
static tb_status read_list(onnx_model *model, const Tbi__Onnx__Tensor *proto, size_t bytes,
                           onnx_tensor *tensor) {
    struct list {
        const void *data;
        size_t count, width;
    } list;
    switch (tensor->dtype) {
    case TB_F32: list = (struct list){proto->floats, proto->n_floats, 4}; break;
    case TB_F64: list = (struct list){proto->doubles, proto->n_doubles, 8}; break;
    case TB_I64: list = (struct list){proto->int64s, proto->n_int64s, 8}; break;
    case TB_U32:
    case TB_U64: list = (struct list){proto->uint64s, proto->n_uint64s, 8}; break;
    default: list = (struct list){proto->int32s, proto->n_int32s, 4}; break;
    }
    const size_t size = tensor->held ? 1 : tb_dtype_size(tensor->dtype), count = bytes / size;
    if (list.count != count)
        return tbi_fail(TB_ERROR_FORMAT, "it holds %zu elements, but its shape has %zu", list.count,
                        count);
    tensor->data = list.data;
    if (size == list.width && count)
        return TB_OK;
    char *narrow = tbi_arena_alloc(&model->arena, count, size);
    for (size_t i = 0; narrow && i < count; i++)
        memcpy(narrow + i * size, (const char *)list.data + i * list.width, size);
    tensor->data = narrow;
    return narrow ? TB_OK : tbi_out_of_memory();
}

static tb_status read_shape(size_t rank, const int64_t *dims, tbi_shape *shape) {
    if (tbi_shape_check((int)rank, dims) != TB_OK)
        return rank > TB_MAX_RANK ? TB_ERROR_UNSUPPORTED : TB_ERROR_FORMAT;
    *shape = tbi_shape_of((int)rank, dims);
    return TB_OK;
}

static tb_status unpack(onnx_model *model, onnx_tensor *tensor) {
    if (!tensor->packed)
        return TB_OK;
    const int64_t count = tbi_shape_count(&tensor->shape);
    void *held = tbi_arena_alloc(&model->arena, (size_t)count + 1, tb_dtype_size(tensor->dtype));
    if (!held)
        return tbi_out_of_memory();
    tbi_onnx_unpack_codes(tensor->held, tensor->data, count, held);
    tensor->data = held;
    tensor->packed = false;
    return TB_OK;
}

static tb_status read_tensor(onnx_model *model, const Tbi__Onnx__Tensor *proto,
                             onnx_tensor *tensor) {
    tensor->dtype = tbi_onnx_use_dtype(model, proto->element);
    if (!tensor->dtype)
        return TB_OK;
    TBI_TRY(read_shape(proto->n_dims, proto->dims, &tensor->shape));
    size_t count = (size_t)tbi_shape_count(&tensor->shape);
    tensor->held = tbi_onnx_held(proto->element);
    tensor->packed = tensor->held;
    size_t bytes = tensor->held ? (count * (size_t)tensor->held->bits + 7) / 8
                                : count * tb_dtype_size(tensor->dtype);
    bool mapped = proto->n_mapped == 2;
    size_t held = mapped ? proto->mapped[1] : proto->raw.len;
    if (proto->is_external)
        TBI_TRY(read_external(model, proto, bytes, tensor));
    else if (!held)
        TBI_TRY(read_list(model, proto, bytes, tensor));
    else if (held != bytes)
        return tbi_fail(TB_ERROR_FORMAT, "it holds %zu bytes, but its shape takes %zu", held,
                        bytes);
    else if (mapped)
        TBI_TRY(read_span(tbi_onnx_file(&model->files, 0), proto->mapped[0], bytes, tensor));
    else
        tensor->data = proto->raw.data;
    /* Weights of under a byte stay as they are, and are unpacked by nodes of the graph. */
    return tensor->held && tensor->held->bits < 8 && count > ONNX_SMALL_CONSTANT
               ? TB_OK
               : unpack(model, tensor);
}

tb_status tbi_onnx_read_tensor(onnx_model *model, const Tbi__Onnx__Tensor *proto,
                               onnx_tensor *tensor) {
    tb_status status = read_tensor(model, proto, tensor);
    if (status == TB_ERROR_FORMAT && proto->has_segment)
        status = tbi_fail(TB_ERROR_UNSUPPORTED, "tombac does not support tensors in segments");
    return tbi_context(status, "tensor \"%.200s\"", proto->name);
}

/* Sparse tensors: values, and their places among zeros. */

/* An index is a flat place, or has a coordinate for each axis. Gives -1 for one out of range. */
static int64_t place_of(const onnx_tensor *indices, int64_t row, const tbi_shape *shape) {
    tbi_shape axes = indices->shape.rank == 1 ? TBI_SHAPE(tbi_shape_count(shape)) : *shape;
    int64_t place = 0;
    for (int axis = 0; axis < axes.rank; axis++) {
        int64_t at = tbi_scalar_load(indices->dtype, indices->data, row * axes.rank + axis).i;
        if (at < 0 || at >= axes.dims[axis])
            return -1;
        place = place * axes.dims[axis] + at;
    }
    return place;
}

static tb_status read_places(onnx_model *model, const onnx_tensor *indices, onnx_tensor *tensor) {
    const tbi_shape *given = &indices->shape;
    if (!tbi_is_integer(indices->dtype) || indices->held || given->dims[0] != tensor->place_count ||
        (given->rank != 1 && (given->rank != 2 || given->dims[1] != tensor->shape.rank)))
        return tbi_fail(TB_ERROR_FORMAT, "indices of %s %s do not fit %" PRId64 " values",
                        tb_dtype_name(indices->dtype), TBI_SHAPE_TEXT(*given), tensor->place_count);
    TBI_TRY(tbi_census_add(&model->census, tensor->place_count * (int64_t)sizeof(int64_t)));
    int64_t *places = TBI_NEW(&model->arena, int64_t, tensor->place_count);
    if (!(tensor->places = places))
        return tbi_out_of_memory();
    for (int64_t i = 0; i < tensor->place_count; i++)
        if ((places[i] = place_of(indices, i, &tensor->shape)) <= (i ? places[i - 1] : -1))
            return tbi_fail(TB_ERROR_FORMAT, "index %" PRId64 " is out of %s", i,
                            places[i] < 0 ? "range" : "order");
    return TB_OK;
}

static tb_status read_sparse(onnx_model *model, const Tbi__Onnx__Sparse *proto,
                             onnx_tensor *tensor) {
    if (!proto->values)
        return tbi_fail(TB_ERROR_FORMAT, "it has no values");
    TBI_TRY(tbi_onnx_read_tensor(model, proto->values, tensor));
    if (!tensor->dtype)
        return TB_OK;
    TBI_TRY(unpack(model, tensor));
    tensor->place_count = tbi_shape_count(&tensor->shape);
    TBI_TRY(read_shape(proto->n_dims, proto->dims, &tensor->shape));
    onnx_tensor indices = {.dtype = TB_I64, .shape.rank = 1};
    if (proto->indices)
        TBI_TRY(tbi_onnx_read_tensor(model, proto->indices, &indices));
    return indices.dtype ? read_places(model, &indices, tensor) : TB_OK;
}

const char *tbi_onnx_sparse_name(const Tbi__Onnx__Sparse *proto) {
    return proto->values ? proto->values->name : "";
}

tb_status tbi_onnx_read_sparse(onnx_model *model, const Tbi__Onnx__Sparse *proto,
                               onnx_tensor *tensor) {
    return tbi_context(read_sparse(model, proto, tensor), "sparse tensor \"%.200s\"",
                       tbi_onnx_sparse_name(proto));
}

bool tbi_onnx_may_be_tensor(tbi_file start) {
    /* Writers put fields in order, so it starts with the shape, packed or not, or with the type. */
    const uint8_t *tag = start.data;
    return start.size &&
           (*tag == (1 << 3 | TBI_WIRE_VARINT) || *tag == (1 << 3 | TBI_WIRE_COUNTED) ||
            *tag == (2 << 3 | TBI_WIRE_VARINT));
}

/* `owner` is an empty model, which keeps the messages and the elements. */
static tb_status read_alone(onnx_model *owner, tbi_file file, tb_tensor **tensor) {
    ProtobufCMessage *message;
    TBI_TRY(tbi_onnx_unpack(owner, &tbi__onnx__tensor__descriptor, file.data, file.size, &message));
    const Tbi__Onnx__Tensor *proto = (const Tbi__Onnx__Tensor *)message;
    if (!proto || !proto->element || proto->n_mapped)
        return tbi_fail(TB_ERROR_FORMAT, "it is neither a .npy file nor a whole ONNX tensor");
    if (proto->is_external)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "the ONNX tensor's elements are in another file");
    onnx_tensor read = {0};
    TBI_TRY(tbi_onnx_read_tensor(owner, proto, &read));
    TBI_TRY(tbi_onnx_report_unsupported(owner));
    TBI_TRY(unpack(owner, &read));
    return tb_tensor_create(NULL, read.dtype, (int)read.shape.rank, read.shape.dims, read.data,
                            tensor);
}

tb_status tbi_onnx_parse_tensor(tbi_file file, tb_tensor **tensor) {
    onnx_model owner = {.census = {.most_gib = 4}};
    tb_status status = read_alone(&owner, file, tensor);
    tbi_onnx_free_messages(&owner);
    tbi_arena_free(&owner.arena);
    return status;
}

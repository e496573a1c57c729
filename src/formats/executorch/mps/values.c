/* The tensors of an MPS graph, by their ids. */
#include <math.h>

#include "formats/executorch/mps/node.h"
#include "graph/blocks.h"

enum { DATATYPE = 0, DIMS = 2, CONSTANT_SIZE = 3, CONSTANT_OFFSET = 5 };
enum { INT4 = 5 };

tb_dtype tbi_mps_dtype(et_import *im, int64_t code) {
    static const tb_dtype dtypes[] = {[1] = TB_F16, TB_F32, TB_F64,  TB_BF16,      [6] = TB_I8,
                                      TB_I16,       TB_I32, TB_I64,  [11] = TB_U8, TB_U16,
                                      TB_U32,       TB_U64, TB_BOOL, [17] = TB_C64};
    if (code >= 0 && code < TBI_COUNT(dtypes) && dtypes[code])
        return dtypes[code];
    if (code == INT4 || code == 10 || code == 16)
        ET_REFUSE(im, "tombac lacks %s",
                  code == 16 ? "complex float16 tensors" : "4-bit tensors that are not weights");
    else
        ET_DAMAGED(im, "%" PRId64 " is no MPS data type", code);
    return TB_DTYPE_NONE;
}

tb_dtype tbi_mps_declared_dtype(const mps_blob *blob, int64_t id) {
    return tbi_mps_dtype(blob->im, tbi_flat_int(tbi_flat_table_at(blob->tensors, id), DATATYPE, 2));
}

tbi_shape tbi_mps_declared_shape(const mps_blob *blob, int64_t id) {
    return tbi_et_shape(blob->im, flat_list(tbi_flat_table_at(blob->tensors, id), DIMS));
}

static tbi_file stored_bytes(const mps_blob *blob, int64_t id) {
    flat_table tensor = tbi_flat_table_at(blob->tensors, id);
    return tbi_flat_part(&blob->im->reader, blob->data,
                         (uint64_t)tbi_flat_int(tensor, CONSTANT_OFFSET, 8),
                         (uint64_t)tbi_flat_int(tensor, CONSTANT_SIZE, 8));
}

/* The exporter stores a tensor's whole storage, which may be longer than the tensor. */
static tb_value read_constant(const mps_blob *blob, int64_t id) {
    tb_dtype dtype = tbi_mps_declared_dtype(blob, id);
    tbi_shape shape = tbi_mps_declared_shape(blob, id);
    tbi_file bytes = stored_bytes(blob, id);
    if (dtype == TB_F32 && bytes.size && bytes.size == 8 * (uint64_t)tbi_shape_count(&shape))
        return ET_REFUSE(blob->im,
                         "constant %" PRId64 " is either float64 or one half of a float32 tensor, "
                         "and the exporter does not say which; export a float32 copy of it",
                         id);
    return tbi_et_constant(blob->im, dtype, shape, bytes);
}

static bool is_id(const mps_blob *blob, int64_t id) {
    return id >= 0 && id < blob->tensors.count;
}

tb_value tbi_mps_get(mps_blob *blob, int64_t id) {
    if (!is_id(blob, id) || !blob->values[id])
        return ET_DAMAGED(blob->im, "tensor %" PRId64 " is used, but nothing has made it", id);
    if (blob->values[id] == MPS_UNREAD)
        blob->values[id] = read_constant(blob, id);
    return blob->values[id];
}

tb_value tbi_mps_get_int4(mps_blob *blob, int64_t id) {
    et_import *im = blob->im;
    if (!is_id(blob, id) || blob->values[id] != MPS_UNREAD ||
        tbi_flat_int(tbi_flat_table_at(blob->tensors, id), DATATYPE, 2) != INT4)
        return ET_REFUSE(im, "tensor %" PRId64 " must be a constant of int4 weights", id);
    const tbi_shape shape = tbi_mps_declared_shape(blob, id);
    if (shape.rank != 2 || shape.dims[1] % 2)
        return ET_DAMAGED(im, "int4 weights have the shape %s", TBI_SHAPE_TEXT(shape));
    /* Each byte has two numbers in two's complement, the first in its low bits. */
    tb_graph *g = im->graph;
    const tb_value bytes = tbi_et_constant(im, TB_U8, TBI_SHAPE(shape.dims[0], shape.dims[1] / 2),
                                           stored_bytes(blob, id));
    const tb_value codes = tbi_unpack_bits(g, tbi_apply_number(g, OP_XOR, TB_U8, bytes, 0x88), 4);
    return tbi_reshape(g, codes, shape);
}

/* A Python number becomes a constant of shape [1] with the bytes of a bool, a float32 or an int64,
 * but labelled with the dtype of the first operand. So its size tells what it is. */
tb_value tbi_mps_get_second(mps_blob *blob, int64_t id) {
    et_import *im = blob->im;
    if (!is_id(blob, id) || !blob->values[id])
        return ET_DAMAGED(im,
                          "operand %" PRId64 " is missing; the exporter leaves a number out "
                          "if an earlier graph had an equal one",
                          id);
    if (blob->values[id] != MPS_UNREAD)
        return blob->values[id];
    tb_dtype label = tbi_mps_declared_dtype(blob, id);
    tbi_shape shape = tbi_mps_declared_shape(blob, id);
    tbi_file bytes = stored_bytes(blob, id);
    if (shape.rank != 1 || shape.dims[0] != 1 || bytes.size > 8 || !is_sound(im))
        return tbi_mps_get(blob, id);
    union {
        uint64_t bits;
        int32_t whole;
        float real;
    } stored = {tbi_flat_bits(&im->reader, bytes, 0, (int)bytes.size)};
    /* Small integers have the bits of denormals and NaNs, which nobody writes as operands. */
    if (label == TB_I32 && bytes.size == 4 && (isnormal(stored.real) || isinf(stored.real)))
        return ET_REFUSE(im,
                         "an operand is either %" PRId32 " or %g, and the exporter does not say "
                         "which; convert the int32 tensor first",
                         stored.whole, stored.real);
    if (bytes.size == tb_dtype_size(label))
        return tbi_mps_get(blob, id);
    if (bytes.size == 1)
        return tb_bool(im->graph, stored.bits != 0);
    if (bytes.size == 4)
        return tb_float(im->graph, stored.real);
    return bytes.size == 8 && label != TB_F32 ? tb_int(im->graph, (int64_t)stored.bits)
                                              : tbi_mps_get(blob, id);
}

static tbi_shape without_ones(const tbi_shape *shape) {
    tbi_shape rest = {0};
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] != 1)
            rest.dims[rest.rank++] = shape->dims[i];
    return rest;
}

/* Whether the shapes differ at most in axes of size 1. */
static bool fits(const tbi_shape *a, const tbi_shape *b) {
    tbi_shape first = without_ones(a), second = without_ones(b);
    return tbi_shape_equal(&first, &second);
}

void tbi_mps_set(mps_blob *blob, int64_t id, tb_value value) {
    et_import *im = blob->im;
    tbi_shape declared = tbi_mps_declared_shape(blob, id),
              found = tbi_node_of(im->graph, value)->shape;
    if (!fits(&declared, &found))
        ET_REFUSE(im,
                  "it gives shape %s where the file declares %s, so the exporter lost an argument "
                  "or the file is damaged",
                  TBI_SHAPE_TEXT(found), TBI_SHAPE_TEXT(declared));
    if (is_sound(im))
        blob->values[id] = tb_reshape(im->graph, value, (int)declared.rank, declared.dims);
}

/* As f32, an integer type's greatest number is rounded to one beyond it. */
tb_value tbi_mps_number(tb_graph *graph, tb_dtype dtype, double value) {
    if (dtype == TB_BOOL)
        return tb_bool(graph, value != 0);
    if (!tbi_is_integer(dtype))
        return tb_float(graph, value);
    if (dtype == TB_I32)
        value = fmin(value, INT32_MAX);
    return tb_int(graph, tbi_scalar_cast((tbi_scalar){.f = value}, TB_F64, TB_I64).i);
}

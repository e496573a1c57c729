/* NumPy's .npy files: a magic string, a version, a Python dict as text, and the elements.
 * tb_tensor_load hands ONNX's tensors on to their own reader. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/output.h"
#include "device/device.h"
#include "formats/file.h"
#include "formats/onnx/onnx.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "tombac runs on little-endian machines"
#endif

static const char magic[6] = {'\x93', 'N', 'U', 'M', 'P', 'Y'};

/* NumPy has no bf16 or fp8, so those are saved as f32. */
static const char *const codes[TBI_DTYPE_COUNT] = {
    [TB_BOOL] = "b1", [TB_U8] = "u1",  [TB_I8] = "i1",  [TB_U16] = "u2", [TB_I16] = "i2",
    [TB_U32] = "u4",  [TB_I32] = "i4", [TB_U64] = "u8", [TB_I64] = "i8", [TB_F16] = "f2",
    [TB_F32] = "f4",  [TB_F64] = "f8", [TB_C64] = "c8",
};

typedef struct header {
    const char *at, *end; /* the text that is still to be read */
    tb_dtype dtype;
    bool swapped, fortran;
    int rank;
    int64_t dims[TB_MAX_RANK];
} header;

static void skip_space(header *h) {
    while (h->at < h->end && isspace((unsigned char)*h->at))
        h->at++;
}

static bool take(header *h, const char *word) {
    skip_space(h);
    size_t length = strlen(word);
    bool found = (size_t)(h->end - h->at) >= length && memcmp(h->at, word, length) == 0;
    h->at += found ? length : 0;
    return found;
}

/* Cuts a long string short, which then matches nothing. */
static bool take_string(header *h, char text[32]) {
    if (!take(h, "'") && !take(h, "\""))
        return false;
    const char *close = memchr(h->at, h->at[-1], (size_t)(h->end - h->at));
    if (!close)
        return false;
    int length = 0;
    for (; h->at < close; h->at++)
        if (length < 31)
            text[length++] = isprint((unsigned char)*h->at) ? *h->at : '?';
    text[length] = 0;
    h->at++;
    return true;
}

static tb_status damaged(const char *part) {
    return tbi_fail(TB_ERROR_FORMAT, "the .npy header is damaged: cannot read its %s", part);
}

static tb_status read_dtype(header *h) {
    char text[32];
    if (take(h, "["))
        return tbi_fail(TB_ERROR_UNSUPPORTED, "it holds records with fields, not plain numbers");
    if (!take_string(h, text))
        return damaged("dtype");
    h->swapped = text[0] == '>';
    const char *code = text + (text[0] && strchr("<>|=", text[0]));
    for (h->dtype = TB_BOOL; (int)h->dtype < TBI_DTYPE_COUNT; h->dtype++)
        if (codes[h->dtype] && strcmp(code, codes[h->dtype]) == 0)
            return TB_OK;
    const char *what = *code == 'O'                   ? "pickled Python objects"
                       : *code == 'U' || *code == 'S' ? "text"
                                                      : "elements of a type that tombac lacks";
    return tbi_fail(TB_ERROR_UNSUPPORTED, "it holds %s (dtype '%s')", what, text);
}

static tb_status read_shape(header *h) {
    if (!take(h, "("))
        return damaged("shape");
    for (h->rank = 0; !take(h, ")"); take(h, ",")) {
        if (h->at == h->end || !isdigit((unsigned char)*h->at))
            return damaged("shape");
        if (h->rank == TB_MAX_RANK)
            return tbi_fail(TB_ERROR_UNSUPPORTED, "it has more than %d axes", TB_MAX_RANK);
        int64_t size = 0;
        for (; h->at < h->end && isdigit((unsigned char)*h->at); h->at++)
            if ((size = 10 * size + (*h->at - '0')) > TBI_MAX_COUNT)
                return damaged("shape");
        h->dims[h->rank++] = size;
        take(h, "L"); /* Python 2 */
    }
    return tbi_shape_check(h->rank, h->dims) == TB_OK ? TB_OK : TB_ERROR_FORMAT;
}

static tb_status read_dict(header *h) {
    bool has_order = false;
    h->rank = -1;
    if (!take(h, "{"))
        return damaged("fields");
    for (char key[32]; !take(h, "}"); take(h, ",")) {
        if (!take_string(h, key) || !take(h, ":"))
            return damaged("fields");
        if (strcmp(key, "descr") == 0) {
            TBI_TRY(read_dtype(h));
        } else if (strcmp(key, "shape") == 0) {
            TBI_TRY(read_shape(h));
        } else {
            h->fortran = take(h, "True");
            has_order = h->fortran || take(h, "False");
            if (!has_order || strcmp(key, "fortran_order") != 0)
                return damaged("fields");
        }
    }
    return !h->dtype     ? damaged("dtype")
           : h->rank < 0 ? damaged("shape")
           : !has_order  ? damaged("order")
                         : TB_OK;
}

static bool is_npy(tbi_file start) {
    return start.size >= sizeof magic && memcmp(start.data, magic, sizeof magic) == 0;
}

static tb_status check_start(tbi_file start, size_t size) {
    if (is_npy(start))
        return TB_OK;
    if (tbi_onnx_may_be_tensor(start))
        return tbi_onnx_check_size(size);
    if (size >= 4 && memcmp(start.data, "PK\3\4", 4) == 0)
        return tbi_fail(TB_ERROR_FORMAT, "it is a zip archive such as .npz, not a .npy file: "
                                         "write one array with numpy.save");
    const char *kind = size ? tbi_file_kind(start.data, start.size) : "empty";
    return kind ? tbi_fail(TB_ERROR_FORMAT, "it is %s, not a .npy file", kind)
                : tbi_fail(TB_ERROR_FORMAT, "it is not a .npy file");
}

static tb_status read_header(const unsigned char *data, size_t size, header *h) {
    /* Version 1 gives the header's length in two bytes, and the later ones in four. */
    uint32_t length = 0;
    size_t start = size > 6 && data[6] == 1 ? 10 : 12;
    if (size >= start) {
        if (data[6] < 1 || data[6] > 3)
            return tbi_fail(TB_ERROR_UNSUPPORTED, "it has the unknown .npy version %d.%d", data[6],
                            data[7]);
        memcpy(&length, data + 8, start - 8);
    }
    if (size < start + length)
        return tbi_fail(TB_ERROR_FORMAT, "it is cut off within its header");
    *h = (header){.at = (const char *)data + start, .end = (const char *)data + start + length};
    return read_dict(h);
}

static void swap_bytes(unsigned char *data, size_t bytes, size_t unit) {
    for (unsigned char *word = data; word < data + bytes; word += unit)
        for (size_t i = 0; i < unit / 2; i++) {
            unsigned char byte = word[i];
            word[i] = word[unit - 1 - i];
            word[unit - 1 - i] = byte;
        }
}

static tb_status parse_npy(const void *data, size_t size, tb_tensor **tensor) {
    header h;
    TBI_TRY(read_header(data, size, &h));
    tbi_shape shape = tbi_shape_of(h.rank, h.dims);
    size_t unit = tb_dtype_size(h.dtype), bytes = (size_t)tbi_shape_count(&shape) * unit;
    size_t present = size - (size_t)(h.end - (const char *)data);
    if (present < bytes)
        return tbi_fail(TB_ERROR_FORMAT, "it is cut off: %s %s needs %zu bytes, and %zu are there",
                        tb_dtype_name(h.dtype), TBI_SHAPE_TEXT(h), bytes, present);
    if (present > bytes)
        return tbi_fail(TB_ERROR_FORMAT,
                        "%zu bytes follow its array of %s %s: it holds several, or is damaged",
                        present - bytes, tb_dtype_name(h.dtype), TBI_SHAPE_TEXT(h));
    TBI_TRY(tb_tensor_create(NULL, h.dtype, h.rank, h.dims, NULL, tensor));

    tbi_view view = tbi_view_dense(&shape);
    for (int i = 0; h.fortran && i < h.rank; i++)
        view.strides[i] = tbi_shape_span(&shape, 0, i);
    unsigned char *values = tb_tensor_host_data(*tensor);
    tbi_gather_elements(values, h.end, &view, unit);
    if (h.swapped)
        swap_bytes(values, bytes, h.dtype == TB_C64 ? unit / 2 : unit);
    for (size_t i = 0; h.dtype == TB_BOOL && i < bytes; i++)
        values[i] = values[i] != 0;
    return TB_OK;
}

tb_status tb_tensor_load_memory(const void *bytes, size_t size, tb_tensor **tensor) {
    if ((!bytes && size) || !tensor)
        return tbi_fail(TB_ERROR_ARGUMENT, "tb_tensor_load_memory: an argument is NULL");
    *tensor = NULL;
    const tbi_file file = {bytes, size};
    TBI_TRY(check_start(file, size));
    return is_npy(file) ? parse_npy(bytes, size, tensor) : tbi_onnx_parse_tensor(file, tensor);
}

tb_status tb_tensor_load(const char *path, tb_tensor **tensor) {
    if (!path || !tensor)
        return tbi_fail(TB_ERROR_ARGUMENT, "tb_tensor_load: an argument is NULL");
    *tensor = NULL;
    tbi_file file;
    TBI_TRY(tbi_context(tbi_file_snapshot(path, check_start, 1, &file), "%s", path));
    tb_status status = tb_tensor_load_memory(file.data, file.size, tensor);
    tbi_file_unmap(&file);
    return tbi_context(status, "%s", path);
}

static void write_header(tbi_output *output, tb_dtype dtype, const tbi_shape *shape) {
    enum { PREFIX = 10, ALIGNMENT = 64 };
    char text[320];
    int length = sprintf(text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                         tb_dtype_size(dtype) == 1 ? '|' : '<', codes[dtype]);
    for (int i = 0; i < shape->rank; i++)
        length += sprintf(text + length, "%s%" PRId64, i ? ", " : "", shape->dims[i]);
    length += sprintf(text + length, "%s), }", shape->rank == 1 ? "," : "");
    length += sprintf(text + length, "%*s\n", ALIGNMENT - 1 - (PREFIX + length) % ALIGNMENT, "");
    tbi_output_write(output, magic, sizeof magic);
    tbi_output_write(output, (unsigned char[]){1, 0, length & 255, length >> 8}, 4);
    tbi_output_write(output, text, (size_t)length);
}

static tb_status write_file(const char *path, tb_dtype dtype, const tbi_shape *shape,
                            const void *values, size_t bytes) {
    tbi_output output;
    TBI_TRY(tbi_output_open(&output, path));
    write_header(&output, dtype, shape);
    tbi_output_write(&output, values, bytes);
    return tbi_output_publish(&output, true);
}

tb_status tb_tensor_save(const tb_tensor *tensor, const char *path) {
    if (!path || !tensor)
        return tbi_fail(TB_ERROR_ARGUMENT, "tb_tensor_save: an argument is NULL");
    tb_dtype dtype = !codes[tensor->dtype] ? TB_F32 : tensor->dtype;
    size_t count = (size_t)tb_tensor_count(tensor), bytes = count * tb_dtype_size(dtype);
    char *values = malloc(bytes + 1);
    if (!values)
        return tbi_out_of_memory();
    tb_status status = tb_tensor_read(tensor, values, count * tb_dtype_size(tensor->dtype), NULL);
    /* From the end, so that no element is overwritten unread. */
    for (int64_t i = (int64_t)count; status == TB_OK && dtype != tensor->dtype && i-- > 0;)
        tbi_scalar_store(
            dtype, values, i,
            tbi_scalar_cast(tbi_scalar_load(tensor->dtype, values, i), tensor->dtype, dtype));
    if (status == TB_OK)
        status = write_file(path, dtype, &tensor->view.shape, values, bytes);
    free(values);
    return status;
}

/* Reads GGUF's container, versions 2 and 3. No count, length or offset in it is trusted. */
#include "formats/gguf/file.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/dtype.h"
#include "base/ints.h"

enum {
    MOST_KEYS = 1 << 16,
    MOST_TENSORS = 1 << 16,
    MOST_VALUES = 1 << 24, /* of all metadata together */
    MOST_PARTS = 4096,
    LONGEST_NAME = 1024,
    MOST_AXES = 4,
    STRING = 8,
    ARRAY = 9
};

/* The types with no size are only named, for refusing them. */
static const gguf_block blocks[] = {
    [GGUF_F32] = {"F32", 1, 4},
    [GGUF_F16] = {"F16", 1, 2},
    [GGUF_BF16] = {"BF16", 1, 2},
    [GGUF_Q4_0] = {"Q4_0", 32, 18},
    [GGUF_Q4_1] = {"Q4_1", 32, 20},
    [GGUF_Q5_0] = {"Q5_0", 32, 22},
    [GGUF_Q5_1] = {"Q5_1", 32, 24},
    [GGUF_Q8_0] = {"Q8_0", 32, 34},
    [GGUF_Q4_K] = {"Q4_K", 256, 144},
    [GGUF_Q5_K] = {"Q5_K", 256, 176},
    [GGUF_Q6_K] = {"Q6_K", 256, 210},
    /* clang-format off */
    [9] = {"Q8_1"}, {"Q2_K"}, {"Q3_K"},
    [15] = {"Q8_K"}, {"IQ2_XXS"}, {"IQ2_XS"}, {"IQ3_XXS"}, {"IQ1_S"}, {"IQ4_NL"}, {"IQ3_S"},
    {"IQ2_S"}, {"IQ4_XS"}, {"I8"}, {"I16"}, {"I32"}, {"I64"}, {"F64"}, {"IQ1_M"},
    [34] = {"TQ1_0"}, {"TQ2_0"},
    [39] = {"MXFP4"}, {"NVFP4"}, {"Q1_0"},
    /* clang-format on */
};

typedef struct reader {
    gguf_file *file;
    tbi_file bytes;
    size_t at;
    uint64_t values;    /* of metadata, so far */
    uint64_t alignment; /* of tensors */
} reader;

#define damaged(...) tbi_fail(TB_ERROR_FORMAT, __VA_ARGS__)
#define cut_short() damaged("the file ends too early: was its download cut short?")

static tb_status take(reader *r, uint64_t count, const char **bytes) {
    if (count > r->bytes.size - r->at)
        return cut_short();
    *bytes = (const char *)r->bytes.data + r->at;
    r->at += count;
    return TB_OK;
}

/* Little-endian, as the host is. */
static tb_status read_whole(reader *r, size_t size, uint64_t *value) {
    const char *bytes;
    TBI_TRY(take(r, size, &bytes));
    *value = 0;
    memcpy(value, bytes, size);
    return TB_OK;
}

static tb_status read_string(reader *r, tb_string *string) {
    uint64_t length;
    TBI_TRY(read_whole(r, 8, &length));
    string->length = length;
    return take(r, length, &string->bytes);
}

static tb_status read_name(reader *r, const char **name) {
    tb_string s;
    TBI_TRY(read_string(r, &s));
    if (s.length > LONGEST_NAME || memchr(s.bytes, 0, s.length))
        return damaged("a name has a zero byte, or more than %d bytes", LONGEST_NAME);
    *name = tbi_arena_printf(&r->file->arena, "%.*s", (int)s.length, s.bytes);
    return tbi_memory_status(*name);
}

static tb_status read_numbers(reader *r, tb_dtype dtype, uint64_t count, tb_metadata *value) {
    double *numbers = TBI_NEW(&r->file->arena, double, count);
    TBI_TRY(tbi_memory_status((value->numbers = numbers)));
    for (uint64_t i = 0, bits; i < count; i++) {
        TBI_TRY(read_whole(r, tb_dtype_size(dtype), &bits));
        numbers[i] = tbi_scalar_cast(tbi_scalar_load(dtype, &bits, 0), dtype, TB_F64).f;
    }
    return TB_OK;
}

static tb_status read_strings(reader *r, uint64_t count, tb_metadata *value) {
    tb_string *strings = TBI_NEW(&r->file->arena, tb_string, count);
    TBI_TRY(tbi_memory_status((value->strings = strings)));
    for (uint64_t i = 0; i < count; i++)
        TBI_TRY(read_string(r, &strings[i]));
    return TB_OK;
}

static tb_status read_value(reader *r, tb_metadata *value) {
    static const tb_dtype dtypes[] = {TB_U8,  TB_I8,   TB_U16,        TB_I16, TB_U32, TB_I32,
                                      TB_F32, TB_BOOL, [10] = TB_U64, TB_I64, TB_F64};
    uint64_t type, count = 1;
    TBI_TRY(read_whole(r, 4, &type));
    if (type == ARRAY) {
        TBI_TRY(read_whole(r, 4, &type));
        TBI_TRY(read_whole(r, 8, &count));
    }
    if (type == ARRAY || type >= TBI_COUNT(dtypes))
        return damaged("it has a value of type %" PRIu64 ", which is no number or text", type);
    if (count > (r->bytes.size - r->at) / (type == STRING ? 8 : tb_dtype_size(dtypes[type])))
        return cut_short();
    if ((r->values += count) > MOST_VALUES)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "the metadata has more than %d values", MOST_VALUES);
    value->count = (int64_t)count;
    return type == STRING ? read_strings(r, count, value)
                          : read_numbers(r, dtypes[type], count, value);
}

/* Only the first part's metadata is kept. */
static tb_status read_entry(reader *r, bool keeps) {
    gguf_file *file = r->file;
    const char *key;
    tb_metadata value = {0};
    TBI_TRY(read_name(r, &key));
    TBI_TRY(tbi_context(read_value(r, &value), "%s", key));
    if (strcmp(key, "general.alignment") == 0) {
        double given = value.numbers && value.count == 1 ? value.numbers[0] : 0;
        r->alignment = given > 0 && given <= 1 << 30 ? (uint64_t)given : 0;
        if (!r->alignment || r->alignment % 8)
            return damaged("general.alignment is not a multiple of 8");
    }
    if (!keeps)
        return TB_OK;
    if (tbi_gguf_metadata(file, key))
        return damaged("the key %s is there twice", key);
    TBI_TRY(TBI_APPEND(&file->arena, file->metadata, value));
    return tbi_memory_status(tbi_name_table_add(&file->arena, &file->keys, key));
}

/* Gives the place of the tensor's bytes, counted from the end of the header. */
static tb_status read_tensor(reader *r, gguf_tensor *t, uint64_t *offset, uint64_t *end) {
    uint64_t rank, type, count = 1;
    TBI_TRY(read_whole(r, 4, &rank));
    if (rank < 1 || rank > MOST_AXES)
        return damaged("it has %" PRIu64 " axes", rank);
    t->shape.rank = (int64_t)rank;
    for (uint64_t axis = rank, size; axis-- > 0; count *= size) {
        TBI_TRY(read_whole(r, 8, &size));
        if (size < 1 || size > ((uint64_t)1 << 48) / count)
            return damaged("it has an axis of size %" PRIu64, size);
        t->shape.dims[axis] = (int64_t)size;
    }
    TBI_TRY(read_whole(r, 4, &type));
    if (type >= TBI_COUNT(blocks) || !blocks[type].name)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "its type, number %" PRIu64 ", is not known", type);
    t->type = (gguf_type)type;
    t->block = blocks[type];
    if (!t->block.bytes)
        return tbi_fail(TB_ERROR_UNSUPPORTED,
                        "its type is %s, and tombac runs F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, "
                        "Q5_1, Q4_K, Q5_K and Q6_K",
                        t->block.name);
    if (t->shape.dims[rank - 1] % t->block.elements)
        return damaged("its rows are not whole blocks of %s", t->block.name);
    TBI_TRY(read_whole(r, 8, offset));
    if (*offset % r->alignment)
        return damaged("its offset is not aligned");
    if (*offset > r->bytes.size)
        return cut_short();
    *end = *offset + count / (uint64_t)t->block.elements * (uint64_t)t->block.bytes;
    return TB_OK;
}

static tb_status read_tensors(reader *r, int count) {
    gguf_file *file = r->file;
    uint64_t *offsets = TBI_NEW(&file->arena, uint64_t, count), last = 0, bytes = 0;
    TBI_TRY(tbi_memory_status(offsets));
    for (int i = 0; i < count; i++) {
        gguf_tensor t = {0};
        uint64_t end = 0;
        TBI_TRY(read_name(r, &t.name));
        TBI_TRY(tbi_context(read_tensor(r, &t, &offsets[i], &end), "tensor %s", t.name));
        if (tbi_gguf_tensor(file, t.name))
            return damaged("the tensor %s is there twice", t.name);
        TBI_TRY(TBI_APPEND(&file->arena, file->tensors, t));
        TBI_TRY(tbi_memory_status(tbi_name_table_add(&file->arena, &file->tensor_names, t.name)));
        if (end > r->bytes.size)
            return cut_short();
        last = end > last ? end : last;
        bytes += end - offsets[i];
    }
    uint64_t start = (uint64_t)tbi_round_up((int64_t)r->at, (int64_t)r->alignment);
    if (count && start + last > r->bytes.size)
        return cut_short();
    /* Else a small file could ask for any amount of packed weights. */
    if (bytes > last)
        return damaged("its tensors overlap");
    for (int i = 0; i < count; i++)
        file->tensors.items[file->tensors.count - count + i].data =
            (const char *)r->bytes.data + start + offsets[i];
    return TB_OK;
}

/* Reads up to the list of tensors, and gives their number. */
static tb_status read_header(reader *r, bool is_first, int *tensor_count) {
    const char *mark;
    uint64_t version, tensors, keys;
    TBI_TRY(take(r, 4, &mark));
    if (memcmp(mark, "GGUF", 4) != 0)
        return damaged("this is not a GGUF file");
    TBI_TRY(read_whole(r, 4, &version));
    if (version && version % (1 << 24) == 0)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "this GGUF file is for big-endian machines");
    if (version < 2 || version > 3)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "its GGUF version is %" PRIu64 ", not 2 or 3",
                        version);
    TBI_TRY(read_whole(r, 8, &tensors));
    TBI_TRY(read_whole(r, 8, &keys));
    if (keys > MOST_KEYS || tensors > (uint64_t)(MOST_TENSORS - r->file->tensors.count))
        return tbi_fail(TB_ERROR_UNSUPPORTED, "it has more than %d keys or tensors", MOST_KEYS);
    for (uint64_t i = 0; i < keys; i++)
        TBI_TRY(read_entry(r, is_first));
    *tensor_count = (int)tensors;
    return TB_OK;
}

static tb_status add_part(reader *r, const char *path, int threads) {
    tbi_file *part = TBI_PUSH(&r->file->arena, r->file->parts);
    TBI_TRY(tbi_memory_status(part));
    TBI_TRY(tbi_file_snapshot(path, NULL, threads, part));
    *r = (reader){r->file, *part, .values = r->values, .alignment = 32};
    int count = 0;
    TBI_TRY(read_header(r, false, &count));
    return read_tensors(r, count);
}

static double number_or(const gguf_file *file, const char *key, double otherwise) {
    const tb_metadata *value = tbi_gguf_metadata(file, key);
    return value && value->numbers && value->count == 1 ? value->numbers[0] : otherwise;
}

/* Their names follow from that of the first, as in model-00001-of-00003.gguf. */
static tb_status add_other_parts(reader *r, const char *path, int threads) {
    const double count = number_or(r->file, "split.count", 1);
    if (count <= 1)
        return TB_OK;
    if (!(count <= MOST_PARTS))
        return damaged("split.count is %g", count);
    char ending[32];
    size_t length = (size_t)snprintf(ending, sizeof ending, "-00001-of-%05d.gguf", (int)count);
    size_t stem = path && strlen(path) >= length ? strlen(path) - length : 0;
    if (!path || strcmp(path + stem, ending) != 0)
        return tbi_fail(TB_ERROR_FILE,
                        "this is the first of %d parts. To find the others, it must be a file "
                        "whose name ends in %s",
                        (int)count, ending);
    for (int i = 2; i <= count; i++) {
        const char *name = tbi_arena_printf(&r->file->arena, "%.*s-%05d-of-%05d.gguf", (int)stem,
                                            path, i, (int)count);
        TBI_TRY(tbi_memory_status(name));
        TBI_TRY(tbi_context(add_part(r, name, threads), "%s", name));
    }
    return TB_OK;
}

tb_status tbi_gguf_open(gguf_file *file, tbi_file first, const char *path, int threads,
                        gguf_check check) {
    reader r = {file, first, .alignment = 32};
    int count = 0;
    TBI_TRY(read_header(&r, true, &count));
    const double place = number_or(file, "split.no", 0);
    if (place != 0)
        return tbi_fail(TB_ERROR_ARGUMENT, "this is part %g of a model: open the first", place + 1);
    TBI_TRY(check(file));
    TBI_TRY(read_tensors(&r, count));
    return add_other_parts(&r, path, threads);
}

void tbi_gguf_close(gguf_file *file) {
    for (int i = 0; i < file->parts.count; i++)
        tbi_file_unmap(&file->parts.items[i]);
    tbi_arena_free(&file->arena);
}

const tb_metadata *tbi_gguf_metadata(const gguf_file *file, const char *key) {
    int index = tbi_name_table_find(&file->keys, key);
    return index < 0 ? NULL : &file->metadata.items[index];
}

const gguf_tensor *tbi_gguf_tensor(const gguf_file *file, const char *name) {
    int index = tbi_name_table_find(&file->tensor_names, name);
    return index < 0 ? NULL : &file->tensors.items[index];
}

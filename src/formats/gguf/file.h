/* A GGUF file's contents: metadata under keys, and named tensors. A model may be split over several
 * files, of which the first has the metadata. */
#ifndef TOMBAC_FORMATS_GGUF_FILE_H
#define TOMBAC_FORMATS_GGUF_FILE_H

#include "base/name_table.h"
#include "base/view.h"
#include "formats/file.h"
#include "tombac/model.h"

/* The numbers that files give the types which tombac runs. */
typedef enum gguf_type {
    GGUF_F32 = 0,
    GGUF_F16 = 1,
    GGUF_Q4_0 = 2,
    GGUF_Q4_1 = 3,
    GGUF_Q5_0 = 6,
    GGUF_Q5_1 = 7,
    GGUF_Q8_0 = 8,
    GGUF_Q4_K = 12,
    GGUF_Q5_K = 13,
    GGUF_Q6_K = 14,
    GGUF_BF16 = 30
} gguf_type;

/* A row of a tensor is a whole number of blocks. */
typedef struct gguf_block {
    const char *name; /* of the type */
    int elements, bytes;
} gguf_block;

typedef struct gguf_tensor {
    const char *name;
    tbi_shape shape; /* with the fastest axis last, which the file lists first */
    gguf_type type;
    gguf_block block;
    const void *data; /* in one of the files, whole and aligned to 8 bytes */
} gguf_tensor;

typedef struct gguf_file {
    tbi_arena arena;
    TBI_LIST(tbi_file) parts; /* those after the first */
    TBI_LIST(tb_metadata) metadata;
    TBI_LIST(gguf_tensor) tensors;
    tbi_name_table keys, tensor_names;
} gguf_file;

/* Refuses a model by its metadata, before its tensors are looked at or further parts are copied. */
typedef tb_status (*gguf_check)(const gguf_file *file);

/* Fills a zeroed `file`, which then borrows `first`. Other parts are found beside `path`, which is
 * NULL for a model in memory. Close the file also when this fails. */
tb_status tbi_gguf_open(gguf_file *file, tbi_file first, const char *path, int threads,
                        gguf_check check);
void tbi_gguf_close(gguf_file *file);

/* Both give NULL if there is none. */
const tb_metadata *tbi_gguf_metadata(const gguf_file *file, const char *key);
const gguf_tensor *tbi_gguf_tensor(const gguf_file *file, const char *name);

static inline bool tbi_gguf_is_text(const tb_metadata *value, const char *text) {
    return value && value->strings && value->count == 1 && value->strings->length == strlen(text) &&
           memcmp(value->strings->bytes, text, strlen(text)) == 0;
}

#endif

/* GGUF, llama.cpp's format for language models. */
#ifndef TOMBAC_FORMATS_GGUF_GGUF_H
#define TOMBAC_FORMATS_GGUF_GGUF_H

#include "formats/file.h"
#include "runtime/model/source.h"

bool tbi_is_gguf_file(const tbi_file *file);
/* Takes `file` over, also when it fails. `path` is NULL for a model in memory. */
tb_status tbi_gguf_source(const char *path, tbi_file file, int threads, tbi_model_source *source);

#endif

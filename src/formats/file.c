#include "formats/file.h"

#include <errno.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>

tb_status tbi_file_error(int error) {
    return tbi_fail(error == ENOMEM ? TB_ERROR_MEMORY : TB_ERROR_FILE, "%s", strerror(error));
}

tb_status tbi_file_copy(const void *bytes, size_t size, tbi_file *file) {
    *file = (tbi_file){0};
    if (size == 0)
        return TB_OK;
    /* Shared, because tbi_file_evict would turn private pages into zeros. */
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return tbi_file_error(errno);
    *file = (tbi_file){memcpy(data, bytes, size), size};
    return TB_OK;
}

void tbi_file_unmap(tbi_file *file) {
    if (file->data)
        munmap((void *)file->data, file->size);
    *file = (tbi_file){0};
}

void tbi_file_evict(const tbi_file *file) {
    if (file->data)
        madvise((void *)file->data, file->size, MADV_DONTNEED);
}

static bool has_at(const char *data, size_t size, size_t offset, const char *mark) {
    size_t length = strlen(mark);
    return size >= offset + length && strncasecmp(data + offset, mark, length) == 0;
}

const char *tbi_file_kind(const void *data, size_t size) {
    static const char web_page[] = "an HTML page (download the file itself, not the page about it)";
    static const struct {
        size_t offset;
        const char *mark, *kind;
    } binary[] = {
        {0, "PK\3\4", "a zip archive, perhaps a PyTorch checkpoint (export it to ONNX)"},
        {0, "\x1f\x8b", "a gzip archive (unpack it first)"},
        {0, "\x93NUMPY", "a NumPy array"},
        {0, "\x89PNG", "a PNG picture"},
        {0, "\xff\xd8\xff", "a JPEG picture"},
        {0, "\x89HDF", "an HDF5 file, perhaps of Keras (export it to ONNX)"},
        {0, "\x80\x02", "a Python pickle, perhaps a PyTorch checkpoint (export it to ONNX)"},
        {0, "GGUF", "a GGUF model"},
        {4, "ORTM", "an ONNX Runtime .ort file (use the .onnx file that it was made from)"},
        {4, "TFL3", "a TensorFlow Lite file"},
        {8, "{\"", "a safetensors file, which holds weights but no graph"},
    };
    static const struct {
        const char *mark, *kind;
    } text[] = {
        {"version https://git-lfs", "a Git LFS pointer (run \"git lfs pull\" to get the file)"},
        {"<!doctype html", web_page},
        {"<html", web_page},
        {"<head", web_page},
        {"<!--", web_page},
        {"<?xml", "an XML document"},
        {"{", "a JSON document"},
        {"ir_version", "ONNX as text (save it in the binary form)"},
    };
    if (size == 0)
        return "an empty file";
    const char *bytes = data;
    /* A mark further in follows a small number. An ONNX file has its producer's name there. */
    for (int i = 0; i < TBI_COUNT(binary); i++)
        if (has_at(bytes, size, binary[i].offset, binary[i].mark) &&
            (!binary[i].offset || !bytes[binary[i].offset - 1]))
            return binary[i].kind;
    size_t start = has_at(bytes, size, 0, "\xef\xbb\xbf") ? 3 : 0;
    while (start < size && bytes[start] && strchr(" \t\r\n", bytes[start]))
        start++;
    for (int i = 0; i < TBI_COUNT(text); i++)
        if (has_at(bytes, size, start, text[i].mark))
            return text[i].kind;
    return NULL;
}

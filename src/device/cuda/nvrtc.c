#include "device/cuda/nvrtc.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST = 12, NEWEST = 13 };

/* NVRTC opens its builtins by bare name, which finds them only if they are loaded already or lie on
 * the loader's path. */
static void load_builtins(const tbi_nvrtc *nvrtc) {
    Dl_info info;
    void *symbol;
    memcpy(&symbol, &nvrtc->nvrtcVersion, sizeof symbol);
    const char *slash = dladdr(symbol, &info) ? strrchr(info.dli_fname, '/') : NULL;
    char path[PATH_MAX];
    if (slash && snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d",
                          (int)(slash - info.dli_fname), info.dli_fname, nvrtc->major,
                          nvrtc->minor) < PATH_MAX)
        dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static tb_status open_file(const char *path, tbi_nvrtc *nvrtc) {
    static const char *const names[] = {TBI_NVRTC_CALLS(TBI_API_NAME)};
    void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        return tbi_fail(TB_ERROR_UNAVAILABLE, "%s", dlerror());
    tb_status status = tbi_library_bind(library, TBI_COUNT(names), names, nvrtc);
    if (status != TB_OK) {
        dlclose(library);
        return status;
    }
    nvrtc->nvrtcVersion(&nvrtc->major, &nvrtc->minor);
    load_builtins(nvrtc);
    return TB_OK;
}

typedef struct search {
    int major;
    tbi_nvrtc *nvrtc;
    bool found;
} search;

/* Tries the folders that match `pattern` under the first `length` bytes of `root`, which are
 * taken literally. */
static void look_under(search *s, const char *root, size_t length, const char *pattern) {
    char path[2 * PATH_MAX + 128];
    if (s->found || length > PATH_MAX)
        return;
    size_t at = 0;
    for (size_t i = 0; i < length; i++) {
        if (strchr("*?[\\", root[i]))
            path[at++] = '\\';
        path[at++] = root[i];
    }
    snprintf(path + at, sizeof path - at, "%s/libnvrtc.so.%d", pattern, s->major);
    glob_t matches;
    if (glob(path, 0, NULL, &matches) != 0)
        return;
    for (size_t i = matches.gl_pathc; i > 0 && !s->found; i--)
        s->found = open_file(matches.gl_pathv[i - 1], s->nvrtc) == TB_OK;
    globfree(&matches);
}

#define IN_PIP_PACKAGE "/nvidia/cu*/lib"
#define IN_PYTHON "/lib/python3*/*-packages" IN_PIP_PACKAGE

static void look_everywhere(search *s) {
    static const struct {
        const char *variable, *pattern;
    } places[] = {
        {"CUDA_HOME", "/lib*"},         {"CUDA_PATH", "/lib*"},
        {"CONDA_PREFIX", "/lib"},       {NULL, "/usr/local/cuda*/lib*"},
        {NULL, "/opt/cuda/lib*"},       {"VIRTUAL_ENV", IN_PYTHON},
        {"CONDA_PREFIX", IN_PYTHON},    {"HOME", "/.local" IN_PYTHON},
        {NULL, "/usr/local" IN_PYTHON},
    };
    char name[32];
    snprintf(name, sizeof name, "libnvrtc.so.%d", s->major);
    s->found = open_file(name, s->nvrtc) == TB_OK;
    for (int i = 0; i < TBI_COUNT(places); i++) {
        const char *root = places[i].variable ? getenv(places[i].variable) : "";
        if (root && (*root == '/' || !places[i].variable))
            look_under(s, root, strlen(root), places[i].pattern);
    }
    /* The Python environments whose programs are on the path. */
    for (const char *entry = getenv("PATH"); entry && *entry; entry += strspn(entry, ":")) {
        size_t length = strcspn(entry, ":");
        if (*entry == '/')
            look_under(s, entry, length, "/.." IN_PYTHON);
        entry += length;
    }
}

static tb_status find(int newest, tbi_nvrtc *nvrtc) {
    const char *named = getenv("TOMBAC_NVRTC");
    if (named && *named) {
        TBI_TRY(tbi_context(open_file(named, nvrtc), "TOMBAC_NVRTC does not name NVRTC"));
        if (nvrtc->major < OLDEST)
            return tbi_fail(TB_ERROR_UNAVAILABLE, "TOMBAC_NVRTC names NVRTC %d.%d; %d.0 is needed",
                            nvrtc->major, nvrtc->minor, OLDEST);
        return TB_OK;
    }
    for (search s = {.major = newest, .nvrtc = nvrtc}; s.major >= OLDEST; s.major--) {
        look_everywhere(&s);
        if (s.found)
            return TB_OK;
    }
    return tbi_fail(TB_ERROR_UNAVAILABLE,
                    "NVRTC, which compiles CUDA kernels, was not found: run `pip install "
                    "nvidia-cuda-nvrtc%s`, install a CUDA %d toolkit, or set TOMBAC_NVRTC to the "
                    "path of libnvrtc.so.%d",
                    newest == 12 ? "-cu12" : "", newest, newest);
}

tb_status tbi_nvrtc_load(int limit, const tbi_nvrtc **nvrtc) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static tbi_nvrtc loaded[NEWEST - OLDEST + 1];
    int newest = limit == OLDEST ? OLDEST : NEWEST;
    tbi_nvrtc *slot = &loaded[newest - OLDEST], found = {0};
    tb_status status = TB_OK;
    pthread_mutex_lock(&lock);
    if (!slot->major && (status = find(newest, &found)) == TB_OK)
        *slot = found;
    pthread_mutex_unlock(&lock);
    TBI_TRY(status);
    if (limit && slot->major > limit)
        return tbi_fail(
            TB_ERROR_UNAVAILABLE,
            "NVRTC %d.%d is too new for this GPU or its driver: set TOMBAC_NVRTC to the "
            "path of libnvrtc.so.%d",
            slot->major, slot->minor, limit);
    *nvrtc = slot;
    return TB_OK;
}

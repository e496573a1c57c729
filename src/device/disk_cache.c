/* An entry is a file named after its key: the bytes, then a checksum over the key and them. */
#include "device/disk_cache.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/output.h"

/* False if there is no cache: an empty TOMBAC_CACHE_DIR turns it off. */
static bool entry_path(tbi_hash key, char path[PATH_MAX]) {
    const char *root = getenv("TOMBAC_CACHE_DIR"), *below = "";
    if (!root) {
        root = getenv("XDG_CACHE_HOME");
        below = "/tombac";
        if (!root || root[0] != '/') {
            root = getenv("HOME");
            below = "/.cache/tombac";
        }
    }
    return root && *root &&
           snprintf(path, PATH_MAX, "%s%s/%016" PRIx64 "%016" PRIx64, root, below, key.high,
                    key.low) < PATH_MAX;
}

static void *read_entry(FILE *file, tbi_hash key, size_t *size) {
    enum { LARGEST = 1 << 30 };
    struct stat info;
    tbi_hash checksum;
    if (fstat(fileno(file), &info) != 0 || info.st_size < (off_t)sizeof checksum ||
        info.st_size > LARGEST)
        return NULL;
    *size = (size_t)info.st_size - sizeof checksum;
    void *data = malloc(*size + 1);
    if (data && fread(data, 1, *size, file) == *size &&
        fread(&checksum, sizeof checksum, 1, file) == 1 &&
        tbi_hash_equal(checksum, tbi_hash_more(key, data, *size)))
        return data;
    free(data);
    return NULL;
}

void *tbi_disk_cache_read(tbi_hash key, size_t *size) {
    char path[PATH_MAX];
    FILE *file = entry_path(key, path) ? fopen(path, "rbe") : NULL;
    if (!file)
        return NULL;
    void *data = read_entry(file, key, size);
    fclose(file);
    return data;
}

/* Private, since the entries are code that this user will run. */
static void make_parents(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        mkdir(path, 0700);
        *slash = '/';
    }
}

void tbi_disk_cache_write(tbi_hash key, const void *data, size_t size) {
    char path[PATH_MAX];
    if (!entry_path(key, path))
        return;
    make_parents(path);
    tbi_output output;
    if (tbi_output_open(&output, path) != TB_OK)
        return;
    tbi_hash checksum = tbi_hash_more(key, data, size);
    tbi_output_write(&output, data, size);
    tbi_output_write(&output, &checksum, sizeof checksum);
    tbi_output_publish(&output, false);
}

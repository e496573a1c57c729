#include "files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "terminal.h"

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        fail("out of host memory");
    return memory;
}

char *read_file(const char *path, size_t most, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (!file)
        fail("%s: %s", path, strerror(errno));
    char *data = NULL;
    size_t room = 0;
    for (*size = 0; *size == room && room < most;) {
        room = 2 * room + 65536 < most ? 2 * room + 65536 : most;
        char *larger = realloc(data, room + 1);
        if (!larger)
            fail("%s: out of host memory", path);
        data = larger;
        *size += fread(data + *size, 1, room - *size, file);
        data[*size] = 0;
    }
    if (ferror(file))
        fail("%s: %s", path, strerror(errno));
    fclose(file);
    return data;
}

void make_folder(const char *path) {
    size_t length = strlen(path);
    char *part = allocate(length + 1, 1);
    for (size_t end = 1; end <= length; end++) {
        part[end - 1] = path[end - 1];
        if ((path[end] && path[end] != '/') || mkdir(part, 0777) == 0)
            continue;
        int error = errno == EEXIST ? ENOTDIR : errno;
        struct stat info;
        if (stat(part, &info) != 0 || !S_ISDIR(info.st_mode))
            fail("cannot make the folder %s: %s", path, strerror(error));
    }
    free(part);
}

#include "base/output.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static tb_status give_up(tbi_output *output, int error) {
    tbi_output_discard(output);
    return tbi_fail(error == ENOMEM ? TB_ERROR_MEMORY : TB_ERROR_FILE, "cannot write %s: %s",
                    output->path, strerror(error));
}

/* A short name in the folder of `place`, since a rename cannot leave its file system. */
static FILE *open_draft(const char *place, char **draft) {
    static atomic_uint drafts;
    const char *slash = strrchr(place, '/');
    int folder = slash ? (int)(slash - place) + 1 : 0;
    size_t size = (size_t)folder + 48;
    char *name = malloc(size);
    if (!name) {
        errno = ENOMEM;
        return NULL;
    }
    FILE *file;
    do {
        snprintf(name, size, "%.*s.tombac-%ld-%u.tmp", folder, place, (long)getpid(),
                 atomic_fetch_add(&drafts, 1));
        file = fopen(name, "wbxe");
    } while (!file && errno == EEXIST);
    int error = errno;
    if (file)
        *draft = name;
    else
        free(name);
    errno = error;
    return file;
}

tb_status tbi_output_open(tbi_output *output, const char *path) {
    *output = (tbi_output){.path = path};
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        output->file = fopen(path, "wbe");
    else if (!exists || (output->target = realpath(path, NULL)))
        output->file = open_draft(exists ? output->target : path, &output->draft);
    if (!output->file)
        return give_up(output, errno);
    if (exists && output->draft)
        fchmod(fileno(output->file), old.st_mode & 0777);
    return TB_OK;
}

void tbi_output_write(tbi_output *output, const void *data, size_t bytes) {
    if (!output->error && bytes && fwrite(data, 1, bytes, output->file) != bytes)
        output->error = errno;
}

tb_status tbi_output_publish(tbi_output *output, bool durable) {
    if (output->error)
        return give_up(output, output->error);
    if (fflush(output->file) != 0 || (durable && output->draft && fsync(fileno(output->file)) != 0))
        return give_up(output, errno);
    FILE *file = output->file;
    output->file = NULL;
    const char *place = output->target ? output->target : output->path;
    if (fclose(file) != 0 || (output->draft && rename(output->draft, place) != 0))
        return give_up(output, errno);
    free(output->draft);
    free(output->target);
    return TB_OK;
}

void tbi_output_discard(tbi_output *output) {
    if (output->file)
        fclose(output->file);
    if (output->draft)
        unlink(output->draft);
    free(output->draft);
    free(output->target);
}

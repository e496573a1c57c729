/* A classifier's scores, as a ranking. */
#ifndef TOMBAC_CLI_CLASSES_H
#define TOMBAC_CLI_CLASSES_H

#include "job.h"

typedef struct labels {
    char *text;   /* the file, with its lines ended by zeros */
    char **names; /* NULL if there is no file */
    int64_t count;
} labels;

/* A name on each line of UTF-8 text. `path` may be NULL. */
labels read_labels(const char *path);
void free_labels(labels *l);

/* The most likely classes for each row of the job's first output. */
void print_classes(const job *j, const labels *l);

#endif

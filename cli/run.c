/* tombac run */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "classes.h"
#include "files.h"
#include "terminal.h"

enum { LONGEST_STEM = 200 };
typedef char stem[LONGEST_STEM + 16];

/* A name that every file system takes, and that stays inside the folder. */
static void make_safe(const char *name, stem safe) {
    size_t length = strnlen(name, LONGEST_STEM);
    while (length > 0 && (name[length] & 0xc0) == 0x80)
        length--;
    snprintf(safe, sizeof(stem), "%.*s", length ? (int)length : 1, length ? name : "_");
    for (char *c = safe; *c; c++)
        if ((unsigned char)*c < ' ' || strchr("/\\:*?\"<>|\x7f", *c) || (c == safe && *c == '.'))
            *c = '_';
}

static bool is_taken(stem *stems, int count, int index) {
    for (int i = 0; i < count; i++)
        if (i != index && strcasecmp(stems[i], stems[index]) == 0)
            return true;
    return false;
}

/* A name that is safe as it stands keeps its file; the others are numbered if they clash. */
static stem *choose_stems(const job *j) {
    stem *stems = allocate((size_t)j->output_count, sizeof *stems);
    for (int changed = 0; changed < 2; changed++)
        for (int i = 0; i < j->output_count; i++) {
            stem safe;
            make_safe(j->output_ports[i].name, safe);
            if ((strcmp(safe, j->output_ports[i].name) != 0) != changed)
                continue;
            memcpy(stems[i], safe, sizeof safe);
            for (int number = 2; is_taken(stems, j->output_count, i); number++)
                snprintf(stems[i], sizeof *stems, "%.*s-%d", LONGEST_STEM, safe, number);
        }
    return stems;
}

static void print_heading(const job *j, int index) {
    print_text(stdout, j->output_ports[index].name);
    fputs(": ", stdout);
    print_tensor_type(j->outputs[index]);
}

static void save_outputs(const job *j, bool quiet) {
    const char *folder = j->options->output;
    stem *stems = choose_stems(j);
    size_t size = strlen(folder) + sizeof(stem) + 8;
    char *path = allocate(size, 1);
    for (int i = 0; i < j->output_count; i++) {
        snprintf(path, size, "%s%s%s.npy", folder, folder[strlen(folder) - 1] == '/' ? "" : "/",
                 stems[i]);
        check(tb_tensor_save(j->outputs[i], path), NULL);
        if (quiet)
            continue;
        print_heading(j, i);
        fputs(" -> ", stdout);
        print_text(stdout, path);
        putchar('\n');
    }
    free(path);
    free(stems);
}

static void print_first_values(const tb_tensor *output) {
    enum { SHOWN = 8 };
    tb_dtype dtype = tb_tensor_dtype(output);
    bool exact = dtype == TB_I64 || dtype == TB_U64 || dtype == TB_C64;
    tb_tensor *copy = host_copy(output, exact ? dtype : TB_F64);
    const void *values = tb_tensor_host_data(copy);
    for (int64_t i = 0; i < tb_tensor_count(copy) && i < SHOWN; i++) {
        if (dtype == TB_I64)
            printf(" %" PRId64, ((const int64_t *)values)[i]);
        else if (dtype == TB_U64)
            printf(" %" PRIu64, ((const uint64_t *)values)[i]);
        else if (dtype == TB_C64)
            printf(" %g%+gj", ((const float *)values)[2 * i], ((const float *)values)[2 * i + 1]);
        else
            printf(" %.*g", dtype == TB_I32 || dtype == TB_U32 ? 10 : 6,
                   ((const double *)values)[i]);
    }
    puts(tb_tensor_count(copy) > SHOWN ? " ..." : "");
    tb_tensor_free(copy);
}

void run_model(const options *o) {
    labels l = read_labels(o->labels);
    job j = open_job(o, "auto");
    load_inputs(&j, false);
    if (o->output)
        make_folder(o->output);
    run_job(&j, NULL);

    bool ranks = o->labels || o->top;
    if (o->output)
        save_outputs(&j, ranks);
    if (ranks)
        print_classes(&j, &l);
    for (int i = 0; !ranks && !o->output && i < j.output_count; i++) {
        print_heading(&j, i);
        print_first_values(j.outputs[i]);
    }
    free_labels(&l);
    close_job(&j);
}

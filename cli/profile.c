/* tombac profile */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "files.h"
#include "job.h"
#include "terminal.h"

typedef struct report {
    FILE *trace;
    int count;
    double seconds, flops, bytes;
} report;

static void print_figures(double seconds, double bytes, double flops) {
    double rate = seconds > 0 ? 1 / seconds : 0;
    printf("%10.2f %8.1f %8.3f  ", 1e6 * seconds, 1e-9 * bytes * rate, 1e-12 * flops * rate);
}

/* Chrome's trace format, in which times are microseconds. */
static void add_to_trace(FILE *trace, const tb_kernel_time *k) {
    fputs(",\n{\"ph\": \"X\", \"pid\": 1, \"tid\": 1, \"name\": ", trace);
    print_json_string(trace, k->kernel);
    /* Both ends are rounded, so that neighbours never overlap. */
    long long start = (long long)(1e9 * k->start), end = (long long)(1e9 * (k->start + k->seconds));
    fprintf(trace, ", \"ts\": %.3f, \"dur\": %.3f, \"args\": {\"nodes\": ", 1e-3 * (double)start,
            1e-3 * (double)(end - start));
    print_json_string(trace, k->nodes);
    fprintf(trace, ", \"bytes\": %.0f, \"flops\": %.0f}}", k->bytes, k->flops);
}

static void add_kernel(void *user, const tb_kernel_time *k) {
    report *r = user;
    clear_progress();
    if (r->count == 0)
        printf("%4s %10s %8s %8s  %-32s %s\n", "#", "us", "GB/s", "TFLOP/s", "kernel", "nodes");
    printf("%4d ", r->count++);
    print_figures(k->seconds, k->bytes, k->flops);
    printf("%-32s ", k->kernel);
    if (k->calls > 1)
        printf("(%lld calls) ", (long long)k->calls);
    print_text(stdout, k->nodes);
    putchar('\n');
    r->seconds += k->seconds;
    r->flops += k->flops;
    r->bytes += k->bytes;
    if (r->trace)
        add_to_trace(r->trace, k);
}

static void write_trace(const char *path, const char *text, size_t size) {
    begin_writing(path);
    FILE *file = fopen(path, "w");
    if (!file || fwrite(text, 1, size, file) != size || fclose(file) != 0)
        fail("cannot write %s: %s", path, strerror(errno));
    end_writing();
}

void profile_model(const options *o) {
    if (o->trace)
        refuse_to_overwrite("--trace", o->trace, o->model);
    job j = open_job(o, "auto");
    load_inputs(&j, true);
    /* The trace is held in memory, so that a failed profile leaves an older file as it was. */
    report r = {0};
    char *trace = NULL;
    size_t size = 0;
    if (o->trace) {
        if (!(r.trace = open_memstream(&trace, &size)))
            fail("out of host memory");
        fprintf(r.trace,
                "{\"displayTimeUnit\": \"ns\", \"traceEvents\": [\n{\"ph\": \"M\", \"pid\": 1, "
                "\"tid\": 1, \"name\": \"thread_name\", \"args\": {\"name\": \"%s\"}}",
                j.info.id);
    }
    check(
        tb_model_profile(j.model, j.input_count, j.inputs, o->runs ? o->runs : 20, add_kernel, &r),
        o->model);
    printf("%4s ", "all");
    print_figures(r.seconds, r.bytes, r.flops);
    printf("%d kernel%s on %s (%s)\n", r.count, r.count == 1 ? "" : "s", j.info.id, j.info.name);
    if (r.trace) {
        if (fputs("\n]}\n", r.trace) < 0 || ferror(r.trace) || fclose(r.trace) != 0)
            fail("out of host memory");
        write_trace(o->trace, trace, size);
    }
    free(trace);
    close_job(&j);
}

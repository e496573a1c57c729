/* The tombac program, which uses the library's public API alone. */
#include <errno.h>
#include <string.h>

#include "job.h"
#include "terminal.h"

int main(int argc, char **argv) {
    options o = parse_options(argc, argv);
    switch (o.command) {
    case DEVICES: o.check ? check_devices(&o) : list_devices(); break;
    case RUN: run_model(&o); break;
    case BENCH: bench_model(&o); break;
    case INSPECT: inspect_model(&o); break;
    case PROFILE: profile_model(&o); break;
    case COMPILE: compile_model(&o); break;
    case GENERATE: generate_text(&o); break;
    case CHAT: chat(&o); break;
    }
    free_options(&o);
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("cannot write the output: %s", strerror(errno));
    return 0;
}

/* The command line. */
#ifndef TOMBAC_CLI_OPTIONS_H
#define TOMBAC_CLI_OPTIONS_H

#include "tombac/tombac.h"

typedef enum command { DEVICES, RUN, BENCH, INSPECT, PROFILE, COMPILE, GENERATE, CHAT } command;

/* Zero means the default. */
typedef struct picture_options {
    int resize, crop_height, crop_width;
    int mean_count, std_count;
    float mean[3], std[3];
    bool bgr;
} picture_options;

typedef struct text_options {
    const char *prompt, *prompt_file, *system;
    bool reads_controls;
    int context;
    tb_sampling sampling; /* but for the seed and the stop tokens */
} text_options;

/* The words of an option that may be repeated. */
typedef struct word_list {
    const char **words;
    int count;
} word_list;

typedef struct options {
    command command;
    const char *model, *device, *precision, *output, *labels, *trace;
    tb_options compile; /* but for the device and the seed */
    uint64_t seed;
    bool has_seed;
    word_list inputs, shapes, ranges;
    picture_options picture;
    text_options text;
    int top, runs;
    bool json, graph, plan, source, check;
} options;

/* Ends the program on a mistake, and after --help or --version. */
options parse_options(int argc, char **argv);
void free_options(options *o);

#endif

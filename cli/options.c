#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "files.h"
#include "terminal.h"

static const char usage[] =
    "Usage: tombac COMMAND [MODEL] [OPTION]...\n"
    "\n"
    "  devices          list the devices, and say why any cannot be used\n"
    "  run MODEL        run a model once\n"
    "  bench MODEL      time its compile and its runs\n"
    "  profile MODEL    time each of its kernels\n"
    "  inspect MODEL    show its inputs and outputs, its plan or its generated source\n"
    "  compile MODEL    save it, with its kernels, as a .tombac file\n"
    "  generate MODEL   continue a text with a language model in a GGUF file\n"
    "  chat MODEL       talk with such a model, a line at a time\n"
    "\n"
    "For every model:\n"
    "  -d, --device D          auto (default), cpu, cuda[:N], metal[:N] or opencl[:N]; inspect "
    "and\n"
    "                          compile also take an architecture with no GPU, as in cuda:sm_90a\n"
    "      --precision P       fp32, tf32, fp16 or bf16 (default: the model's own types)\n"
    "      --threads N         CPU threads (default: all)\n"
    "      --shape [NAME=]AxB  the shape of an input with open dimensions, such as 1x3x224x224\n"
    "      --tune              time the best candidates for each kernel, and remember the winners\n"
    "      --no-fusion         give each operation a kernel of its own\n"
    "      --trust-saved-code  run the compiled kernels in a .tombac file, if you trust its maker\n"
    "      --timeout SECONDS   give up on loading the model, or on one run, after this long\n"
    "\n"
    "For run, bench and profile (the last two fill other inputs with random values):\n"
    "      --seed N            repeat the model's own random numbers (default: new ones)\n"
    "  -i, --input [NAME=]FILE a .npy, .npz or ONNX .pb file, or a JPEG, PNG or BMP picture\n"
    "      --crop N|HxW        the part of a picture's centre to keep (default: the input's size)\n"
    "      --resize N          its shorter side before that (default: the crop times 256/224)\n"
    "      --mean R,G,B        subtracted from its values in 0..1 (default: 0.485,0.456,0.406)\n"
    "      --std R,G,B         which are then divided by this (default: 0.229,0.224,0.225)\n"
    "      --bgr               put its blue channel first\n"
    "\n"
    "For generate and chat:\n"
    "      --tokens N          the most new tokens (default: until the model stops)\n"
    "      --temperature T     0 always takes the likeliest token (default: 0.8)\n"
    "      --top-k K           draw from only the K likeliest, or with 0 from all (default: 40)\n"
    "      --top-p P           and from the fewest whose chances add up to P (default: 0.95)\n"
    "      --seed N            repeat the draws (default: new ones)\n"
    "      --context N         the most tokens in all (default: 4096)\n"
    "\n"
    "devices:  --check             test the kernels of each GPU, or of the one device after -d\n"
    "run:      -o, --output DIR    write each output as DIR/NAME.npy\n"
    "          --top K             print the K most likely classes (default with --labels: 5)\n"
    "          --labels FILE       their names, one on each line or as JSON\n"
    "bench:    --runs N            how many runs to time (default: about a second's worth)\n"
    "          --json              print the figures as JSON\n"
    "profile:  --runs N            how many times to time each kernel (default: 20)\n"
    "          --trace FILE        write a trace that Perfetto opens\n"
    "inspect:  --graph, --plan, --source\n"
    "compile:  -o, --output FILE   the file to write; repeat --shape to save several plans\n"
    "          --range DIM=A..B[:STEP]  save kernels for all these sizes of an open dimension;\n"
    "                              it may also follow from others, as in total=past+length\n"
    "generate: --prompt TEXT, or --prompt-file FILE\n"
    "          --control-tokens    read markup such as <|im_end|> in it as control tokens\n"
    "chat:     --system TEXT       the system's message\n"
    "\n"
    "The exit status is 1 after an error, and 2 after a mistake in the command line.\n";

static const char *const commands[] = {"devices", "run",     "bench",    "inspect",
                                       "profile", "compile", "generate", "chat"};
enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

enum {
    PRECISION = 256,
    THREADS,
    SHAPE,
    RANGE,
    TUNE,
    NO_FUSION,
    TRUST_SAVED_CODE,
    TIMEOUT,
    SEED,
    CROP,
    RESIZE,
    MEAN,
    STD,
    BGR,
    TOP,
    LABELS,
    RUNS,
    JSON,
    TRACE,
    GRAPH,
    PLAN,
    SOURCE,
    CHECK,
    PROMPT,
    PROMPT_FILE,
    CONTROL_TOKENS,
    SYSTEM,
    TOKENS,
    TEMPERATURE,
    TOP_K,
    TOP_P,
    CONTEXT,
    VERSION
};

enum {
    RUNNERS = 1 << RUN | 1 << BENCH | 1 << PROFILE,
    SPEAKERS = 1 << GENERATE | 1 << CHAT,
    MODELS = ~(1 << DEVICES)
};

static const struct {
    const char *name;
    int key;
    bool takes_value;
    int commands; /* a bit for each that it belongs to */
} table[] = {
    {"help", 'h', false, ~0},
    {"version", VERSION, false, ~0},
    {"device", 'd', true, ~0},
    {"precision", PRECISION, true, MODELS},
    {"threads", THREADS, true, MODELS},
    {"shape", SHAPE, true, MODELS & ~SPEAKERS},
    {"tune", TUNE, false, MODELS},
    {"no-fusion", NO_FUSION, false, MODELS},
    {"trust-saved-code", TRUST_SAVED_CODE, false, MODELS},
    {"timeout", TIMEOUT, true, MODELS},
    {"seed", SEED, true, RUNNERS | SPEAKERS},
    {"input", 'i', true, RUNNERS},
    {"crop", CROP, true, RUNNERS},
    {"resize", RESIZE, true, RUNNERS},
    {"mean", MEAN, true, RUNNERS},
    {"std", STD, true, RUNNERS},
    {"bgr", BGR, false, RUNNERS},
    {"output", 'o', true, 1 << RUN | 1 << COMPILE},
    {"range", RANGE, true, 1 << COMPILE},
    {"top", TOP, true, 1 << RUN},
    {"labels", LABELS, true, 1 << RUN},
    {"runs", RUNS, true, 1 << BENCH | 1 << PROFILE},
    {"json", JSON, false, 1 << BENCH},
    {"trace", TRACE, true, 1 << PROFILE},
    {"graph", GRAPH, false, 1 << INSPECT},
    {"plan", PLAN, false, 1 << INSPECT},
    {"source", SOURCE, false, 1 << INSPECT},
    {"check", CHECK, false, 1 << DEVICES},
    {"prompt", PROMPT, true, 1 << GENERATE},
    {"prompt-file", PROMPT_FILE, true, 1 << GENERATE},
    {"control-tokens", CONTROL_TOKENS, false, 1 << GENERATE},
    {"system", SYSTEM, true, 1 << CHAT},
    {"tokens", TOKENS, true, SPEAKERS},
    {"temperature", TEMPERATURE, true, SPEAKERS},
    {"top-k", TOP_K, true, SPEAKERS},
    {"top-p", TOP_P, true, SPEAKERS},
    {"context", CONTEXT, true, SPEAKERS},
};
enum { OPTION_COUNT = sizeof table / sizeof *table, LARGEST_SIDE = 32768 };

static int parse_count(const char *name, const char *text, int most) {
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || value < 1 || value > most)
        fail_usage("--%s needs a whole number from 1 to %d, not '%s'", name, most, text);
    return (int)value;
}

static double parse_seconds(const char *name, const char *text) {
    char *end;
    double value = strtod(text, &end);
    if (*end || !(value > 0))
        fail_usage("--%s needs a number of seconds above 0, not '%s'", name, text);
    return value;
}

static double parse_number(const char *name, const char *text, double least, double most) {
    char *end;
    double value = strtod(text, &end);
    if (*end || !(value >= least && value <= most))
        fail_usage("--%s needs a number from %g to %g, not '%s'", name, least, most, text);
    return value;
}

static uint64_t parse_seed(const char *text) {
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno)
        fail_usage("--seed needs a whole number from 0 to 2^64 - 1, not '%s'", text);
    return value;
}

static void parse_crop(const char *text, picture_options *p) {
    char height[32];
    size_t length = strcspn(text, "x");
    snprintf(height, sizeof height, "%.*s", (int)length, text);
    p->crop_height = parse_count("crop", height, LARGEST_SIDE);
    p->crop_width = parse_count("crop", text[length] ? text + length + 1 : text, LARGEST_SIDE);
}

static int parse_channels(const char *name, const char *text, float values[3]) {
    int count = 0;
    for (const char *at = text; count < 3;) {
        char *end;
        float value = values[count++] = strtof(at, &end);
        if (end == at || !isfinite(value))
            break;
        if (!*end && count != 2)
            return count;
        if (*end != ',')
            break;
        at = end + 1;
    }
    fail_usage("--%s needs one number, or three with commas between them, not '%s'", name, text);
}

static tb_precision parse_precision(const char *text) {
    static const char *const names[] = {[TB_PRECISION_FP32] = "fp32",
                                        [TB_PRECISION_TF32] = "tf32",
                                        [TB_PRECISION_FP16] = "fp16",
                                        [TB_PRECISION_BF16] = "bf16"};
    for (tb_precision p = TB_PRECISION_FP32; p <= TB_PRECISION_BF16; p++)
        if (strcmp(text, names[p]) == 0)
            return p;
    fail_usage("--precision is fp32, tf32, fp16 or bf16, not '%s'", text);
}

static _Noreturn void finish_with(const char *first, const char *second, const char *third) {
    printf("%s%s%s", first, second, third);
    exit(fflush(stdout) == 0 ? 0 : 1);
}

static void apply(options *o, int key, const char *name, const char *value) {
    picture_options *p = &o->picture;
    tb_sampling *s = &o->text.sampling;
    switch (key) {
    case 'h': finish_with(usage, "", "");
    case VERSION: finish_with("tombac ", tb_version(), "\n");
    case 'd': o->device = value; break;
    case 'i': o->inputs.words[o->inputs.count++] = value; break;
    case 'o': o->output = value; break;
    case PRECISION: o->compile.precision = parse_precision(o->precision = value); break;
    case THREADS: o->compile.threads = parse_count(name, value, 1024); break;
    case SHAPE: o->shapes.words[o->shapes.count++] = value; break;
    case RANGE: o->ranges.words[o->ranges.count++] = value; break;
    case TUNE: o->compile.tune = true; break;
    case NO_FUSION: o->compile.no_fusion = true; break;
    case TRUST_SAVED_CODE: o->compile.trust_saved_code = true; break;
    case TIMEOUT: o->compile.timeout = parse_seconds(name, value); break;
    case SEED:
        o->seed = parse_seed(value);
        o->has_seed = true;
        break;
    case CROP: parse_crop(value, p); break;
    case RESIZE: p->resize = parse_count(name, value, LARGEST_SIDE); break;
    case MEAN: p->mean_count = parse_channels(name, value, p->mean); break;
    case STD: p->std_count = parse_channels(name, value, p->std); break;
    case BGR: p->bgr = true; break;
    case TOP: o->top = parse_count(name, value, 1000000); break;
    case LABELS: o->labels = value; break;
    case RUNS: o->runs = parse_count(name, value, 100000); break;
    case JSON: o->json = true; break;
    case TRACE: o->trace = value; break;
    case GRAPH: o->graph = true; break;
    case CHECK: o->check = true; break;
    case PROMPT: o->text.prompt = value; break;
    case PROMPT_FILE: o->text.prompt_file = value; break;
    case CONTROL_TOKENS: o->text.reads_controls = true; break;
    case SYSTEM: o->text.system = value; break;
    case TOKENS: s->most_tokens = parse_count(name, value, INT32_MAX); break;
    case TEMPERATURE: s->temperature = parse_number(name, value, 0, 1000); break;
    case TOP_K: s->top_k = strcmp(value, "0") ? parse_count(name, value, INT32_MAX) : 0; break;
    case TOP_P: s->top_p = parse_number(name, value, 1e-6, 1); break;
    case CONTEXT: o->text.context = parse_count(name, value, INT32_MAX); break;
    case PLAN: o->plan = true; break;
    default: o->source = true; break;
    }
}

/* Applies the options, and notes in `given` which there were. */
static void read_options(int argc, char **argv, options *o, bool given[OPTION_COUNT]) {
    struct option known[OPTION_COUNT + 1] = {0};
    for (int i = 0; i < OPTION_COUNT; i++)
        known[i] = (struct option){table[i].name, table[i].takes_value, NULL, table[i].key};
    for (int key; (key = getopt_long(argc, argv, ":hd:i:o:", known, NULL)) != -1;) {
        if (key == ':')
            fail_usage("%s needs a value", argv[optind - 1]);
        if (key == '?' && optopt > 0 && optopt < PRECISION)
            fail_usage("unknown option '-%c'", optopt);
        if (key == '?')
            fail_usage("unknown option '%s'", argv[optind - 1]);
        int row = 0;
        while (row < OPTION_COUNT - 1 && table[row].key != key)
            row++;
        if (table[row].takes_value && !*optarg)
            fail_usage("--%s needs a value", table[row].name);
        given[row] = true;
        apply(o, key, table[row].name, optarg);
    }
}

options parse_options(int argc, char **argv) {
    options o = {
        .compile = {.size = sizeof o.compile, .progress = show_progress},
        .text.sampling = {sizeof(tb_sampling), .temperature = 0.8, .top_k = 40, .top_p = 0.95},
        .inputs.words = allocate((size_t)argc, sizeof(char *)),
        .shapes.words = allocate((size_t)argc, sizeof(char *)),
        .ranges.words = allocate((size_t)argc, sizeof(char *))};
    bool given[OPTION_COUNT] = {0};
    read_options(argc, argv, &o, given);

    if (optind == argc) {
        fputs(usage, stderr);
        exit(2);
    }
    const char *name = argv[optind++];
    if (strcmp(name, "help") == 0)
        finish_with(usage, "", "");
    while (strcmp(name, commands[o.command]) != 0)
        if ((int)++o.command == COMMAND_COUNT)
            fail_usage("unknown command '%s'", name);
    if (o.command != DEVICES && !(o.model = argv[optind++]))
        fail_usage("%s needs a model file", name);
    if (optind < argc)
        fail_usage("unexpected argument '%s'%s", argv[optind],
                   o.command == RUN ? ": an input file goes after -i" : "");

    for (int i = 0; i < OPTION_COUNT; i++)
        if (given[i] && !(table[i].commands & 1 << o.command))
            fail_usage("%s does not take --%s", name, table[i].name);
    for (int i = 0; i < o.picture.std_count; i++)
        if (o.picture.std[i] == 0)
            fail_usage("--std cannot be zero");
    if (o.command == DEVICES && o.device && !o.check)
        fail_usage("devices takes --device only with --check");
    if (o.command == COMPILE && !o.output)
        fail_usage("compile needs -o FILE");
    if (o.command == GENERATE && !o.text.prompt == !o.text.prompt_file)
        fail_usage("generate needs either --prompt TEXT or --prompt-file FILE");
    return o;
}

void free_options(options *o) {
    free(o->inputs.words);
    free(o->shapes.words);
    free(o->ranges.words);
}

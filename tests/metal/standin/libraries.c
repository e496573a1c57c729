/* Compile options, libraries, functions and pipelines. compiler/compile.py turns Metal source into
 * a shared library in the folder that TOMBAC_METAL_CACHE names, where later runs find it. */
#include <dlfcn.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "metal.h"

typedef struct options {
    bool fast_math, fast_functions;
    uint64_t version;
} options;

#define OPTIONS ((options *)self->state)
/* A library and a function are pipelines that are not filled in yet. */
#define PIPELINE ((pipeline *)self->state)

__attribute__((format(printf, 1, 2))) static char *new_text(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    require(vasprintf(&text, format, arguments) >= 0, "out of memory");
    va_end(arguments);
    return text;
}

/* A Mac's default version follows the SDK that the program was linked with, which may be old. */
static options default_options(void) {
    return (options){true, true, constant("MTLLanguageVersion2_4")};
}

METHOD(new_options) {
    self = new_object(&compile_options_class);
    *OPTIONS = default_options();
    return (word){.object = self};
}

GETTER(set_fast_math, number, OPTIONS->fast_math = OPTIONS->fast_functions = args[0].number)
GETTER(set_math_mode, number, OPTIONS->fast_math = args[0].number != constant("MTLMathModeSafe"))
GETTER(set_functions, number,
       OPTIONS->fast_functions = args[0].number == constant("MTLMathFloatingPointFunctionsFast"))
GETTER(set_version, number, OPTIONS->version = args[0].number)

const objc_class compile_options_class = {
    "MTLCompileOptions", sizeof(options),
    (const method[]){{"+new", new_options},
                     {"+alloc", new_options},
                     {"setFastMathEnabled:", set_fast_math},
                     {"setMathMode:", set_math_mode},
                     {"setMathFloatingPointFunctions:", set_functions},
                     {"setLanguageVersion:", set_version},
                     {0}},
    .short_lived = true};

/* Gives NULL if PATH.LEVEL.so is there afterwards, and else the compiler's messages. Without a
 * source, the compiler takes what it kept from the last time. */
static char *compile(const char *path, const char *level, const char *source) {
    char *library = new_text("%s.%s.so", path, level), *messages = NULL;
    if (access(library, R_OK) != 0) {
        FILE *in = tmpfile(), *out = tmpfile();
        require(in && out && fputs(source, in) >= 0, "cannot write a temporary file");
        rewind(in);
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_adddup2(&actions, fileno(in), STDIN_FILENO);
        posix_spawn_file_actions_adddup2(&actions, fileno(out), STDOUT_FILENO);
        const char *line[] = {PYTHON, "-SE", COMPILER, path, level, NULL};
        const char *environment[] = {"PATH=/usr/local/bin:/usr/bin:/bin", NULL};
        pid_t child;
        require(!posix_spawn(&child, PYTHON, &actions, NULL, (char **)line, (char **)environment),
                "cannot run " PYTHON);
        while (waitpid(child, NULL, 0) < 0 && !kill(child, 0))
            continue;
        posix_spawn_file_actions_destroy(&actions);
        rewind(out);
        if (access(library, R_OK) != 0)
            require(getdelim(&messages, &(size_t){0}, 0, out) > 0, "the compiler broke down");
        fclose(in), fclose(out);
    }
    free(library);
    return messages;
}

/* Libraries are never closed, since pipelines with the same source share one. */
static void *find_symbol(const pipeline *p, const char *role) {
    char *file = new_text("%s.%s.so", p->path, p->optimized ? "O2" : "O0");
    char *name = new_text("__standin_%s_%s", role, p->name);
    void *library = dlopen(file, RTLD_NOW);
    require(library, "%s", dlerror());
    void *symbol = dlsym(library, name);
    free(file), free(name);
    return symbol;
}

static void load_kernel(pipeline *p) {
    void (*describe)(kernel *);
    *(void **)&describe = find_symbol(p, "describe");
    describe(&p->kernel);
    *(void **)&p->kernel.entry = find_symbol(p, "run");
}

void optimize_pipeline(pipeline *p) {
    char *messages = compile(p->path, "O2", "");
    require(!messages, "%s", messages);
    p->optimized = true;
    load_kernel(p);
}

static void destroy_pipeline(object *self) {
    free(PIPELINE->name), free(PIPELINE->path);
}

static object *new_program(const objc_class *class, const char *path, const char *name) {
    object *self = new_object(class);
    *PIPELINE = (pipeline){.path = strdup(path), .name = strdup(name)};
    return self;
}

static word unless_error(object *made, const word *place, char *messages) {
    if (!messages)
        return (word){.object = made};
    release(made);
    object *error = make_error(constant("MTLLibraryErrorCompileFailure"), messages);
    if (place->pointer)
        *(object **)place->pointer = error;
    free(messages);
    return NOTHING;
}

METHOD(new_function) {
    static const objc_class function_class = {"MTLFunction", sizeof(pipeline),
                                              .destroy = destroy_pipeline};
    object *made = new_program(&function_class, PIPELINE->path, string_text(args[0].object));
    if (find_symbol(made->state, "run"))
        return (word){.object = made};
    release(made);
    return NOTHING;
}

static const objc_class library_class = {
    "MTLLibrary", sizeof(pipeline), (const method[]){{"newFunctionWithName:", new_function}, {0}},
    .destroy = destroy_pipeline};

word new_library(object *self, const word *args) {
    const char *folder = getenv("TOMBAC_METAL_CACHE");
    require(folder, "TOMBAC_METAL_CACHE is not set: use tests/metal/simulate.sh");
    options given = args[1].object ? *(options *)args[1].object->state : default_options();
    require(macos_version() >= 14 || given.version < constant("MTLLanguageVersion3_1"),
            "version 3.1 of the language needs macOS 14");
    char *source = new_text("%lu%lu0 %d %d\n%s", given.version >> 16, given.version & 0xffff,
                            given.fast_math, given.fast_functions, string_text(args[0].object));
    XXH128_hash_t hash = XXH3_128bits(source, strlen(source));
    char *path = new_text("%s/%016lx%016lx", folder, hash.high64, hash.low64);
    pthread_mutex_unlock(&runtime_lock);
    char *messages = compile(path, "O0", source);
    pthread_mutex_lock(&runtime_lock);
    self = new_program(&library_class, path, "");
    free(source), free(path);
    return unless_error(self, &args[2], messages);
}

static long threadgroup_bytes(const kernel *k) {
    return k->threadgroup_end - k->threadgroup_memory;
}

GETTER(max_threads, number, PIPELINE->kernel.max_threads)
GETTER(execution_width, number, LANES)
GETTER(threadgroup_length, number, threadgroup_bytes(&PIPELINE->kernel))

static const objc_class pipeline_class = {
    "MTLComputePipelineState", sizeof(pipeline),
    (const method[]){{"maxTotalThreadsPerThreadgroup", max_threads},
                     {"threadExecutionWidth", execution_width},
                     {"staticThreadgroupMemoryLength", threadgroup_length},
                     {0}},
    .destroy = destroy_pipeline};

typedef struct pipeline_form {
    object *function; /* held */
    bool allows_indirect;
} pipeline_form;

#define FORM ((pipeline_form *)self->state)

GETTER(set_function, object, (drop(FORM->function), FORM->function = hold(args[0].object)))
GETTER(allow_indirect, number, FORM->allows_indirect = args[0].number)

static void destroy_form(object *self) {
    drop(FORM->function);
}

const objc_class pipeline_descriptor_class = {
    "MTLComputePipelineDescriptor", sizeof(pipeline_form),
    (const method[]){{"setComputeFunction:", set_function},
                     {"setSupportIndirectCommandBuffers:", allow_indirect},
                     {0}},
    .destroy = destroy_form, .short_lived = true};

word new_pipeline(object *self, const word *args) {
    require(args[0].object && !args[1].number && !args[2].pointer,
            "a pipeline needs a descriptor, and reflection is not simulated");
    const pipeline_form *form = args[0].object->state;
    require(form->function, "a pipeline's function is nil");
    const pipeline *function = form->function->state;
    self = new_program(&pipeline_class, function->path, function->name);
    PIPELINE->allows_indirect = form->allows_indirect;
    load_kernel(PIPELINE);
    long bytes = threadgroup_bytes(&PIPELINE->kernel);
    return unless_error(self, &args[3],
                        bytes <= MAX_THREADGROUP_BYTES
                            ? NULL
                            : new_text("%ld bytes of threadgroup memory are past the limit of %d",
                                       bytes, MAX_THREADGROUP_BYTES));
}

/* The source of one GPU kernel, in the device's dialect, and the step that launches it.
 *
 *     tbi_gpu_source s;
 *     tbi_gpu_begin(&s, target, plan, kernel, "name");
 *     tbi_gpu_define(&s, "K", k);
 *     tbi_gpu_operand(&s, "x", TBI_DATA);
 *     tbi_gpu_epilogue(&s, &(tbi_gpu_epilogue_desc){.columns = n, .width = 4});
 *     tbi_gpu_include(&s, "kernels/sliding.cl");
 *     return tbi_gpu_finish(&s, &geometry);
 *
 * A template spells its entry point `TB_KERNEL(threads) { TB_PROLOGUE; ... }`, and finds each
 * argument under the name that it was given, a buffer as a typed pointer. Errors stick.
 *
 * kernels/dialect_* and kernels/helpers.cl hold the macros that a template may use. TB_PROLOGUE
 * is TB_POINTERS and then TB_WAIT, which waits for the kernel before: only constants may be read
 * ahead of it. A macro TB_MIN_BLOCKS joins the launch bounds, and with TB_STREAMS the cache drops
 * what TB_WRITE stores first. `tb_index` is a signed type that
 * holds every index of the kernel. TB_SYNC is a block's barrier, and TB_SYNC_GLOBAL one that also
 * orders the block's accesses to buffers.
 *
 * For Metal's sake, a portable template gives every pointer an address space (TB_GLOBAL, TB_LOCAL
 * or TB_PRIVATE), and uses TB_THREAD and TB_BLOCK only in its entry point. */
#ifndef TOMBAC_GPU_SOURCE_H
#define TOMBAC_GPU_SOURCE_H

#include "gpu/dialect.h"
#include "plan/backend.h"

typedef struct tbi_gpu_source {
    const tbi_target *target;
    tbi_plan *plan;
    const tbi_kernel *kernel;
    const tbi_access *accesses; /* the kernel's, from tbi_gpu_pointer on; a loop may reorder them */
    const char *name;
    const tbi_gpu_dialect *dialect;
    bool wide;          /* indices need 64 bits; may be set until code is generated */
    bool open;          /* sizes that vary are arguments; see sizes.h */
    int64_t row_length; /* known not to vary, so rows this far apart have a constant stride */
    /* Blocks that start early crowd onto the cores that come free first. A kernel whose few, long
     * blocks must spread evenly waits for the whole device instead. */
    bool balanced;
    bool backwards; /* see tbi_step */
    tb_status status;
    tbi_arena arena; /* for the pieces of text */
    tbi_text helpers, body;
    tbi_text parameters, pointers;                 /* of the entry point */
    tbi_text generated_parameters, generated_args; /* TB_PARAMS and TB_ARGS */
    TBI_LIST(tbi_step_arg) args;
    int value_count; /* among `args` */
    TBI_LIST(const char *) arg_names;
    TBI_LIST(struct tbi_gpu_section) sections; /* those that `helpers` holds */
    tbi_text filled;                           /* what tbi_gpu_fill works in */
} tbi_gpu_source;

void tbi_gpu_begin(tbi_gpu_source *s, const tbi_target *target, tbi_plan *plan,
                   const tbi_kernel *kernel, const char *name);
/* A step that does several kernels turns to each before it generates any code. */
void tbi_gpu_turn_to(tbi_gpu_source *s, const tbi_kernel *kernel);
void tbi_gpu_define(tbi_gpu_source *s, const char *macro, int64_t value);
/* Several at once: TBI_GPU_DEFINE(s, {"M", m}, {"N", n}). */
typedef struct tbi_gpu_macro {
    const char *name;
    int64_t value;
} tbi_gpu_macro;
#define TBI_GPU_DEFINE(s, ...) \
    tbi_gpu_define_all(s, (const tbi_gpu_macro[]){__VA_ARGS__, {NULL, 0}})
void tbi_gpu_define_all(tbi_gpu_source *s, const tbi_gpu_macro *macros);
/* Appends a file of device code, named by its path from src/gpu. */
void tbi_gpu_include(tbi_gpu_source *s, const char *file);

/* Makes a section of kernels/helpers.cl available: "f16" gives tb_from_f16, tb_to_f16 and
 * tb_pack_f16(low, high), and "bf16" the like. `dtype` is for the sections written in T. The
 * name must live as long as `s`. */
void tbi_gpu_use(tbi_gpu_source *s, const char *section, tb_dtype dtype);
/* Declares the types `name` (in memory) and `name`_value (in registers), and the conversions
 * `name`_load(stored) and `name`_store(value). */
void tbi_gpu_element(tbi_gpu_source *s, const char *name, tb_dtype dtype);

/* Arguments. A pointer has the buffer's storage type: `ushort` for halves. */
void tbi_gpu_buffer(tbi_gpu_source *s, const char *name, int buffer, int64_t offset, bool writes);
/* The anchor's operand in this role, pointing at its view's offset. */
void tbi_gpu_operand(tbi_gpu_source *s, const char *name, int role);
/* Copies `map`. The argument is `const __grid_constant__ tb_tensor_map name`. */
void tbi_gpu_tensor_map(tbi_gpu_source *s, const char *name, int buffer, int64_t offset,
                        const tbi_tensor_map *map);

/* Releases `s` and gives its step, whose contents lie in the plan's arena. It sets `overlaps`
 * wherever the device has it, unless `s` is balanced. */
tb_status tbi_gpu_make_step(tbi_gpu_source *s, const tbi_geometry *geometry, tbi_step *step);
/* The same, and adds the step to the plan. */
tb_status tbi_gpu_finish(tbi_gpu_source *s, const tbi_geometry *geometry);
/* Defines THREADS, appends `file`, and finishes with a grid of one axis. */
tb_status tbi_gpu_launch(tbi_gpu_source *s, const char *file, int64_t blocks, int threads);

#endif

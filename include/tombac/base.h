/* Version, errors and element types.
 *
 * Conventions of the whole API:
 * - The library never aborts, exits or prints. A call that fails returns a status and leaves a
 *   message for tb_last_error().
 * - A struct that starts with `size` can grow. Set `size` to its sizeof and leave zero whatever
 *   you want defaulted. A null pointer to such a struct means all defaults.
 * - Every tb_*_free accepts NULL. Strides and offsets count elements, not bytes. */
#ifndef TOMBAC_BASE_H
#define TOMBAC_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define TB_API extern "C" __attribute__((visibility("default")))
#else
#define TB_API __attribute__((visibility("default")))
#endif

#define TB_VERSION "0.5.0"
#define TB_MAX_RANK 8

/* Expands to the (count, array) pair that shapes and axes are passed as. C only. */
#define TB_DIMS(...) \
    (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), ((const int64_t[]){__VA_ARGS__})

typedef enum tb_status {
    TB_OK = 0,
    TB_ERROR_ARGUMENT = 1,    /* the caller passed a bad shape, dtype, name or value */
    TB_ERROR_UNSUPPORTED = 2, /* valid, but beyond tombac or this device */
    TB_ERROR_FILE = 3,        /* a file could not be read or written */
    TB_ERROR_FORMAT = 4,      /* a file's contents are damaged or of another kind */
    TB_ERROR_MEMORY = 5,
    TB_ERROR_UNAVAILABLE = 6, /* no such device, driver or kernel compiler */
    TB_ERROR_DEVICE = 7,      /* the driver reported a failure */
    TB_ERROR_DATA = 8,        /* a kernel met a bad index or count in a tensor */
    TB_ERROR_INTERNAL = 9,
    TB_ERROR_TIMEOUT = 10,    /* see tb_options */
    TB_ERROR_INTERRUPTED = 11 /* see tb_set_interrupt_check */
} tb_status;

typedef enum tb_dtype {
    TB_DTYPE_NONE = 0,
    TB_BOOL = 1, /* one byte, which is true unless it is zero */
    TB_U8 = 2,
    TB_I8 = 3,
    TB_U16 = 4,
    TB_I16 = 5,
    TB_U32 = 6,
    TB_I32 = 7,
    TB_U64 = 8,
    TB_I64 = 9,
    TB_F16 = 10,
    TB_BF16 = 11,
    TB_F32 = 12,
    TB_F64 = 13,
    TB_C64 = 14, /* two f32; can be moved and repeated, not computed with */
    /* Floats of 8 bits, which can be moved, cast and dequantized. They are PyTorch's float8_e4m3fn,
     * which goes up to 448 and has no infinity, and float8_e5m2, which goes up to 57,344. */
    TB_F8_E4M3 = 15,
    TB_F8_E5M2 = 16
} tb_dtype;

/* The version of the library that is loaded, which may be newer than TB_VERSION. */
TB_API const char *tb_version(void);

/* Why this thread's last failing call failed. Valid until the thread's next call into tombac. */
TB_API const char *tb_last_error(void);

/* Sets that message, for a library on top of tombac whose own calls fail in the same way. */
TB_API void tb_set_last_error(const char *text);

/* Lets the program stop long calls, as on Ctrl-C. A call that loads, compiles, runs or saves asks
 * `check` about five times a second, on the thread that made it. If that returns true, the call
 * gives up with TB_ERROR_INTERRUPTED, just as it would at its timeout. `check` must not call
 * tombac. There is one for the whole process; NULL removes it. */
TB_API void tb_set_interrupt_check(bool (*check)(void));

/* Bytes an element, or 0 for a value that is no dtype. */
TB_API size_t tb_dtype_size(tb_dtype dtype);
TB_API const char *tb_dtype_name(tb_dtype dtype);

/* Releases text that the library handed over. */
TB_API void tb_text_free(char *text);

#endif

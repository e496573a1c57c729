#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

enum { MESSAGE_SIZE = 4096 };

/* A fixed buffer, so that running out of memory can be reported too. */
static _Thread_local char message[MESSAGE_SIZE];

const char *tb_version(void) {
    return TB_VERSION;
}

const char *tb_last_error(void) {
    return message;
}

void tbi_set_error(const char *format, ...) {
    char fresh[MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(fresh, sizeof fresh, format, args);
    va_end(args);
    tbi_escape(message, sizeof message, fresh, true);
}

void tb_set_last_error(const char *text) {
    tbi_set_error("%s", text ? text : "");
}

tb_status tbi_context(tb_status status, const char *format, ...) {
    if (status == TB_OK)
        return status;
    char context[MESSAGE_SIZE / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    return tbi_fail(status, "%s: %s", context, message);
}

static tb_status their_size(const void *theirs, const char *type, size_t *size) {
    enum { LARGEST = 4096 };
    memcpy(size, theirs, sizeof *size);
    if (*size <= sizeof *size || *size > LARGEST)
        return tbi_fail(TB_ERROR_ARGUMENT, "%s.size is %zu: set it to sizeof(%s)", type, *size,
                        type);
    return TB_OK;
}

tb_status tbi_struct_read(void *ours, size_t our_size, const void *theirs, const char *type) {
    memset(ours, 0, our_size);
    if (theirs) {
        size_t size;
        TBI_TRY(their_size(theirs, type, &size));
        for (size_t i = our_size; i < size; i++)
            if (((const char *)theirs)[i])
                return tbi_fail(TB_ERROR_UNSUPPORTED, "%s sets a field that tombac %s lacks", type,
                                TB_VERSION);
        memcpy(ours, theirs, size < our_size ? size : our_size);
    }
    memcpy(ours, &our_size, sizeof our_size);
    return TB_OK;
}

tb_status tbi_struct_write(void *theirs, const void *ours, size_t our_size, const char *type) {
    if (!theirs)
        return tbi_fail(TB_ERROR_ARGUMENT, "the %s to fill is NULL", type);
    size_t size;
    TBI_TRY(their_size(theirs, type, &size));
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < our_size ? size : our_size);
    memcpy(theirs, &size, sizeof size);
    return TB_OK;
}

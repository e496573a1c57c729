#include "formats/onnx/table.h"

#include <string.h>

#include "base/error.h"

#define TABLE(topic) tbi_onnx_##topic,
static const onnx_op *const tables[] = {ONNX_TOPICS(TABLE)};

const onnx_op *tbi_onnx_find_op(const char *name) {
    for (int i = 0; i < TBI_COUNT(tables); i++)
        for (const onnx_op *op = tables[i]; op->name; op++)
            if (strcmp(op->name, name) == 0)
                return op;
    return NULL;
}

#include "formats/onnx/call.h"

#include <stdarg.h>
#include <stdio.h>

#include "graph/builder/scope.h"
#include "graph/counted/cuts.h"

void tbi_onnx_fail(const onnx_call *c, tb_status status, const char *format, ...) {
    char cause[512];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    if (c->node)
        tbi_graph_fail(c->graph, status, "%.80s: %s", c->node->type, cause);
    else
        tbi_graph_fail(c->graph, status, "%s", cause);
    longjmp(*c->translation->escape, 1);
}

static bool survives(onnx_call *c, void (*build)(onnx_call *c, void *user), void *user) {
    jmp_buf escape;
    c->translation->escape = &escape;
    if (setjmp(escape) != 0)
        return false;
    build(c, user);
    tbi_onnx_check(c);
    return true;
}

bool tbi_onnx_attempt(onnx_call *c, void (*build)(onnx_call *c, void *user), void *user) {
    enum { MOST_FAILURES = 8 };
    onnx_translation *t = c->translation;
    tbi_hash failure = {(uintptr_t)c->node, 0};
    while (tbi_hash_table_find(&t->failures, failure) >= 0)
        failure.high++;
    if (failure.high == MOST_FAILURES)
        return false;
    tbi_onnx_check(c);
    jmp_buf *outer = t->escape;
    tbi_scope *scope = c->graph->scope;
    const int depth = t->depth;
    const bool built = survives(c, build, user);
    t->escape = outer;
    if (built)
        return true;
    t->depth = depth;
    c->graph->label = c->node->label;
    if (!tbi_abandon_scopes(c->graph, scope))
        longjmp(*outer, 1);
    if (!tbi_hash_table_add(&t->arena, &t->failures, failure))
        tbi_onnx_fail(c, TB_ERROR_MEMORY, "out of host memory");
    return false;
}

void tbi_onnx_any_output(const onnx_call *c, int index, onnx_value value) {
    if (wanted(c, index))
        c->frame->slots[c->node->outputs[index]] = value;
}

static void *fetch_as(const onnx_call *c, tb_value value, tb_dtype wide, int *count) {
    tbi_onnx_check(c);
    if (!value)
        return NULL;
    tbi_settle(c->graph, c->node->type, value);
    const tbi_node *node = tbi_node_of(c->graph, value);
    /* A list has an entry for each axis, or each part of a split. Computing more takes seconds. */
    if (node->count > ONNX_MAX_STEPS && node->count > c->node->output_count)
        REFUSE(c, "a list of %" PRId64 " sizes or axes (only up to %d)", node->count,
               ONNX_MAX_STEPS);
    struct onnx_fetched *known =
        &c->translation->fetched[value % TBI_COUNT(c->translation->fetched)];
    if (known->value != value)
        *known = (struct onnx_fetched){value, node->count ? tb_value_fetch(c->graph, value) : NULL};
    const void *data = known->elements;
    tbi_onnx_check(c);
    void *elements = tbi_onnx_scratch(c, node->count, tb_dtype_size(wide));
    for (int64_t i = 0; i < node->count; i++)
        tbi_scalar_store(wide, elements, i,
                         tbi_scalar_cast(tbi_scalar_load(node->dtype, data, i), node->dtype, wide));
    *count = (int)node->count;
    return elements;
}

onnx_ints tbi_onnx_fetch_ints(const onnx_call *c, tb_value value) {
    onnx_ints list = {0};
    list.at = fetch_as(c, value, TB_I64, &list.count);
    return list;
}

onnx_reals tbi_onnx_fetch_reals(const onnx_call *c, tb_value value) {
    onnx_reals list = {0};
    list.at = fetch_as(c, value, TB_F64, &list.count);
    return list;
}

int64_t tbi_onnx_fetch_int(const onnx_call *c, tb_value value) {
    onnx_ints list = tbi_onnx_fetch_ints(c, value);
    REQUIRE(c, list.count == 1, "expected one number, not %d", list.count);
    return list.at[0];
}

double tbi_onnx_fetch_real(const onnx_call *c, tb_value value) {
    onnx_reals list = tbi_onnx_fetch_reals(c, value);
    REQUIRE(c, list.count == 1, "expected one number, not %d", list.count);
    return list.at[0];
}

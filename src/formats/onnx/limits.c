/* What a translation may spend. docs/limits.md lists the numbers. */
#include "base/deadline.h"
#include "formats/onnx/call.h"
#include "graph/builder/table.h"

enum { MOST_PRIMITIVES = 1 << 19, MOST_LINKS = 1 << 23, CHECKS_BETWEEN_DEADLINES = 32 };

void tbi_onnx_check(const onnx_call *c) {
    if (c->graph->status != TB_OK)
        longjmp(*c->translation->escape, 1);
    if (c->translation->checks++ % CHECKS_BETWEEN_DEADLINES == 0 && tbi_deadline_status() != TB_OK)
        tbi_onnx_fail(c, TB_ERROR_TIMEOUT, "%s", tb_last_error());
    const onnx_model *model = c->translation->model;
    int most = (int)(MOST_PRIMITIVES * model->room);
    if (c->graph->nodes.count > most)
        REFUSE(c, "models that come to more than %d primitive ops%s", most,
               model->room < model->slack ? " in the memory that this process may take" : "");
}

static void check_steps(const onnx_call *c, double more) {
    if ((double)c->translation->steps + more > ONNX_MAX_STEPS)
        REFUSE(c, "more than %d nodes, with functions inlined and any loops unrolled",
               ONNX_MAX_STEPS);
}

static void check_links(const onnx_call *c, double more) {
    int most = MOST_LINKS * c->translation->model->slack;
    if ((double)c->translation->links + more > most)
        REFUSE(c, "more than %d operands, with functions inlined and any loops unrolled", most);
}

void tbi_onnx_spend(const onnx_call *c, int64_t steps) {
    check_steps(c, (double)steps);
    c->translation->steps += steps;
}

void tbi_onnx_spend_links(const onnx_call *c, int64_t links) {
    check_links(c, (double)links);
    c->translation->links += links;
}

void tbi_onnx_expect(const onnx_call *c, const onnx_graph *graph, int64_t times) {
    if (times <= 0)
        return;
    check_steps(c, (double)times * graph->least.steps);
    check_links(c, (double)times * graph->least.links);
}

void *tbi_onnx_scratch(const onnx_call *c, int64_t count, size_t size) {
    if (!tbi_accept_table(c->graph, c->node ? c->node->type : "the graph", (double)count))
        tbi_onnx_check(c);
    void *memory = tbi_arena_alloc(&c->translation->arena, (size_t)count, size);
    if (!memory)
        tbi_onnx_fail(c, TB_ERROR_MEMORY, "out of host memory");
    return memory;
}

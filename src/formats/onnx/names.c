#include "formats/onnx/names.h"

#include <stdlib.h>
#include <string.h>

tb_status tbi_onnx_define(onnx_scope *scope, const char *name, int origin) {
    if (!name[0])
        return TB_OK;
    onnx_name *entry = TBI_PUSH(scope->arena, scope->names);
    if (!entry)
        return tbi_out_of_memory();
    *entry = (onnx_name){.name = name, .origin = origin};
    return TB_OK;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const onnx_name *)a)->name, ((const onnx_name *)b)->name);
}

static int by_name_and_origin(const void *a, const void *b) {
    int order = by_name(a, b);
    return order ? order : ((const onnx_name *)a)->origin - ((const onnx_name *)b)->origin;
}

tb_status tbi_onnx_seal(onnx_scope *scope, int node_count, int *slot_count) {
    onnx_name *names = scope->names.items;
    if (names)
        qsort(names, (size_t)scope->names.count, sizeof *names, by_name_and_origin);
    int kept = 0;
    for (int i = 0; names && i < scope->names.count; i++) {
        if (kept && by_name(&names[kept - 1], &names[i]) == 0) {
            /* Older files list their initializers among the inputs too. */
            if (names[kept - 1].origin == ONNX_FROM_INITIALIZER && names[i].origin < 0)
                continue;
            return tbi_fail(TB_ERROR_FORMAT, "\"%.200s\" is defined twice", names[i].name);
        }
        names[kept] = names[i];
        names[kept++].slot = (*slot_count)++;
    }
    scope->names.count = kept;
    scope->node = -1;
    scope->needs = TBI_NEW(scope->arena, onnx_needs, node_count);
    return scope->needs ? TB_OK : tbi_out_of_memory();
}

const onnx_name *tbi_onnx_find_name(const onnx_scope *scope, const char *name) {
    if (!scope->names.count)
        return NULL;
    return bsearch(&(onnx_name){.name = name}, scope->names.items, (size_t)scope->names.count,
                   sizeof(onnx_name), by_name);
}

tb_status tbi_onnx_use_name(onnx_scope *scope, const char *name, int *slot) {
    *slot = ONNX_NO_SLOT;
    if (!name[0])
        return TB_OK;
    for (; scope; scope = scope->outer) {
        const onnx_name *found = tbi_onnx_find_name(scope, name);
        if (!found)
            continue;
        *slot = found->slot;
        if (found->origin < 0 || scope->node < 0)
            return TB_OK;
        int *need = TBI_PUSH(scope->arena, scope->needs[scope->node]);
        if (!need)
            return tbi_out_of_memory();
        *need = found->origin;
        return TB_OK;
    }
    return tbi_fail(TB_ERROR_FORMAT, "nothing defines \"%.200s\"", name);
}

tb_status tbi_onnx_sort_nodes(const onnx_scope *scope, onnx_graph *graph) {
    enum { UNSEEN, OPEN, PLACED };
    int count = graph->node_count, placed = 0;
    struct visit {
        int state, next_need;
    } *visits = TBI_NEW(scope->arena, struct visit, count);
    int *stack = TBI_NEW(scope->arena, int, count);
    onnx_node *given = tbi_arena_copy(scope->arena, graph->nodes, (size_t)count * sizeof *given);
    if (!visits || !stack || !given)
        return tbi_out_of_memory();
    for (int root = 0; root < count; root++) {
        int depth = 0;
        if (visits[root].state == UNSEEN)
            stack[depth++] = root;
        while (depth) {
            int node = stack[depth - 1];
            visits[node].state = OPEN;
            if (visits[node].next_need == scope->needs[node].count) {
                visits[node].state = PLACED;
                graph->nodes[placed++] = given[node];
                depth--;
                continue;
            }
            int need = scope->needs[node].items[visits[node].next_need++];
            if (visits[need].state == OPEN)
                return tbi_fail(TB_ERROR_FORMAT, "node \"%.200s\" depends on its own output",
                                given[need].label);
            if (visits[need].state == UNSEEN)
                stack[depth++] = need;
        }
    }
    return TB_OK;
}

#include "graph/copy.h"

#include <stdlib.h>

void tbi_graph_copy_from(tb_graph *to, const tb_graph *from) {
    if (to->status == TB_OK)
        to->parent = tbi_graph_retain(from);
}

void tbi_graph_copy_node(tb_graph *to, const tb_graph *from, tb_value value, tb_value *copies) {
    if (to->status != TB_OK)
        return;
    tbi_node node = *tbi_node_of(from, value);
    tb_value *inputs = TBI_NEW(&to->arena, tb_value, node.input_count);
    if (!inputs) {
        tbi_graph_out_of_memory(to);
        return;
    }
    for (int i = 0; i < node.input_count; i++)
        inputs[i] = copies[node.inputs[i]];
    node.inputs = inputs;
    to->label = node.label;
    copies[value] = tbi_add_node(to, &node);
    to->label = NULL;
}

static void copy_all(tb_graph *to, const tb_graph *from, int count, tb_value *values) {
    tb_value *copies = calloc((size_t)from->nodes.count, sizeof *copies);
    if (!copies) {
        tbi_graph_out_of_memory(to);
        return;
    }
    tbi_graph_copy_from(to, from);
    for (tb_value v = 1; v < from->nodes.count; v++)
        if (tbi_node_of(from, v) != &tbi_no_node) /* which a body has left behind */
            tbi_graph_copy_node(to, from, v, copies);
    for (int i = 0; i < from->outputs.count; i++)
        tbi_output(to, from->outputs.items[i].name, copies[from->outputs.items[i].value]);
    for (int i = 0; i < count; i++)
        values[i] = copies[values[i]];
    free(copies);
}

void tbi_graph_copy(tb_graph *to, const tb_graph *from) {
    copy_all(to, from, 0, NULL);
}

tb_graph *tbi_graph_snapshot(const tb_graph *from, int count, tb_value *values) {
    tb_graph *to = tb_graph_create();
    for (int i = 0; i < from->inputs.count; i++) {
        const tbi_node *node = tbi_node_of(from, from->inputs.items[i].value);
        tbi_input(to, from->inputs.items[i].name, node->dtype, &node->shape);
    }
    copy_all(to, from, count, values);
    for (int i = 0; i < from->ties.count; i++)
        tbi_tie(to, from->ties.items[i]);
    return to;
}

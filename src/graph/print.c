/* A graph as text, a line a node. */
#include <inttypes.h>

#include "graph/attention.h"
#include "graph/detection.h"
#include "graph/recurrent.h"

static const char *const reduce_names[] = {"replace", "sum", "prod", "max", "min"};

static void print_list(tbi_text *text, const char *name, int64_t count, const int64_t *items) {
    tbi_text_printf(text, " %s=%s", name, tbi_dims_text(count, items).text);
}

static void print_scalar(tbi_text *text, tb_dtype dtype, tbi_scalar value) {
    if (tbi_is_float(dtype) || tbi_is_fp8(dtype))
        tbi_text_printf(text, "%.9g", tbi_scalar_cast(value, dtype, TB_F64).f);
    else if (tbi_is_signed(dtype))
        tbi_text_printf(text, "%" PRId64, value.i);
    else
        tbi_text_printf(text, "%" PRIu64, value.u);
}

static void print_window(tbi_text *text, const tbi_window *window) {
    print_list(text, "size", 3, window->size);
    print_list(text, "stride", 3, window->stride);
    print_list(text, "dilation", 3, window->dilation);
    print_list(text, "pad", 3, window->pad);
}

static void print_attention(tbi_text *text, const tbi_attention_attr *a) {
    tbi_text_printf(text, " scale=%.9g%s", a->scale, a->causal ? " causal" : "");
    if (a->window)
        tbi_text_printf(text, " window=%" PRId64, a->window);
    if (a->softcap != 0)
        tbi_text_printf(text, " softcap=%.9g", a->softcap);
    for (int role = TBI_MASK; role <= TBI_SINKS; role++)
        if (tbi_attention_has(a, role))
            tbi_text_printf(text, " with %s", tbi_ops[OP_ATTENTION].roles[role].name);
}

static void print_blocks(tbi_text *text, const tbi_block_format *f) {
    static const char *const codings[] = {"", " e2m1", " nf4", " e4m3", " e5m2"};
    static const char *const offsets[] = {"", " with zero points", " with minimums"};
    tbi_text_printf(text, " bits=%" PRId64 "%s block=%" PRId64 "%s", f->bits, codings[f->coding],
                    f->block, offsets[f->offset]);
    if (f->super)
        tbi_text_printf(text, " super=%" PRId64, f->super);
}

static void print_recurrent(tbi_text *text, const tbi_recurrent_attr *a) {
    static const char *const cells[] = {[TB_RNN] = "rnn", [TB_GRU] = "gru", [TB_LSTM] = "lstm"};
    tbi_text_printf(text, " %s steps=%" PRId64 " units=%" PRId64 "%s", cells[a->cell], a->steps,
                    a->units, a->reverse ? " reverse" : "");
    for (int role = TBI_STEP_COUNTS; role < TBI_RECURRENT_ROLES; role++)
        if (tbi_recurrent_has(a, role))
            tbi_text_printf(text, " with %s", tbi_ops[OP_RECURRENT].roles[role].name);
}

static void print_attr(tbi_text *text, const tbi_node *node) {
    const tbi_attr *attr = &node->attr;
    switch (node->op) {
    case OP_INPUT:
    case OP_PROJECTION:
    case OP_PARAM: tbi_text_printf(text, " %" PRId64, attr->index); break;
    case OP_CONSTANT:
        for (int i = 0; i < node->count && node->count <= 4; i++) {
            tbi_text_add(text, " ");
            print_scalar(text, node->dtype, tbi_scalar_load(node->dtype, node->data, i));
        }
        break;
    case OP_VIEW:
        print_list(text, "strides", node->shape.rank, attr->view.strides);
        if (attr->view.offset)
            tbi_text_printf(text, " offset=%" PRId64, attr->view.offset);
        break;
    case OP_PAD:
        print_list(text, "before", node->shape.rank, attr->pad.before);
        tbi_text_add(text, " fill=");
        print_scalar(text, node->dtype, attr->pad.fill);
        break;
    case OP_REDUCE: tbi_text_printf(text, " %s", reduce_names[attr->reduce.op]); break;
    case OP_SCAN:
    case OP_SCATTER:
        tbi_text_printf(text, " %s axis=%" PRId64, reduce_names[attr->along.op], attr->along.axis);
        break;
    case OP_GATHER:
    case OP_CONCAT:
    case OP_SPREAD:
    case OP_SOFTMAX:
    case OP_ARGSORT:
        tbi_text_printf(text, " axis=%" PRId64 "%s", attr->along.axis,
                        attr->along.descending ? " descending" : "");
        break;
    case OP_RECURRENT: print_recurrent(text, &attr->recurrent); break;
    case OP_CONV:
        print_window(text, &attr->conv.window);
        tbi_text_printf(text, " groups=%" PRId64, attr->conv.groups);
        if (attr->conv.fill)
            tbi_text_printf(text, " fill=%" PRId64, attr->conv.fill);
        break;
    case OP_QUANTIZE:
        tbi_text_printf(text, " low=%" PRId64 " high=%" PRId64, attr->quant.low, attr->quant.high);
        break;
    case OP_DEQUANTIZE_BLOCKS: print_blocks(text, &attr->blocks); break;
    case OP_BLOCK_MATMUL: print_blocks(text, &attr->matmul.format); break;
    case OP_POOL:
        tbi_text_printf(text, " %s", reduce_names[attr->pool.op]);
        print_window(text, &attr->pool.window);
        break;
    case OP_NMS: tbi_text_printf(text, " %s", tbi_box_form_names[attr->nms.form]); break;
    case OP_ROI:
        tbi_text_printf(text, " %s ratio=%" PRId64 "%s", tbi_roi_mode_names[attr->roi.mode],
                        attr->roi.ratio, attr->roi.aligned ? " aligned" : "");
        break;
    case OP_FFT:
        tbi_text_printf(text, "%s%s scale=", attr->fft.inverse ? " inverse" : "",
                        attr->fft.real ? " real" : "");
        print_scalar(text, TB_F64, (tbi_scalar){.f = attr->fft.scale});
        break;
    case OP_SOLVE: tbi_text_add(text, attr->solve.triangular ? " triangular" : ""); break;
    case OP_LOOP: tbi_text_add(text, attr->control.has_condition ? " with condition" : ""); break;
    case OP_ATTENTION: print_attention(text, &attr->attention); break;
    default: break;
    }
}

static void print_ports(tbi_text *text, const char *kind, int count, const tbi_graph_port *ports) {
    for (int i = 0; i < count; i++) {
        tbi_text_printf(text, "%s \"", kind);
        tbi_text_add_name(text, ports[i].name);
        tbi_text_printf(text, "\" is %%%d\n", ports[i].value);
    }
}

void tbi_graph_print(const tb_graph *graph, tbi_text *text) {
    print_ports(text, "input", graph->inputs.count, graph->inputs.items);
    for (tb_value value = 1; value < graph->nodes.count; value++) {
        const tbi_node *node = tbi_node_of(graph, value);
        tbi_text_printf(text, "%%%d: %s%s = %s", value, tb_dtype_name(node->dtype),
                        TBI_SHAPE_TEXT(node->shape), tbi_ops[node->op].name);
        for (int i = 0; i < node->input_count; i++)
            tbi_text_printf(text, " %%%d", node->inputs[i]);
        print_attr(text, node);
        if (node->label) {
            tbi_text_add(text, "  # ");
            tbi_text_add_name(text, node->label);
        }
        tbi_text_add(text, "\n");
    }
    print_ports(text, "output", graph->outputs.count, graph->outputs.items);
}

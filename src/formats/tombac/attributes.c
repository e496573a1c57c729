#include "formats/tombac/graph.h"

#include <string.h>

#include "graph/attention.h"
#include "graph/detection.h"
#include "graph/recurrent.h"

const char *const tbi_precision_names[] = {[TB_PRECISION_DEFAULT] = "",
                                           [TB_PRECISION_FP32] = "fp32",
                                           [TB_PRECISION_TF32] = "tf32",
                                           [TB_PRECISION_FP16] = "fp16",
                                           [TB_PRECISION_BF16] = "bf16"};

enum { MAX_NAMES = 16 };
static const char *const reductions[MAX_NAMES] = {[TB_REDUCE_NONE] = "replace",
                                                  [TB_SUM] = "sum",
                                                  [TB_PROD] = "prod",
                                                  [TB_MAX] = "max",
                                                  [TB_MIN] = "min"};

static const char *const divisions[MAX_NAMES] = {
    [TB_DTYPE_NONE] = "reciprocal", [TB_F16] = "f16", [TB_BF16] = "bf16", [TB_F32] = "f32"};
static const char *const codings[MAX_NAMES] = {"integer", "e2m1", "nf4", "e4m3", "e5m2"};
static const char *const block_offsets[MAX_NAMES] = {"none", "zero point", "minimum"};
static const char *const cells[MAX_NAMES] = {
    [TB_RNN] = "rnn", [TB_GRU] = "gru", [TB_LSTM] = "lstm"};
static const char *const activations[MAX_NAMES] = {[TB_CELL_SIGMOID] = "sigmoid",
                                                   [TB_CELL_TANH] = "tanh",
                                                   [TB_CELL_RELU] = "relu",
                                                   [TB_CELL_SOFTSIGN] = "softsign",
                                                   [TB_CELL_SOFTPLUS] = "softplus",
                                                   [TB_CELL_LEAKY_RELU] = "leaky_relu",
                                                   [TB_CELL_THRESHOLDED_RELU] = "thresholded_relu",
                                                   [TB_CELL_ELU] = "elu",
                                                   [TB_CELL_AFFINE] = "affine",
                                                   [TB_CELL_HARD_SIGMOID] = "hard_sigmoid",
                                                   [TB_CELL_SCALED_TANH] = "scaled_tanh"};

typedef enum form {
    ONE,      /* an integer */
    PER_AXIS, /* an integer for each axis of the result */
    SPATIAL,  /* three integers */
    AXES,     /* a bit an axis, stored as a list */
    REAL,
    ELEMENT, /* a real or an integer, by the node's dtype */
    NAMED,   /* one of `names` */
    TEXT,    /* the node's `data` */
    ROLE     /* 1 if attention has the operand whose role is `offset` */
} form;

typedef struct attribute {
    tbi_op op;
    form form;
    const char *name;
    size_t offset;
    const char *const *names;
    bool optional; /* left out if it is zero */
} attribute;

#define AT(field) offsetof(tbi_attr, field)
#define WINDOW(op, kind)                                                    \
    {op, SPATIAL, "size", AT(kind.window.size), NULL, false},               \
        {op, SPATIAL, "stride", AT(kind.window.stride), NULL, false},       \
        {op, SPATIAL, "dilation", AT(kind.window.dilation), NULL, false}, { \
        op, SPATIAL, "pad", AT(kind.window.pad), NULL, false                \
    }

#define ACTIVATION(i)                                                                         \
    {OP_RECURRENT, NAMED, "activation" #i, AT(recurrent.activations[i]), activations, false}, \
        {OP_RECURRENT, REAL, "alpha" #i, AT(recurrent.alpha[i]), NULL, true}, {               \
        OP_RECURRENT, REAL, "beta" #i, AT(recurrent.beta[i]), NULL, true                      \
    }

static const attribute attributes[] = {
    {OP_PARAM, ONE, "index", AT(index), NULL, false},
    {OP_LOOP, ONE, "condition", AT(control.has_condition), NULL, false},
    {OP_PROJECTION, ONE, "index", AT(index), NULL, false},
    {OP_VIEW, PER_AXIS, "strides", AT(view.strides), NULL, false},
    {OP_VIEW, ONE, "offset", AT(view.offset), NULL, false},
    {OP_CUT, AXES, "axes", AT(reduce.axes), NULL, false},
    {OP_CHECK, TEXT, "fault", 0, NULL, false},
    {OP_PAD, PER_AXIS, "before", AT(pad.before), NULL, false},
    {OP_PAD, ELEMENT, "fill", AT(pad.fill), NULL, false},
    {OP_REDUCE, AXES, "axes", AT(reduce.axes), NULL, false},
    {OP_REDUCE, NAMED, "by", AT(reduce.op), reductions, false},
    {OP_GATHER, ONE, "axis", AT(along.axis), NULL, false},
    {OP_CONCAT, ONE, "axis", AT(along.axis), NULL, false},
    {OP_SCAN, ONE, "axis", AT(along.axis), NULL, false},
    {OP_SCAN, NAMED, "by", AT(along.op), reductions, false},
    {OP_ARGSORT, ONE, "axis", AT(along.axis), NULL, false},
    {OP_ARGSORT, ONE, "descending", AT(along.descending), NULL, false},
    {OP_SCATTER, ONE, "axis", AT(along.axis), NULL, false},
    {OP_SCATTER, NAMED, "by", AT(along.op), reductions, false},
    {OP_SPREAD, ONE, "axis", AT(along.axis), NULL, false},
    {OP_NMS, NAMED, "boxes", AT(nms.form), tbi_box_form_names, false},
    {OP_ROI, NAMED, "by", AT(roi.mode), tbi_roi_mode_names, false},
    {OP_ROI, ONE, "ratio", AT(roi.ratio), NULL, false},
    {OP_ROI, ONE, "aligned", AT(roi.aligned), NULL, false},
    {OP_FFT, ONE, "inverse", AT(fft.inverse), NULL, false},
    {OP_FFT, ONE, "real", AT(fft.real), NULL, false},
    {OP_FFT, REAL, "scale", AT(fft.scale), NULL, false},
    {OP_SOLVE, ONE, "triangular", AT(solve.triangular), NULL, false},
    {OP_SOFTMAX, ONE, "axis", AT(along.axis), NULL, false},
    {OP_QUANTIZE, ONE, "low", AT(quant.low), NULL, false},
    {OP_QUANTIZE, ONE, "high", AT(quant.high), NULL, false},
    {OP_QUANTIZE, NAMED, "division", AT(quant.division), divisions, false},
    {OP_DEQUANTIZE, ONE, "bits", AT(quant.bits), NULL, true},
    {OP_DEQUANTIZE_BLOCKS, ONE, "bits", AT(blocks.bits), NULL, false},
    {OP_DEQUANTIZE_BLOCKS, ONE, "block", AT(blocks.block), NULL, false},
    {OP_DEQUANTIZE_BLOCKS, NAMED, "coding", AT(blocks.coding), codings, false},
    {OP_DEQUANTIZE_BLOCKS, NAMED, "offset", AT(blocks.offset), block_offsets, false},
    {OP_DEQUANTIZE_BLOCKS, ONE, "super", AT(blocks.super), NULL, true},
    {OP_DEQUANTIZE_BLOCKS, ONE, "coarse data", AT(blocks.coarse_data), NULL, true},
    WINDOW(OP_CONV, conv),
    {OP_CONV, ONE, "groups", AT(conv.groups), NULL, false},
    {OP_RECURRENT, NAMED, "cell", AT(recurrent.cell), cells, false},
    {OP_RECURRENT, ONE, "reverse", AT(recurrent.reverse), NULL, true},
    {OP_RECURRENT, ONE, "coupled", AT(recurrent.coupled), NULL, true},
    {OP_RECURRENT, ONE, "resets_first", AT(recurrent.resets_first), NULL, true},
    {OP_RECURRENT, REAL, "clip", AT(recurrent.clip), NULL, true},
    ACTIVATION(0),
    ACTIVATION(1),
    ACTIVATION(2),
    WINDOW(OP_POOL, pool),
    {OP_POOL, NAMED, "by", AT(pool.op), reductions, false},
    {OP_ATTENTION, REAL, "scale", AT(attention.scale), NULL, false},
    {OP_ATTENTION, ONE, "causal", AT(attention.causal), NULL, false},
    {OP_ATTENTION, ONE, "window", AT(attention.window), NULL, true},
    {OP_ATTENTION, REAL, "softcap", AT(attention.softcap), NULL, true},
    {OP_ATTENTION, ROLE, "lengths", TBI_LENGTHS, NULL, true},
    {OP_ATTENTION, ROLE, "sinks", TBI_SINKS, NULL, true},
};
enum { MOST_OF_ONE_OP = 14 };

int tbi_find_name(const char *name, int count, const char *const *names) {
    for (int i = 0; name && i < count; i++)
        if (names[i] && !strcmp(names[i], name))
            return i;
    return -1;
}

static form form_for(const attribute *a, const tbi_node *node) {
    return a->form != ELEMENT ? a->form : tbi_is_float(node->dtype) ? REAL : ONE;
}

static size_t integer_count(form f, const tbi_node *node) {
    return f == ONE ? 1 : f == SPATIAL ? 3 : (size_t)node->shape.rank;
}

/* The first eight bytes of the attribute's value. */
static int64_t number_of(const attribute *a, const tbi_node *node) {
    if (a->form == ROLE)
        return tbi_attention_has(&node->attr.attention, (int)a->offset);
    int64_t number;
    memcpy(&number, (const char *)&node->attr + a->offset, sizeof number);
    return number;
}

static void write_value(const attribute *a, const tbi_node *node, Tbi__Saved__Attribute *saved) {
    const char *field = (const char *)&node->attr + a->offset;
    form f = form_for(a, node);
    int64_t number = number_of(a, node);
    saved->name = (char *)a->name;
    if (f == REAL) {
        saved->has_real = true;
        memcpy(&saved->real, field, sizeof saved->real);
    } else if (f == NAMED) {
        saved->text = (char *)a->names[number];
    } else if (f == TEXT) {
        saved->text = (char *)node->data;
    } else if (f == ROLE) {
        saved->integers[saved->n_integers++] = number;
    } else if (f == AXES) {
        for (int axis = 0; axis < node->shape.rank; axis++)
            if (number >> axis & 1)
                saved->integers[saved->n_integers++] = axis;
    } else {
        saved->n_integers = integer_count(f, node);
        memcpy(saved->integers, field, saved->n_integers * sizeof number);
    }
}

void tbi_write_attributes(tbi_arena *arena, const tbi_node *node, Tbi__Saved__Node *saved) {
    saved->attributes = TBI_NEW(arena, Tbi__Saved__Attribute *, MOST_OF_ONE_OP);
    for (int i = 0; saved->attributes && i < TBI_COUNT(attributes); i++) {
        if (attributes[i].op != node->op ||
            (attributes[i].optional && !number_of(&attributes[i], node)))
            continue;
        Tbi__Saved__Attribute *one = tbi_new_message(arena, &tbi__saved__attribute__descriptor);
        if (!one || !(one->integers = TBI_NEW(arena, int64_t, TBI_MAX_RANK)))
            return;
        write_value(&attributes[i], node, one);
        saved->attributes[saved->n_attributes++] = one;
    }
}

static bool read_value(const attribute *a, const Tbi__Saved__Attribute *saved, tbi_node *node) {
    char *field = (char *)&node->attr + a->offset;
    form f = form_for(a, node);
    int64_t number = 0;
    if (f == REAL) {
        memcpy(field, &saved->real, sizeof saved->real);
        return saved->has_real;
    }
    if (f == TEXT)
        return (node->data = saved->text) != NULL;
    if (f == ROLE) {
        node->attr.attention.roles |= 1 << a->offset;
        return saved->n_integers == 1 && saved->integers[0] == 1;
    }
    if (f == NAMED) {
        number = tbi_find_name(saved->text, MAX_NAMES, a->names);
    } else if (f == AXES) {
        for (size_t i = 0; i < saved->n_integers; i++) {
            int64_t axis = saved->integers[i];
            number |= axis >= 0 && axis < node->shape.rank ? (int64_t)1 << axis : -1;
        }
    } else {
        bool fits = saved->n_integers == integer_count(f, node);
        if (fits && saved->n_integers)
            memcpy(field, saved->integers, saved->n_integers * sizeof number);
        return fits;
    }
    memcpy(field, &number, sizeof number);
    return number >= 0;
}

tb_status tbi_read_attributes(const Tbi__Saved__Node *saved, tbi_node *node) {
    size_t known = 0;
    for (const attribute *a = attributes; a < attributes + TBI_COUNT(attributes); a++) {
        if (a->op != node->op)
            continue;
        size_t i = 0;
        while (i < saved->n_attributes && strcmp(saved->attributes[i]->name, a->name) != 0)
            i++;
        if (i == saved->n_attributes && a->optional)
            continue;
        if (i == saved->n_attributes || !read_value(a, saved->attributes[i], node))
            return tbi_damaged("the attribute \"%s\" is missing or wrong", a->name);
        known++;
    }
    if (known != saved->n_attributes)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "it has an attribute that tombac %s lacks",
                        TB_VERSION);
    return TB_OK;
}

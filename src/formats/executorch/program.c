/* A .pte program: its values, and its calls of delegates. */
#include <string.h>

#include "base/ints.h"
#include "formats/executorch/import.h"
#include "formats/tombac/file.h"

/* Slots of the tables, and tags of the unions, in ExecuTorch's program.fbs. */
enum { PLANS = 1, CONSTANT_BUFFERS, INLINE_BLOBS, SEGMENTS, CONSTANT_SEGMENT };
enum { NAME = 0, VALUES = 2, INPUTS, OUTPUTS, CHAINS, OPERATORS, DELEGATES };
enum { SCALAR_TYPE = 0, SIZES = 2, DIM_ORDER, DATA_INDEX = 5, ALLOCATION, EXTRA = 9 };
enum { INSTRUCTIONS = 2, TARGET = 0, ARGUMENTS = 1, TAG = 0, PAYLOAD = 1 };
enum { IS_NULL = 1, IS_TENSOR = 5, DELEGATE_CALL = 2 };

static const char mps_backend[] = "MPSBackend", tombac_backend[] = "TombacBackend";

typedef struct program {
    et_import *im;
    flat_table root;
    tbi_file tail; /* what the segments' offsets count from */
    flat_vector segments, inline_blobs, constant_buffers, constant_offsets;
    flat_vector entries, inputs, outputs, instructions, operators, delegates;
    tb_value *values; /* one for each of `entries` */
} program;

static int tag_of(flat_table holder) {
    return (int)tbi_flat_int(holder, TAG, 1);
}

static tbi_file segment(const program *p, int index) {
    flat_table entry = tbi_flat_table_at(p->segments, index);
    return tbi_flat_part(&p->im->reader, p->tail, (uint64_t)tbi_flat_int(entry, 0, 8),
                         (uint64_t)tbi_flat_int(entry, 1, 8));
}

static tbi_file buffer_at(flat_vector buffers, int index) {
    return tbi_flat_bytes(tbi_flat_vector(tbi_flat_table_at(buffers, index), 0, 1));
}

static tbi_file blob_of(const program *p, flat_table delegate) {
    flat_table place = tbi_flat_table(delegate, 1);
    int index = flat_i32(place, 1);
    return tbi_flat_int(place, 0, 1) ? segment(p, index) : buffer_at(p->inline_blobs, index);
}

static flat_table tensor_at(const program *p, int64_t id) {
    flat_table entry = tbi_flat_table_at(p->entries, id);
    if (tag_of(entry) != IS_TENSOR)
        ET_REFUSE(p->im, "value %" PRId64 " is an output or an operand, but no tensor", id);
    return is_sound(p->im) ? tbi_flat_table(entry, PAYLOAD) : (flat_table){.reader = entry.reader};
}

static tb_dtype dtype_of(const program *p, flat_table tensor) {
    static const tb_dtype dtypes[] = {
        TB_U8,      TB_I8,         TB_I16,       TB_I32,         TB_I64,         TB_F16,
        TB_F32,     TB_F64,        [9] = TB_C64, [11] = TB_BOOL, [15] = TB_BF16, [23] = TB_F8_E5M2,
        TB_F8_E4M3, [27] = TB_U16, TB_U32,       TB_U64};
    int64_t code = tbi_flat_int(tensor, SCALAR_TYPE, 1);
    if (code >= 0 && code < TBI_COUNT(dtypes) && dtypes[code])
        return dtypes[code];
    ET_REFUSE(p->im, "tombac lacks ExecuTorch's scalar type %" PRId64, code);
    return TB_DTYPE_NONE;
}

static tbi_shape shape_of(const program *p, flat_table tensor) {
    return tbi_et_shape(p->im, flat_list(tensor, SIZES));
}

static tbi_file constant_bytes(const program *p, int index) {
    if (!p->constant_offsets.count)
        return buffer_at(p->constant_buffers, index);
    tbi_file all = segment(p, flat_i32(tbi_flat_table(p->root, CONSTANT_SEGMENT), 0));
    uint64_t offset = (uint64_t)tbi_flat_int_at(p->constant_offsets, index);
    return tbi_flat_part(&p->im->reader, all, offset, all.size - offset);
}

/* A constant that no delegate took for itself. */
static tb_value constant(const program *p, flat_table tensor) {
    if (tbi_flat_int(tbi_flat_table(tensor, EXTRA), 2, 1))
        return ET_REFUSE(p->im, "a weight lies in a .ptd file; export with the weights inside");
    int index = flat_i32(tensor, DATA_INDEX);
    tbi_shape shape = shape_of(p, tensor);
    if (tbi_shape_count(&shape) && (!index || tbi_flat_table(tensor, ALLOCATION).at))
        return ET_REFUSE(p->im,
                         "a tensor keeps state between runs, which needs ExecuTorch's runtime");
    flat_vector order = tbi_flat_vector(tensor, DIM_ORDER, 1);
    for (int i = 0; i < order.count; i++)
        if (tbi_flat_int_at(order, i) != i)
            return ET_REFUSE(p->im, "a constant outside the delegate is not row-major");
    tbi_file bytes = index ? constant_bytes(p, index) : (tbi_file){0};
    return tbi_et_constant(p->im, dtype_of(p, tensor), shape, bytes);
}

static tb_value value_of(const program *p, int64_t id) {
    flat_table tensor = tensor_at(p, id);
    if (!is_sound(p->im))
        return TB_NO_VALUE;
    return p->values[id] ? p->values[id] : (p->values[id] = constant(p, tensor));
}

/* The exporter writes no node for a conversion, so one that comes last shows only here. */
static void set_result(const program *p, int64_t id, tb_value value) {
    flat_table tensor = tensor_at(p, id);
    tbi_shape declared = shape_of(p, tensor), found = tbi_node_of(p->im->graph, value)->shape;
    if (!tbi_shape_equal(&declared, &found))
        ET_DAMAGED(p->im, "a delegate gives shape %s for a tensor of shape %s",
                   TBI_SHAPE_TEXT(found), TBI_SHAPE_TEXT(declared));
    tb_dtype dtype = dtype_of(p, tensor);
    if (is_sound(p->im))
        p->values[id] = tb_cast(p->im->graph, value, dtype);
}

static void call_mps(const program *p, tbi_file file, flat_vector ids) {
    mps_blob blob;
    tb_value *arguments = tbi_et_values(p->im, ids.count);
    if (!arguments || !tbi_mps_open(p->im, file, &blob))
        return;
    if (ids.count - blob.inputs.count != blob.outputs.count) {
        ET_DAMAGED(p->im, "a delegate with %d inputs and %d outputs gets %d arguments",
                   blob.inputs.count, blob.outputs.count, ids.count);
        return;
    }
    for (int i = 0; i < blob.inputs.count; i++)
        arguments[i] = value_of(p, tbi_flat_int_at(ids, i));
    tbi_mps_call(&blob, arguments);
    for (int i = blob.inputs.count; i < ids.count; i++)
        set_result(p, tbi_flat_int_at(ids, i), arguments[i]);
}

static flat_table call_at(const program *p, int index) {
    return tbi_flat_table(tbi_flat_table_at(p->instructions, index), PAYLOAD);
}

static flat_table delegate_of(const program *p, flat_table call) {
    return tbi_flat_table_at(p->delegates, flat_i32(call, TARGET));
}

static void add_text(tbi_text *text, const char *before, flat_table table, int slot) {
    tbi_file name = tbi_flat_bytes(tbi_flat_vector(table, slot, 1));
    if (name.data)
        tbi_text_printf(text, "%s%.*s", before, (int)tbi_min((int64_t)name.size, 60),
                        (const char *)name.data);
}

/* Whether every instruction calls a delegate that tombac reads. Names all else at once. */
static bool is_wholly_delegated(const program *p) {
    enum { MOST_TEXT = 700 };
    tbi_text outside = {0};
    for (int i = 0; i < p->operators.count && outside.length < MOST_TEXT; i++) {
        add_text(&outside, ", ", tbi_flat_table_at(p->operators, i), 0);
        add_text(&outside, ".", tbi_flat_table_at(p->operators, i), 1);
    }
    for (int i = 0; i < p->delegates.count; i++) {
        flat_table delegate = tbi_flat_table_at(p->delegates, i);
        if (!tbi_flat_text_is(delegate, NAME, mps_backend) &&
            !tbi_flat_text_is(delegate, NAME, tombac_backend)) {
            tbi_text_add(&outside, ", a delegate");
            add_text(&outside, " for ", delegate, NAME);
            break;
        }
    }
    for (int i = 0; i < p->instructions.count && !outside.length; i++)
        if (tag_of(tbi_flat_table_at(p->instructions, i)) != DELEGATE_CALL)
            tbi_text_add(&outside, ", control flow");
    if (outside.failed)
        tbi_graph_out_of_memory(p->im->graph);
    else if (outside.length)
        ET_REFUSE(p->im,
                  "the program is not wholly delegated to MPS or tombac, so it needs ExecuTorch's "
                  "runtime; left outside: %s%s",
                  tbi_text_string(&outside) + 2, outside.length < MOST_TEXT ? "" : ", ...");
    tbi_text_free(&outside);
    return is_sound(p->im);
}

/* The blob of tombac's own delegate is a whole model, which must then stand for the method. */
static void take_tombac_model(const program *p, tbi_file blob, flat_vector ids) {
    bool same = p->instructions.count == 1 && ids.count - p->inputs.count == p->outputs.count;
    for (int i = 0; same && i < ids.count; i++)
        same = tbi_flat_int_at(ids, i) == (i < p->inputs.count
                                               ? tbi_flat_int_at(p->inputs, i)
                                               : tbi_flat_int_at(p->outputs, i - p->inputs.count));
    if (!same)
        ET_REFUSE(p->im, "the program is not one call of tombac's delegate with the method's "
                         "inputs and outputs in their order, so it needs ExecuTorch's runtime");
    else if (!tbi_is_tombac_file(&blob))
        ET_DAMAGED(p->im, "the blob of tombac's delegate is no .tombac file");
    p->im->tombac_model = blob;
}

/* Inputs that are no tensors were fixed by the export, and outputs that are None say nothing. */
static void read_method(const program *p) {
    et_import *im = p->im;
    for (int i = 0; i < p->inputs.count && is_sound(im); i++) {
        int64_t id = tbi_flat_int_at(p->inputs, i);
        if (tag_of(tbi_flat_table_at(p->entries, id)) == IS_TENSOR) {
            flat_table tensor = tensor_at(p, id);
            p->values[id] = tbi_et_input(im, dtype_of(p, tensor), shape_of(p, tensor));
        }
    }
    for (int i = 0; i < p->instructions.count && is_sound(im); i++) {
        flat_table call = call_at(p, i), delegate = delegate_of(p, call);
        if (tbi_flat_text_is(delegate, NAME, tombac_backend)) {
            take_tombac_model(p, blob_of(p, delegate), flat_list(call, ARGUMENTS));
            return;
        }
        call_mps(p, blob_of(p, delegate), flat_list(call, ARGUMENTS));
    }
    for (int i = 0; i < p->outputs.count && is_sound(im); i++) {
        int64_t id = tbi_flat_int_at(p->outputs, i);
        if (tag_of(tbi_flat_table_at(p->entries, id)) != IS_NULL)
            tbi_et_output(im, value_of(p, id));
    }
}

static flat_table choose_method(const program *p) {
    flat_vector plans = flat_list(p->root, PLANS);
    for (int i = 0; i < plans.count; i++) {
        flat_table plan = tbi_flat_table_at(plans, i);
        if (plans.count == 1 || tbi_flat_text_is(plan, NAME, "forward"))
            return plan;
    }
    ET_REFUSE(p->im, "none of the program's %d methods is named \"forward\"", plans.count);
    return (flat_table){.reader = plans.reader};
}

void tbi_et_read_program(et_import *im, tbi_file file) {
    enum { IDENTIFIER_AT = 4, HEADER_AT = 8, SEGMENT_BASE_AT = 24, HEADER_END = 32 };
    const char *bytes = file.data;
    if (memcmp(bytes + IDENTIFIER_AT, "ET12", 4) != 0) {
        ET_REFUSE(im, "the program's format is %.4s, and tombac reads ET12", bytes + IDENTIFIER_AT);
        return;
    }
    program p = {.im = im, .root = tbi_flat_root(&im->reader, file)};
    if (file.size >= HEADER_END && !memcmp(bytes + HEADER_AT, "eh00", 4)) {
        uint64_t base = tbi_flat_bits(&im->reader, file, SEGMENT_BASE_AT, 8);
        if (base)
            p.tail = tbi_flat_part(&im->reader, file, base, file.size - base);
    }
    p.segments = flat_list(p.root, SEGMENTS);
    p.inline_blobs = flat_list(p.root, INLINE_BLOBS);
    p.constant_buffers = flat_list(p.root, CONSTANT_BUFFERS);
    p.constant_offsets = tbi_flat_vector(tbi_flat_table(p.root, CONSTANT_SEGMENT), 1, 8);
    flat_table plan = choose_method(&p);
    p.entries = flat_list(plan, VALUES);
    p.inputs = flat_list(plan, INPUTS);
    p.outputs = flat_list(plan, OUTPUTS);
    p.operators = flat_list(plan, OPERATORS);
    p.delegates = flat_list(plan, DELEGATES);
    flat_vector chains = flat_list(plan, CHAINS);
    if (chains.count != 1) {
        ET_REFUSE(im, "the method has %d chains of instructions, not one", chains.count);
        return;
    }
    p.instructions = flat_list(tbi_flat_table_at(chains, 0), INSTRUCTIONS);
    if (is_wholly_delegated(&p) && (p.values = tbi_et_values(im, p.entries.count)))
        read_method(&p);
}

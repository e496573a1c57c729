/* Sequences and optionals. They exist only while translating, as lists of the graph's values. */
#include "formats/onnx/ops/build.h"

onnx_value tbi_onnx_listed(const onnx_call *c, onnx_value s) {
    if (s.earlier)
        REFUSE(c, "a loop that reads a sequence which it carries");
    if (!s.rows)
        return s;
    const int64_t rows = dim(c, s.rows, 0);
    tbi_onnx_spend(c, rows);
    tb_value *items = SCRATCH(c, tb_value, s.count + rows);
    for (int i = 0; i < s.count + rows; i++)
        items[i] = i < s.count ? s.items[i] : pick(c, s.rows, 0, i - s.count);
    return (onnx_value){.count = s.count + (int)rows, .items = items};
}

/* Makes the output a sequence, for the caller to fill in. */
static tb_value *new_sequence(onnx_call *c, int64_t count) {
    tbi_onnx_spend(c, count / 128);
    tb_value *items = SCRATCH(c, tb_value, count);
    tbi_onnx_any_output(c, 0, (onnx_value){.count = (int)count, .items = items});
    return items;
}

/* Input `index` as a place from 0 to `last`, which it is if left out. */
static int position(onnx_call *c, int index, int count, int last) {
    int64_t at = optional(c, index) ? tbi_onnx_fetch_int(c, input(c, index)) : last;
    REQUIRE(c, at >= -count && at <= last && last >= 0,
            "position %" PRId64 " is out of range for a sequence of %d", at, count);
    return (int)(at < 0 ? at + count : at);
}

static tb_value construct(onnx_call *c) {
    tb_value *items = new_sequence(c, c->node->input_count);
    for (int i = 0; i < c->node->input_count; i++)
        items[i] = input(c, i);
    return TB_NO_VALUE;
}

static tb_value sequence_at(onnx_call *c) {
    onnx_value s = sequence_input(c, 0);
    return s.items[position(c, 1, s.count, s.count - 1)];
}

static tb_value insert(onnx_call *c) {
    onnx_value s = tbi_onnx_any_input(c, 0);
    if (s.earlier && !s.count && !s.rows && !optional(c, 2)) {
        tb_value *item = SCRATCH(c, tb_value, 1);
        *item = input(c, 1);
        tbi_onnx_any_output(c, 0, (onnx_value){.count = 1, .items = item, .earlier = s.earlier});
        return TB_NO_VALUE;
    }
    s = sequence_input(c, 0);
    int at = position(c, 2, s.count, s.count);
    tb_value *items = new_sequence(c, s.count + 1);
    for (int i = 0; i <= s.count; i++)
        items[i] = i == at ? input(c, 1) : s.items[i - (i > at)];
    return TB_NO_VALUE;
}

static tb_value erase(onnx_call *c) {
    onnx_value s = sequence_input(c, 0);
    int at = position(c, 1, s.count, s.count - 1);
    tb_value *items = new_sequence(c, s.count - 1);
    for (int i = 0; i < s.count - 1; i++)
        items[i] = s.items[i + (i >= at)];
    return TB_NO_VALUE;
}

/* The input without its `rows`, which this gives apart unless there are none. */
static onnx_value listed_part(onnx_call *c, tb_value *rows) {
    onnx_value s = tbi_onnx_any_input(c, 0);
    *rows = s.rows && dim(c, s.rows, 0) ? s.rows : TB_NO_VALUE;
    REQUIRE(c, s.items, "input 0 is not a sequence");
    s.rows = TB_NO_VALUE;
    return tbi_onnx_listed(c, s);
}

static tb_value length(onnx_call *c) {
    tb_value rows;
    const int64_t count = listed_part(c, &rows).count;
    return filled(c, TB_I64, (tbi_shape){0}, (double)(count + (rows ? dim(c, rows, 0) : 0)));
}

static tb_value split_to_sequence(onnx_call *c) {
    tb_value x = input(c, 0), given = optional(c, 1);
    int axis = attr_axis(c, x, 0);
    int64_t total = dim(c, x, axis), each = 1, start = 0;
    onnx_ints sizes = tbi_onnx_fetch_ints(c, given);
    bool listed = given && rank_of(c, given) > 0, keep = given || attr_int(c, "keepdims", 1);
    if (given && !listed)
        each = tbi_onnx_bounded(c, "split", sizes.at[0], 1);
    int64_t count = listed ? sizes.count : tbi_ceil_div(total, each);
    tbi_onnx_spend(c, count);
    tb_value *items = new_sequence(c, count);
    for (int i = 0; i < count; i++) {
        int64_t size = listed ? sizes.at[i] : tbi_min(each, total - start);
        REQUIRE(c, size >= 0 && size <= total - start, "the sizes do not add up to %" PRId64,
                total);
        items[i] = keep ? slice(c, x, axis, start, size) : pick(c, x, axis, start);
        start += size;
    }
    REQUIRE(c, start == total, "the sizes do not add up to %" PRId64, total);
    return TB_NO_VALUE;
}

/* The rows as they lie when they are joined along their `axis`, or along a new one there. */
static tb_value joined_rows(onnx_call *c, tb_value rows, int axis, bool new_axis) {
    rows = move_axis(c, rows, 0, axis);
    if (new_axis)
        return rows;
    tbi_shape shape = shape_of(c, rows);
    shape.dims[axis + 1] *= shape.dims[axis];
    for (int i = axis; i < shape.rank; i++)
        shape.dims[i] = shape.dims[i + 1];
    shape.rank--;
    return reshape(c, rows, shape);
}

static tb_value concat_from_sequence(onnx_call *c) {
    tb_value rows;
    onnx_value s = listed_part(c, &rows);
    REQUIRE(c, s.count || rows, "the sequence is empty");
    bool new_axis = attr_int(c, "new_axis", 0);
    int rank = rows ? rank_of(c, rows) - 1 : rank_of(c, s.items[0]);
    int axis = axis_in(c, required_int(c, "axis"), rank + new_axis), count = 0;
    tb_value *parts = SCRATCH(c, tb_value, s.count + 1);
    for (; count < s.count; count++)
        parts[count] = new_axis ? insert_axis(c, s.items[count],
                                              axis_in(c, axis, rank_of(c, s.items[count]) + 1))
                                : s.items[count];
    if (rows)
        parts[count++] = joined_rows(c, rows, axis, new_axis);
    return count == 1 ? parts[0] : tb_concat(c->graph, count, parts, axis);
}

static bool has_element(onnx_call *c) {
    onnx_value value = tbi_onnx_any_input(c, 0);
    return value.tensor || value.items;
}

static tb_value optional_has_element(onnx_call *c) {
    return filled(c, TB_BOOL, (tbi_shape){0}, has_element(c));
}

/* The variant is true if there must be an element. */
static tb_value pass_on(onnx_call *c) {
    REQUIRE(c, !c->variant || has_element(c), "the optional is empty");
    tbi_onnx_any_output(c, 0, tbi_onnx_any_input(c, 0));
    return TB_NO_VALUE;
}

const onnx_op tbi_onnx_sequences[] = {
    {"ConcatFromSequence", 11, concat_from_sequence, 0, 1, "axis new_axis"},
    {"Identity", 1, pass_on, false, 1, ""},
    {"Optional", 15, pass_on, false, 1, "type"},
    {"OptionalGetElement", 15, pass_on, true, 1, ""},
    {"OptionalHasElement", 15, optional_has_element, 0, 1, ""},
    {"SequenceAt", 11, sequence_at, 0, 2, ""},
    {"SequenceConstruct", 11, construct, 0, ONNX_VARIADIC, ""},
    {"SequenceEmpty", 11, construct, 0, 0, "dtype"},
    {"SequenceErase", 11, erase, 0, 2, ""},
    {"SequenceInsert", 11, insert, 0, 3, ""},
    {"SequenceLength", 11, length, 0, 1, ""},
    {"SplitToSequence", 11, split_to_sequence, 0, 2, "axis keepdims"},
    {0},
};

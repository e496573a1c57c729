/* Einsum, as matrix products of pairs of its operands. */
#include <string.h>

#include "formats/onnx/ops/build.h"

/* The axes of an ellipsis have the first labels, the last of them the highest; letters follow in
 * the order of the alphabet, capitals first. */
enum { FIRST_LETTER = TB_MAX_RANK, LABELS = FIRST_LETTER + 52 };

enum { MOST_TO_CHOOSE_FROM = 8 }; /* operands, for the next product */

typedef uint64_t label_set;

typedef struct term {
    tb_value value;
    int rank;
    int labels[TBI_MAX_RANK];
} term;

static label_set bit(int label) {
    return (label_set)1 << label;
}

static label_set labels_of(const term *t) {
    label_set set = 0;
    for (int i = 0; i < t->rank; i++)
        set |= bit(t->labels[i]);
    return set;
}

static int axis_of(const term *t, int label) {
    int axis = 0;
    while (axis < t->rank && t->labels[axis] != label)
        axis++;
    return axis;
}

static void append(onnx_call *c, term *t, int label) {
    if (t->rank == TB_MAX_RANK)
        REFUSE(c, "more than %d axes", TB_MAX_RANK);
    t->labels[t->rank++] = label;
}

static int letter_label(char letter) {
    if (letter >= 'A' && letter <= 'Z')
        return FIRST_LETTER + letter - 'A';
    return letter >= 'a' && letter <= 'z' ? FIRST_LETTER + 26 + letter - 'a' : -1;
}

/* Reads up to the next comma or arrow. An ellipsis stands for `hidden` axes. */
static const char *read_term(onnx_call *c, const char *text, int hidden, term *t) {
    for (t->rank = 0; *text && *text != ',' && *text != '-'; text++) {
        if (strncmp(text, "...", 3) == 0) {
            for (int i = hidden; i > 0; i--)
                append(c, t, FIRST_LETTER - i);
            text += 2;
        } else if (*text != ' ') {
            REQUIRE(c, letter_label(*text) >= 0, "the equation has a character that is no letter");
            append(c, t, letter_label(*text));
        }
    }
    return text;
}

static void drop_axis(term *t, int axis) {
    for (t->rank--; axis < t->rank; axis++)
        t->labels[axis] = t->labels[axis + 1];
}

static void take_diagonals(onnx_call *c, term *t) {
    for (int axis = t->rank - 1; axis > 0; axis--) {
        int first = axis_of(t, t->labels[axis]);
        if (first == axis)
            continue;
        tbi_shape shape = shape_of(c, t->value), kept = {0};
        tbi_view dense = tbi_view_dense(&shape);
        int64_t strides[TB_MAX_RANK];
        dense.strides[first] += dense.strides[axis];
        for (int i = 0; i < t->rank; i++)
            if (i != axis) {
                strides[kept.rank] = dense.strides[i];
                kept.dims[kept.rank++] = shape.dims[i];
            }
        t->value = tb_as_strided(c->graph, t->value, (int)kept.rank, kept.dims, strides, 0);
        drop_axis(t, axis);
    }
}

static void sum_unneeded(onnx_call *c, term *t, label_set needed) {
    int64_t axes[TB_MAX_RANK];
    int count = 0;
    for (int axis = t->rank - 1; axis >= 0; axis--)
        if (!(needed & bit(t->labels[axis]))) {
            axes[count++] = axis;
            drop_axis(t, axis);
        }
    if (count)
        t->value =
            cast_like(c, tb_reduce(c->graph, TB_SUM, t->value, count, axes, false), t->value);
}

/* Appends those labels of `from` that are in `set`, and gives the product of their sizes. */
static int64_t append_among(onnx_call *c, term *to, const term *from, label_set set) {
    int64_t product = 1;
    for (int i = 0; i < from->rank; i++)
        if (set & bit(from->labels[i])) {
            append(c, to, from->labels[i]);
            product *= dim(c, from->value, i);
        }
    return product;
}

static tb_value arranged(onnx_call *c, const term *t, const term *order) {
    int64_t axes[TB_MAX_RANK];
    for (int i = 0; i < order->rank; i++)
        axes[i] = axis_of(t, order->labels[i]);
    return tb_permute(c->graph, t->value, order->rank, axes);
}

static term contract(onnx_call *c, term a, term b, label_set needed, const int64_t *sizes) {
    sum_unneeded(c, &a, needed | labels_of(&b));
    sum_unneeded(c, &b, needed | labels_of(&a));
    label_set shared = labels_of(&a) & labels_of(&b);
    term result = {0};
    append_among(c, &result, &a, shared & needed);
    term left = result, right = result;
    int batch = result.rank;
    int64_t m = append_among(c, &left, &a, ~shared),
            k = append_among(c, &left, &a, shared & ~needed);
    append_among(c, &right, &a, shared & ~needed);
    int64_t n = append_among(c, &right, &b, ~shared);
    append_among(c, &result, &a, ~shared);
    append_among(c, &result, &b, ~shared);
    tbi_shape shape = {.rank = result.rank};
    for (int i = 0; i < result.rank; i++)
        shape.dims[i] = sizes[result.labels[i]];
    tbi_shape rows = tbi_shape_of(batch, shape.dims), columns = rows;
    rows.dims[rows.rank++] = m;
    rows.dims[rows.rank++] = columns.dims[columns.rank++] = k;
    columns.dims[columns.rank++] = n;
    tb_value x = reshape(c, arranged(c, &a, &left), rows);
    tb_value y = reshape(c, arranged(c, &b, &right), columns);
    result.value = reshape(c, k == 1 ? mul(c, x, y) : tb_matmul(c->graph, x, y), shape);
    return result;
}

/* Reads the operands' terms, and broadcasts each label to its one size. */
static const char *read_operands(onnx_call *c, const char *text, term *terms, int64_t *sizes) {
    int count = c->node->input_count;
    for (int label = 0; label < LABELS; label++)
        sizes[label] = 1;
    for (int i = 0; i < count; i++) {
        term *t = &terms[i];
        tbi_shape shape = shape_of(c, t->value = input(c, i));
        read_term(c, text, 0, t);
        text = read_term(c, text, (int)shape.rank - t->rank, t);
        REQUIRE(c, t->rank == shape.rank && (*text == ',') == (i + 1 < count),
                "the equation does not fit input %d", i);
        text += *text == ',';
        for (int axis = 0; axis < t->rank; axis++)
            if (shape.dims[axis] != 1)
                sizes[t->labels[axis]] = shape.dims[axis];
    }
    for (term *t = terms; t < terms + count; t++) {
        tbi_shape shape = {.rank = t->rank};
        for (int axis = 0; axis < t->rank; axis++)
            shape.dims[axis] = sizes[t->labels[axis]];
        t->value = expand(c, t->value, shape);
    }
    return text;
}

/* Without an arrow, the result has the ellipsis and then the letters that occur once. */
static term read_result(onnx_call *c, const char *text, const term *terms) {
    int uses[LABELS] = {0}, hidden = 0;
    for (int i = 0; i < c->node->input_count; i++)
        for (int axis = 0; axis < terms[i].rank; axis++)
            uses[terms[i].labels[axis]]++;
    term result = {0};
    for (int label = 0; label < FIRST_LETTER; label++)
        hidden += uses[label] > 0;
    for (int label = 0; !*text && label < LABELS; label++)
        if (label < FIRST_LETTER ? uses[label] > 0 : uses[label] == 1)
            append(c, &result, label);
    REQUIRE(c, !*text || (text[1] == '>' && !*read_term(c, text + 2, hidden, &result)),
            "the equation is malformed");
    for (int i = 0; i < result.rank; i++)
        REQUIRE(c, uses[result.labels[i]] && axis_of(&result, result.labels[i]) == i,
                "the result has a letter twice, or one that no input has");
    return result;
}

static double count_among(label_set set, const int64_t *sizes) {
    double count = 1;
    for (; set; set &= set - 1)
        count *= (double)sizes[__builtin_ctzll(set)];
    return count;
}

/* Contracts the two of `count` terms that leave the fewest elements, and puts their product in the
 * place of the second. The first place is then free. From left to right, "ij,jk,k" would multiply
 * two matrices, and "i,j,ij" would make an outer product. */
static void contract_best_pair(onnx_call *c, term *terms, int count, label_set needed_later,
                               const int64_t *sizes) {
    int first = 0, second = 1;
    label_set best_needed = 0;
    double least = INFINITY;
    for (int j = 1; j < count; j++) {
        for (int i = 0; i < j; i++) {
            const label_set a = labels_of(&terms[i]), b = labels_of(&terms[j]);
            label_set needed = needed_later;
            for (int other = 0; other < count; other++)
                needed |= other == i || other == j ? 0 : labels_of(&terms[other]);
            const double growth = count_among((a | b) & needed, sizes) - count_among(a, sizes) -
                                  count_among(b, sizes);
            if (growth < least || j == 1) {
                least = growth;
                best_needed = needed;
                first = i;
                second = j;
            }
        }
    }
    terms[second] = contract(c, terms[first], terms[second], best_needed, sizes);
    terms[first] = terms[0];
}

static tb_value einsum(onnx_call *c) {
    int count = c->node->input_count;
    REQUIRE(c, count, "it has no inputs");
    term *terms = SCRATCH(c, term, count);
    int64_t sizes[LABELS];
    const char *rest =
        read_operands(c, tbi_onnx_required(c, "equation")->proto->text, terms, sizes);
    term result = read_result(c, rest, terms);
    label_set *needed_after = SCRATCH(c, label_set, count), needed = labels_of(&result);
    for (int i = count - 1; i >= 0; i--) {
        take_diagonals(c, &terms[i]);
        needed_after[i] = needed;
        needed |= labels_of(&terms[i]);
    }
    for (int i = 0; i < count - 1; i++) {
        const int among = (int)tbi_min(count - i, MOST_TO_CHOOSE_FROM);
        contract_best_pair(c, terms + i, among, needed_after[i + among - 1], sizes);
    }
    term product = terms[count - 1];
    sum_unneeded(c, &product, labels_of(&result));
    return arranged(c, &product, &result);
}

const onnx_op tbi_onnx_einsum[] = {
    {"Einsum", 12, einsum, 0, ONNX_VARIADIC, "equation"},
    {0},
};

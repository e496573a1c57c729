/* Elementwise maths. Operands are cast before they are expanded, so that a cast stays small. */
#include "graph/builder/builder.h"
#include "graph/counted/ops.h"
#include "graph/fault.h"

/* The dtype that `op` works in when its operands meet in `dtype`, or none. */
static tb_dtype working_dtype(tb_graph *graph, tbi_op op, tb_dtype dtype) {
    tbi_dtype_rule rule = tbi_ops[op].rule;
    bool shift = op == OP_SHIFT_LEFT || op == OP_SHIFT_RIGHT;
    if ((dtype == TB_BOOL && (rule == TBI_NUMERIC || shift)) ||
        (tbi_is_float(dtype) && rule == TBI_BITS)) {
        tbi_graph_fail(graph, TB_ERROR_ARGUMENT, "%s: not defined for %s", tbi_ops[op].name,
                       tb_dtype_name(dtype));
        return TB_DTYPE_NONE;
    }
    return dtype && rule == TBI_FLOATS && !tbi_is_float(dtype) ? TB_F32 : dtype;
}

/* Maths on plain numbers alone gives a plain number, and is done in f64, as in Python. */
static tb_value on_numbers(tb_graph *graph, tbi_op op, tb_dtype dtype, tb_value a, tb_value b) {
    dtype = tbi_is_float(dtype) ? TB_F64 : dtype;
    tb_value inputs[] = {tbi_cast(graph, a, dtype), b ? tbi_cast(graph, b, dtype) : b};
    tbi_node node = tbi_node_start(op, tbi_ops[op].rule == TBI_PREDICATE ? TB_BOOL : dtype,
                                   &(tbi_shape){0}, b ? 2 : 1, inputs);
    node.weak = true;
    return tbi_add_node(graph, &node);
}

tb_value tb_unary(tb_graph *graph, tb_unary_op unary, tb_value x) {
    tbi_sizes sizes;
    if (TBI_UNCUT(graph, &sizes, &x))
        return tbi_cut(graph, tb_unary(graph, unary, x), &sizes);
    tbi_op op = tbi_op_of_unary(unary);
    if (tbi_building(graph) && op == OP_NONE)
        return TBI_REJECT(graph, "unary: %d is not a tb_unary_op", (int)unary);
    const tbi_node *node = tbi_accept_real(graph, tbi_ops[op].name, x);
    tb_dtype dtype = node ? working_dtype(graph, op, node->dtype) : TB_DTYPE_NONE;
    if (!dtype)
        return TB_NO_VALUE;
    if (node->weak)
        return on_numbers(graph, op, dtype, x, TB_NO_VALUE);
    return tbi_apply(graph, op, tbi_ops[op].rule == TBI_PREDICATE ? TB_BOOL : dtype,
                     tbi_cast(graph, x, dtype), TB_NO_VALUE);
}

/* An f32 result takes halves as they are. */
static tb_value operand_of(tb_graph *graph, tb_value x, tb_dtype dtype) {
    if (tbi_node_of(graph, x)->dtype == dtype)
        return x;
    return dtype == TB_F32 ? tbi_widen(graph, x, dtype) : tbi_convert(graph, x, dtype);
}

static tb_value rounded(tb_graph *graph, tbi_op op, tb_dtype half, tb_value a, tb_value b) {
    return tbi_cast(graph, tbi_apply(graph, op, TB_F32, a, b), half);
}

/* PyTorch rounds each step of these divisions to the half, which can change the whole number. */
static tb_value whole_quotient(tb_graph *graph, tbi_op op, tb_dtype half, tb_value a, tb_value b) {
    tb_value quotient = rounded(graph, OP_DIV, half, a, b);
    if (op == OP_DIV_TRUNC)
        return tbi_apply(graph, OP_TRUNC, half, quotient, TB_NO_VALUE);
    tb_value rest = tbi_apply(graph, OP_FMOD, TB_F32, a, b);
    tb_value floored_rest = tbi_apply(graph, OP_REMAINDER, TB_F32, a, b);
    tb_value borrow = tbi_cast(graph, tbi_apply(graph, OP_NE, TB_BOOL, rest, floored_rest), TB_F32);
    tb_value whole = rounded(graph, OP_DIV, half, rounded(graph, OP_SUB, half, a, rest), b);
    whole = rounded(graph, OP_SUB, half, whole, borrow);
    /* To the nearest, with ties down. Adding zero takes the sign off the -0 that ceil gives. */
    whole = tbi_apply_number(graph, OP_SUB, TB_F32, whole, 0.5);
    whole = tbi_apply(graph, OP_CEIL, TB_F32, whole, TB_NO_VALUE);
    whole = tbi_apply_number(graph, OP_ADD, half, whole, 0);
    tb_value by_zero = tbi_apply(graph, OP_EQ, TB_BOOL, tbi_number_like(graph, a, 0), b);
    return tbi_scalar_op(graph, OP_WHERE, half, by_zero, quotient, whole);
}

/* As in PyTorch, a single factor or divisor of halves keeps the precision of f32. */
static tb_value combine(tb_graph *graph, tbi_op op, tb_dtype dtype, tb_value a, tb_value b) {
    const tbi_node *left = tbi_node_of(graph, a), *right = tbi_node_of(graph, b);
    tbi_shape shape = left->shape;
    if (!tbi_broadcast(graph, tbi_ops[op].name, &shape, &right->shape))
        return TB_NO_VALUE;
    bool to_whole = op == OP_DIV_TRUNC || op == OP_DIV_FLOOR;
    bool scales = right->count == 1 && (op == OP_MUL || op == OP_DIV || to_whole);
    a = op == OP_MUL && left->weak ? tbi_widen(graph, a, dtype) : operand_of(graph, a, dtype);
    a = tbi_expand(graph, a, &shape);
    b = scales ? tbi_widen(graph, b, dtype) : operand_of(graph, b, dtype);
    if (to_whole && tbi_is_half(dtype) && !scales)
        return whole_quotient(graph, op, dtype, a, b);
    return tbi_apply(graph, op, tbi_ops[op].rule == TBI_PREDICATE ? TB_BOOL : dtype, a, b);
}

static tb_dtype binary_dtype(tb_graph *graph, tbi_op op, tb_value a, tb_value b) {
    const char *name = tbi_ops[op].name;
    if (!tbi_accept(graph, name, a) || !tbi_accept(graph, name, b))
        return TB_DTYPE_NONE;
    return working_dtype(graph, op, tbi_promote(graph, name, 2, (tb_value[]){a, b}));
}

static bool are_numbers(const tb_graph *graph, tb_value a, tb_value b) {
    return tbi_node_of(graph, a)->weak && tbi_node_of(graph, b)->weak;
}

/* But for f16, PyTorch takes a root for a plain exponent of 0.5 or -0.5, which differs from pow at
 * -0 and -inf. A plain number can always be fetched without a wait. */
static tb_value as_root(tb_graph *graph, tb_value x, tb_value exponent) {
    const tbi_node *node = tbi_node_of(graph, exponent);
    const double *half =
        node->weak && node->dtype == TB_F64 ? tb_value_fetch(graph, exponent) : NULL;
    if (!half || (*half != 0.5 && *half != -0.5))
        return TB_NO_VALUE;
    return tb_unary(graph, *half > 0 ? TB_SQRT : TB_RSQRT, x);
}

tb_value tb_binary(tb_graph *graph, tb_binary_op binary, tb_value a, tb_value b) {
    tbi_sizes sizes;
    if (TBI_UNCUT(graph, &sizes, &a, &b))
        return tbi_cut(graph, tb_binary(graph, binary, a, b), &sizes);
    tbi_op op = tbi_op_of_binary(binary);
    if (tbi_building(graph) && op == OP_NONE)
        return TBI_REJECT(graph, "binary: %d is not a tb_binary_op", (int)binary);
    tb_dtype dtype = binary_dtype(graph, op, a, b);
    if (!dtype)
        return TB_NO_VALUE;
    if (are_numbers(graph, a, b))
        return on_numbers(graph, op, dtype, a, b);
    tb_value root = op == OP_POW && dtype != TB_F16 ? as_root(graph, a, b) : TB_NO_VALUE;
    return root ? root : combine(graph, op, dtype, a, b);
}

static tb_value add_scaled(tb_graph *graph, tb_binary_op binary, tb_value a, tb_value b,
                           tb_value alpha) {
    tbi_sizes sizes;
    if (TBI_UNCUT(graph, &sizes, &a, &b))
        return tbi_cut(graph, add_scaled(graph, binary, a, b, alpha), &sizes);
    if (!alpha)
        return tb_binary(graph, binary, a, b);
    tbi_op op = tbi_op_of_binary(binary);
    const char *name = tbi_ops[op].name;
    tb_dtype dtype = binary_dtype(graph, op, a, b);
    const tbi_node *factor = dtype ? tbi_accept_real(graph, name, alpha) : NULL;
    if (!factor)
        return TB_NO_VALUE;
    if (factor->shape.rank)
        return TBI_REJECT(graph, "%s: alpha must be one number, not of shape %s", name,
                          TBI_SHAPE_TEXT(factor->shape));
    if (tbi_is_float(factor->dtype) && !tbi_is_float(dtype))
        return TBI_REJECT(graph, "%s: alpha must not be a float for %s operands", name,
                          tb_dtype_name(dtype));
    tbi_scalar known;
    if (tbi_known_number(graph, alpha, TB_F64, &known) && known.f == 1)
        return tb_binary(graph, binary, a, b);
    if (are_numbers(graph, a, b))
        return tb_binary(graph, binary, a, tb_binary(graph, TB_MUL, b, alpha));
    tbi_shape shape = tbi_node_of(graph, a)->shape;
    if (!tbi_broadcast(graph, name, &shape, &tbi_node_of(graph, b)->shape))
        return TB_NO_VALUE;
    b = operand_of(graph, b, dtype);
    b = tbi_apply(graph, OP_MUL, tbi_compute_dtype(dtype), b, operand_of(graph, alpha, dtype));
    return tbi_apply(graph, op, dtype, tbi_expand(graph, operand_of(graph, a, dtype), &shape), b);
}

tb_value tb_add(tb_graph *graph, tb_value a, tb_value b, tb_value alpha) {
    return add_scaled(graph, TB_ADD, a, b, alpha);
}

tb_value tb_sub(tb_graph *graph, tb_value a, tb_value b, tb_value alpha) {
    return add_scaled(graph, TB_SUB, a, b, alpha);
}

static bool broadcast_all(tb_graph *graph, const char *name, const tb_value *three,
                          tbi_shape *shape) {
    *shape = (tbi_shape){0};
    for (int i = 0; i < 3; i++)
        if (!tbi_broadcast(graph, name, shape, &tbi_node_of(graph, three[i])->shape))
            return false;
    return true;
}

tb_value tb_where(tb_graph *graph, tb_value condition, tb_value a, tb_value b) {
    tbi_sizes sizes;
    if (TBI_UNCUT(graph, &sizes, &condition, &a, &b))
        return tbi_cut(graph, tb_where(graph, condition, a, b), &sizes);
    const tbi_node *test = tbi_accept(graph, "where", condition);
    if (!test || !tbi_accept(graph, "where", a) || !tbi_accept(graph, "where", b))
        return TB_NO_VALUE;
    if (test->dtype != TB_BOOL)
        return TBI_REJECT(graph, "where: the condition is %s, not bool",
                          tb_dtype_name(test->dtype));
    tb_value in[] = {condition, a, b};
    tb_dtype dtype = tbi_promote(graph, "where", 2, in + 1);
    tbi_shape shape;
    if (!dtype || !broadcast_all(graph, "where", in, &shape))
        return TB_NO_VALUE;
    for (int i = 0; i < 3; i++)
        in[i] = tbi_expand(graph, i ? operand_of(graph, in[i], dtype) : in[i], &shape);
    return tbi_scalar_op(graph, OP_WHERE, dtype, in[0], in[1], in[2]);
}

tb_value tb_clamp(tb_graph *graph, tb_value x, tb_value low, tb_value high) {
    tbi_sizes sizes;
    if (TBI_UNCUT(graph, &sizes, &x, &low, &high))
        return tbi_cut(graph, tb_clamp(graph, x, low, high), &sizes);
    tb_value in[] = {x, low, high};
    tb_dtype dtype =
        tbi_accept(graph, "clamp", x) ? tbi_promote(graph, "clamp", 3, in) : TB_DTYPE_NONE;
    tbi_shape shape;
    if (!dtype || !broadcast_all(graph, "clamp", in, &shape))
        return TB_NO_VALUE;
    x = tbi_expand(graph, tbi_convert(graph, x, dtype), &shape);
    if (low)
        x = tbi_apply(graph, OP_MAXIMUM, dtype, x, tbi_convert(graph, low, dtype));
    if (high)
        x = tbi_apply(graph, OP_MINIMUM, dtype, x, tbi_convert(graph, high, dtype));
    return tbi_fresh(graph, x);
}

tb_value tb_cast(tb_graph *graph, tb_value x, tb_dtype dtype) {
    tbi_sizes sizes;
    if (TBI_UNCUT(graph, &sizes, &x))
        return tbi_cut(graph, tb_cast(graph, x, dtype), &sizes);
    const tbi_node *node = tbi_accept(graph, "cast", x);
    if (!node || !tbi_accept_dtype(graph, "cast", dtype))
        return TB_NO_VALUE;
    if ((node->dtype == TB_C64) != (dtype == TB_C64))
        return tbi_graph_fail(graph, TB_ERROR_UNSUPPORTED, "cast: no conversion from %s to %s",
                              tb_dtype_name(node->dtype), tb_dtype_name(dtype));
    return tbi_convert(graph, x, dtype);
}

tb_value tb_check(tb_graph *graph, tb_value x, tb_value ok, const char *message) {
    if (tbi_is_cut(graph, x) || tbi_is_cut(graph, ok))
        return tbi_counted_check(graph, x, ok, message);
    const tbi_node *node = tbi_accept_real_tensor(graph, "check", &x);
    const tbi_node *test = tbi_accept_tensor(graph, "check", &ok);
    if (!node || !test)
        return TB_NO_VALUE;
    if (!message)
        return TBI_REJECT(graph, "check: the message is NULL");
    if (test->dtype != TB_BOOL || !tbi_expands_to(&test->shape, &node->shape))
        return TBI_REJECT(graph, "check: the condition is %s %s, not bool %s",
                          tb_dtype_name(test->dtype), TBI_SHAPE_TEXT(test->shape),
                          TBI_SHAPE_TEXT(node->shape));
    if (tbi_always_holds(graph, ok))
        return tbi_fresh(graph, x);
    return tbi_check(graph, x, tbi_expand(graph, ok, &node->shape), message);
}

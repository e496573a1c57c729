/* The instructions that read sizes and compute with them, as Python does with its numbers. */
#include <math.h>

#include "graph/recording/routine.h"

static tbi_result integer(int64_t number) {
    return (tbi_result){.kind = TBI_IS_INTEGER, .integer = number};
}

static tbi_result real(double number) {
    return (tbi_result){.kind = TBI_IS_REAL, .real = number};
}

static tbi_result refuse(const tbi_played *p, const char *reason) {
    return integer(
        tbi_graph_fail(p->graph, TB_ERROR_ARGUMENT, "arithmetic on these sizes %s", reason));
}

static tbi_result checked(const tbi_played *p, bool overflows, int64_t number) {
    return overflows ? refuse(p, "overflows") : integer(number);
}

static tbi_result counted(tbi_size size) {
    return (tbi_result){.kind = TBI_IS_INTEGER, .integer = size.factor, .count = size.count};
}

#define NUMBER(i) tbi_counted_at(p, i, 0)
#define SIZE(i) tbi_size_at(p, i, 0)
#define INTEGER(i) tbi_integer_at(p, i, 0)
#define REAL(i) tbi_real_at(p, i, 0)

static bool are_integers(const tbi_played *p) {
    return NUMBER(0).kind == TBI_IS_INTEGER && NUMBER(1).kind == TBI_IS_INTEGER;
}

/* Whether the operands are integers of which one depends on data. */
static bool are_counted(const tbi_played *p) {
    return (NUMBER(0).count || NUMBER(1).count) && are_integers(p) &&
           (SIZE(0).count || SIZE(1).count);
}

static tbi_result on_device(const tbi_played *p, tbi_op op) {
    return counted(tbi_size_apply(p->graph, op, SIZE(0), SIZE(1)));
}

static tbi_result size(const tbi_played *p) {
    const tbi_sizes sizes = tbi_sizes_of(p->graph, tbi_value_at(p, 0, 0));
    const int64_t axis = INTEGER(1);
    return axis >= 0 && axis < sizes.rank ? counted(sizes.dims[axis]) : integer(tbi_malformed(p));
}

/* The only element of a value. An integer with bounds, such as a mask's sum, becomes a count. */
static tbi_result item(const tbi_played *p) {
    const tb_value value = tbi_value_at(p, 0, 0);
    tbi_settle(p->graph, "item", value);
    const tbi_node *node = tbi_node_of(p->graph, value);
    if (node->count != 1 || node->dtype == TB_C64)
        return integer(tbi_graph_fail(p->graph, TB_ERROR_ARGUMENT, "%s %s is no single number",
                                      tb_dtype_name(node->dtype), TBI_SHAPE_TEXT(node->shape)));
    tbi_size traced[TBI_MOST_TRACED];
    if (!node->constant && node->dtype == TB_I64 && tbi_trace_sizes(p->graph, value, traced))
        return counted(traced[0]);
    const void *element = tb_value_fetch(p->graph, value);
    if (!element)
        return integer(0);
    const tbi_scalar number = tbi_scalar_load(node->dtype, element, 0);
    return tbi_is_float(node->dtype) ? real(number.f)
                                     : checked(p, node->dtype == TB_U64 && number.i < 0, number.i);
}

static tbi_result require(const tbi_played *p) {
    return integer(INTEGER(0) ||
                   tbi_graph_fail(p->graph, TB_ERROR_ARGUMENT, "%s", tbi_text_with(p, 1)));
}

#define ARITHMETIC(name, sign, op)                                                           \
    static tbi_result name(const tbi_played *p) {                                            \
        if (are_counted(p))                                                                  \
            return on_device(p, op);                                                         \
        if (!are_integers(p))                                                                \
            return real(REAL(0) sign REAL(1));                                               \
        int64_t number;                                                                      \
        const bool overflows = __builtin_##name##_overflow(INTEGER(0), INTEGER(1), &number); \
        return checked(p, overflows, number);                                                \
    }
ARITHMETIC(add, +, OP_ADD)
ARITHMETIC(sub, -, OP_SUB)
ARITHMETIC(mul, *, OP_MUL)

static tbi_result divide(const tbi_played *p) {
    return REAL(1) == 0 ? refuse(p, "divides by zero") : real(REAL(0) / REAL(1));
}

/* Rounds down, so a remainder has the divisor's sign. */
static tbi_result divide_integers(const tbi_played *p, bool gives_remainder) {
    if (are_counted(p) && tbi_size_least(p->graph, SIZE(1)) > 0)
        return on_device(p, gives_remainder ? OP_REMAINDER : OP_DIV_FLOOR);
    const int64_t a = INTEGER(0), b = INTEGER(1);
    if (!b || (a == INT64_MIN && b == -1))
        return refuse(p, b ? "overflows" : "divides by zero");
    const bool goes_down = a % b && (a % b < 0) != (b < 0);
    return integer(gives_remainder ? a % b + (goes_down ? b : 0) : a / b - goes_down);
}

static tbi_result quotient(const tbi_played *p) {
    return divide_integers(p, false);
}

static tbi_result rest(const tbi_played *p) {
    return divide_integers(p, true);
}

static tbi_result power(const tbi_played *p) {
    if (!are_integers(p) || INTEGER(1) < 0)
        return real(pow(REAL(0), REAL(1)));
    int64_t number = 1, square = INTEGER(0);
    bool overflows = false;
    for (int64_t left = INTEGER(1); left && !overflows; left /= 2)
        overflows = (left % 2 && __builtin_mul_overflow(number, square, &number)) ||
                    (left > 1 && __builtin_mul_overflow(square, square, &square));
    return checked(p, overflows, number);
}

#define COMPARISON(name, sign, op)                                                           \
    static tbi_result name(const tbi_played *p) {                                            \
        if (are_counted(p))                                                                  \
            return on_device(p, op);                                                         \
        return integer(are_integers(p) ? INTEGER(0) sign INTEGER(1) : REAL(0) sign REAL(1)); \
    }
COMPARISON(equal, ==, OP_EQ)
COMPARISON(less, <, OP_LT)
COMPARISON(at_most, <=, OP_LE)

static bool are_counted_truths(const tbi_played *p) {
    bool are = are_counted(p);
    for (int i = 0; are && i < 2; i++)
        are = tbi_size_least(p->graph, SIZE(i)) >= 0 && tbi_size_most(p->graph, SIZE(i)) <= 1;
    return are;
}

static tbi_result both(const tbi_played *p) {
    return are_counted_truths(p) ? on_device(p, OP_MINIMUM) : integer(INTEGER(0) & INTEGER(1));
}

static tbi_result either(const tbi_played *p) {
    return are_counted_truths(p) ? on_device(p, OP_MAXIMUM) : integer(INTEGER(0) | INTEGER(1));
}

static tbi_result choose(const tbi_played *p) {
    if (NUMBER(1).kind == TBI_IS_INTEGER && NUMBER(2).kind == TBI_IS_INTEGER)
        return counted(tbi_size_choose(p->graph, SIZE(0), SIZE(1), SIZE(2)));
    const tbi_result first = tbi_number_at(p, 1, 0), second = tbi_number_at(p, 2, 0);
    return INTEGER(0) ? first : second;
}

static tbi_result rounded(const tbi_played *p, double (*rounding)(double)) {
    if (NUMBER(0).kind == TBI_IS_INTEGER)
        return NUMBER(0);
    const double whole = rounding(REAL(0));
    return fabs(whole) < 0x1p63 ? integer((int64_t)whole) : refuse(p, "overflows");
}

static tbi_result round_down(const tbi_played *p) {
    return rounded(p, floor);
}

static tbi_result round_to_even(const tbi_played *p) {
    return rounded(p, nearbyint);
}

static tbi_result root(const tbi_played *p) {
    return real(sqrt(REAL(0)));
}

const tbi_routine tbi_size_routines[] = {{"size", .compute = size},
                                         {"item", .compute = item},
                                         {"require", .compute = require},
                                         {"+", .compute = add},
                                         {"-", .compute = sub},
                                         {"*", .compute = mul},
                                         {"/", .compute = divide},
                                         {"//", .compute = quotient},
                                         {"%", .compute = rest},
                                         {"**", .compute = power},
                                         {"==", .compute = equal},
                                         {"<", .compute = less},
                                         {"<=", .compute = at_most},
                                         {"&", .compute = both},
                                         {"|", .compute = either},
                                         {"if", .compute = choose},
                                         {"floor", .compute = round_down},
                                         {"round", .compute = round_to_even},
                                         {"sqrt", .compute = root},
                                         {0}};

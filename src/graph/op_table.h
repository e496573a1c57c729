/* The primitives: one row each. Passes ask for an op's class, not for the op. */
#ifndef TOMBAC_GRAPH_OP_TABLE_H
#define TOMBAC_GRAPH_OP_TABLE_H

#include "tombac/ops.h"

typedef enum tbi_op_class {
    TBI_LEAF,
    TBI_VIEW,
    TBI_SCALAR,    /* an element from the same element of each input */
    TBI_LOOKUP,    /* like a scalar op, but it reads input 0 from memory, at places of its own */
    TBI_REDUCTION, /* fuses with the scalar ops before and after it */
    TBI_JOIN,      /* its inputs' kernels write straight into its buffer */
    TBI_ANCHOR,    /* has a kernel of its own, chosen by the back end */
    TBI_COMPOSITE, /* decomposed, unless the back end has a kernel for it */
    TBI_CONTROL    /* a loop or a branch, or one of its results (graph/control.h) */
} tbi_op_class;

/* How the builder turns the promoted dtype of the operands into the op's own. */
typedef enum tbi_dtype_rule {
    TBI_KEEPS,    /* any dtype */
    TBI_NUMERIC,  /* not bool */
    TBI_FLOATS,   /* integers and bools become f32 */
    TBI_BITS,     /* integers and bools only */
    TBI_PREDICATE /* any dtype; the result is bool */
} tbi_dtype_rule;

/* X(op, name, rule). Each has a public twin, TB_<op>. */
#define TBI_UNARY_OPS(X)                        \
    X(NEG, "neg", TBI_NUMERIC)                  \
    X(ABS, "abs", TBI_NUMERIC)                  \
    X(SIGN, "sign", TBI_KEEPS)                  \
    X(NOT, "not", TBI_BITS)                     \
    X(FLOOR, "floor", TBI_NUMERIC)              \
    X(CEIL, "ceil", TBI_NUMERIC)                \
    X(ROUND, "round", TBI_NUMERIC)              \
    X(TRUNC, "trunc", TBI_NUMERIC)              \
    X(RECIPROCAL, "reciprocal", TBI_FLOATS)     \
    X(SQRT, "sqrt", TBI_FLOATS)                 \
    X(RSQRT, "rsqrt", TBI_FLOATS)               \
    X(EXP, "exp", TBI_FLOATS)                   \
    X(EXPM1, "expm1", TBI_FLOATS)               \
    X(LOG, "log", TBI_FLOATS)                   \
    X(LOG1P, "log1p", TBI_FLOATS)               \
    X(LOG2, "log2", TBI_FLOATS)                 \
    X(LOG10, "log10", TBI_FLOATS)               \
    X(SIN, "sin", TBI_FLOATS)                   \
    X(COS, "cos", TBI_FLOATS)                   \
    X(TAN, "tan", TBI_FLOATS)                   \
    X(ASIN, "asin", TBI_FLOATS)                 \
    X(ACOS, "acos", TBI_FLOATS)                 \
    X(ATAN, "atan", TBI_FLOATS)                 \
    X(SINH, "sinh", TBI_FLOATS)                 \
    X(COSH, "cosh", TBI_FLOATS)                 \
    X(TANH, "tanh", TBI_FLOATS)                 \
    X(ASINH, "asinh", TBI_FLOATS)               \
    X(ACOSH, "acosh", TBI_FLOATS)               \
    X(ATANH, "atanh", TBI_FLOATS)               \
    X(ERF, "erf", TBI_FLOATS)                   \
    X(ISNAN, "isnan", TBI_PREDICATE)            \
    X(ISINF, "isinf", TBI_PREDICATE)            \
    X(RELU, "relu", TBI_NUMERIC)                \
    X(SIGMOID, "sigmoid", TBI_FLOATS)           \
    X(SILU, "silu", TBI_FLOATS)                 \
    X(GELU, "gelu", TBI_FLOATS)                 \
    X(GELU_TANH, "gelu_tanh", TBI_FLOATS)       \
    X(HARD_SIGMOID, "hard_sigmoid", TBI_FLOATS) \
    X(HARD_SWISH, "hard_swish", TBI_FLOATS)

#define TBI_BINARY_OPS(X)                  \
    X(ADD, "add", TBI_KEEPS)               \
    X(SUB, "sub", TBI_NUMERIC)             \
    X(MUL, "mul", TBI_KEEPS)               \
    X(DIV, "div", TBI_FLOATS)              \
    X(DIV_TRUNC, "div_trunc", TBI_NUMERIC) \
    X(DIV_FLOOR, "div_floor", TBI_NUMERIC) \
    X(FMOD, "fmod", TBI_NUMERIC)           \
    X(REMAINDER, "remainder", TBI_NUMERIC) \
    X(POW, "pow", TBI_NUMERIC)             \
    X(ATAN2, "atan2", TBI_FLOATS)          \
    X(MINIMUM, "minimum", TBI_KEEPS)       \
    X(MAXIMUM, "maximum", TBI_KEEPS)       \
    X(EQ, "eq", TBI_PREDICATE)             \
    X(NE, "ne", TBI_PREDICATE)             \
    X(LT, "lt", TBI_PREDICATE)             \
    X(LE, "le", TBI_PREDICATE)             \
    X(GT, "gt", TBI_PREDICATE)             \
    X(GE, "ge", TBI_PREDICATE)             \
    X(AND, "and", TBI_BITS)                \
    X(OR, "or", TBI_BITS)                  \
    X(XOR, "xor", TBI_BITS)                \
    X(SHIFT_LEFT, "shift_left", TBI_BITS)  \
    X(SHIFT_RIGHT, "shift_right", TBI_BITS)

/* An operand's role, which is also its place among a node's inputs and a kernel's operands. Roles
 * that may be left out come last; attention has several, and tbi_attention_place finds those.
 * Roles marked with a back end are added by its packing or merges. */
enum { TBI_DATA, TBI_WEIGHTS, TBI_WEIGHT_FACTORS /* CPU */, TBI_ADDEND /* GPU */ };
enum { TBI_INDICES = 1, TBI_UPDATES };
enum { TBI_ENDS = 1 };
enum { TBI_SCALE = 1, TBI_ZERO_POINT };
/* Of BLOCK_MATMUL, after its data. DEQUANTIZE_BLOCKS has none, so there each is one place earlier.
 */
enum { TBI_CODES = 1, TBI_SCALES, TBI_OFFSETS, TBI_SUPER_SCALES, TBI_FILTER_SCALES /* GPU */ };
enum { TBI_GROUP_ENDS = 2, TBI_GROUP_FACTORS /* CPU */ };
enum { TBI_BOXES = 1, TBI_PICTURES };
enum { TBI_BOX_COUNT = 2, TBI_IOU_THRESHOLD, TBI_SCORE_THRESHOLD };
enum { TBI_ROOTS = 1 /* both back ends */, TBI_TAPER /* likewise */ };
enum {
    TBI_QUERIES,
    TBI_KEYS,
    TBI_VALUES,
    TBI_MASK,
    TBI_LENGTHS,
    TBI_SINKS,
    TBI_KEY_BOUNDS /* GPU */
};
enum {
    TBI_FIRST_HIDDEN = 2,
    TBI_FIRST_CELL,
    TBI_STEP_COUNTS,
    TBI_GATE_VECTOR,
    TBI_PROJECTION,
    TBI_RECURRENT_ROLES
};
enum { TBI_MAX_ROLES = 8 }; /* of one op */

typedef struct tbi_operand_role {
    const char *name;
    bool in_precision; /* it is cast to the precision that the op works in */
} tbi_operand_role;

/* X(op, name, class, roles). graph.h says what each op means, at its constructor, and op_table.c
 * has the lists of roles. The operands of scalar ops and concats have none. */
#define TBI_OTHER_OPS(X)                                                              \
    X(INPUT, "input", TBI_LEAF, NULL)                                                 \
    X(CONSTANT, "constant", TBI_LEAF, NULL)                                           \
    X(PARAM, "param", TBI_LEAF, NULL)                                                 \
    X(IOTA, "iota", TBI_LEAF, NULL)                                                   \
    X(VARIABLE, "variable", TBI_LEAF, NULL)                                           \
    X(LOOP, "loop", TBI_CONTROL, NULL)                                                \
    X(IF, "if", TBI_CONTROL, NULL)                                                    \
    X(PROJECTION, "projection", TBI_CONTROL, NULL)                                    \
    X(VIEW, "view", TBI_VIEW, NULL)                                                   \
    X(CUT, "cut", TBI_VIEW, NULL)                                                     \
    X(COPY, "copy", TBI_SCALAR, NULL)                                                 \
    X(CAST, "cast", TBI_SCALAR, NULL)                                                 \
    X(WHERE, "where", TBI_SCALAR, NULL)                                               \
    X(PHILOX, "philox", TBI_SCALAR, NULL)                                             \
    X(CHECK, "check", TBI_SCALAR, NULL)                                               \
    X(BITCAST, "bitcast", TBI_SCALAR, NULL)                                           \
    X(SATURATE, "saturate", TBI_SCALAR, NULL)                                         \
    X(QUANTIZE, "quantize", TBI_SCALAR, NULL)                                         \
    X(DEQUANTIZE, "dequantize", TBI_SCALAR, NULL)                                     \
    X(PAD, "pad", TBI_LOOKUP, data_roles)                                             \
    X(GATHER, "gather", TBI_LOOKUP, indexed_roles)                                    \
    X(REDUCE, "reduce", TBI_REDUCTION, data_roles)                                    \
    X(CONCAT, "concat", TBI_JOIN, NULL)                                               \
    X(MATMUL, "matmul", TBI_ANCHOR, product_roles)                                    \
    X(CONV, "conv", TBI_ANCHOR, product_roles)                                        \
    X(BLOCK_MATMUL, "block_matmul", TBI_ANCHOR, block_roles)                          \
    X(POOL, "pool", TBI_ANCHOR, data_roles)                                           \
    X(RECURRENT, "recurrent", TBI_ANCHOR, rnn_roles)                                  \
    X(SCAN, "scan", TBI_ANCHOR, data_roles)                                           \
    X(ARGSORT, "argsort", TBI_ANCHOR, data_roles)                                     \
    X(SCATTER, "scatter", TBI_ANCHOR, indexed_roles)                                  \
    X(SPREAD, "spread", TBI_ANCHOR, spread_roles)                                     \
    X(NMS, "nms", TBI_ANCHOR, nms_roles)                                              \
    X(ROI, "roi", TBI_ANCHOR, roi_roles)                                              \
    X(FFT, "fft", TBI_ANCHOR, fft_roles)                                              \
    X(SOLVE, "solve", TBI_ANCHOR, data_roles)                                         \
    X(GROUPED_MATMUL, "grouped_matmul", TBI_COMPOSITE, grouped_roles)                 \
    X(DEQUANTIZE_BLOCKS, "dequantize_blocks", TBI_COMPOSITE, block_roles + TBI_CODES) \
    X(SOFTMAX, "softmax", TBI_COMPOSITE, data_roles)                                  \
    X(ATTENTION, "attention", TBI_COMPOSITE, attention_roles)

/* X(op, name): these stand only in kernel descriptions (plan/kernel.h). */
#define TBI_KERNEL_OPS(X) \
    X(LOAD, "load")       \
    X(STORE, "store")     \
    X(RESULT, "result")

#define TBI_OP_ENUM(op, ...) OP_##op,
typedef enum tbi_op {
    OP_NONE,
    TBI_UNARY_OPS(TBI_OP_ENUM) TBI_BINARY_OPS(TBI_OP_ENUM) TBI_OTHER_OPS(TBI_OP_ENUM)
        TBI_KERNEL_OPS(TBI_OP_ENUM) OP_COUNT
} tbi_op;
#undef TBI_OP_ENUM

typedef struct tbi_op_info {
    const char *name;
    tbi_op_class op_class;
    tbi_dtype_rule rule;
    int arity;                     /* of the unary and binary ops; else 0 */
    const tbi_operand_role *roles; /* indexed by role; may be NULL */
} tbi_op_info;

extern const tbi_op_info tbi_ops[OP_COUNT];

/* OP_NONE for a value outside the public enum. */
tbi_op tbi_op_of_unary(tb_unary_op op);
tbi_op tbi_op_of_binary(tb_binary_op op);
/* The binary op that TB_SUM, TB_PROD, TB_MAX or TB_MIN repeats. */
tbi_op tbi_op_of_reduction(int64_t reduction);

#endif

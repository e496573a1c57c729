#include "graph/op_table.h"

#define UNARY(op, name, rule) [OP_##op] = {name, TBI_SCALAR, rule, 1},
#define BINARY(op, name, rule) [OP_##op] = {name, TBI_SCALAR, rule, 2},
#define OTHER(op, name, op_class) [OP_##op] = {name, op_class, TBI_KEEPS, 0},
#define KERNEL(op, name) OTHER(op, name, TBI_LEAF)
#define TWIN(op, ...) \
    case TB_##op: return OP_##op;

const tbi_op_info tbi_ops[OP_COUNT] = {KERNEL(NONE, "none") TBI_UNARY_OPS(UNARY) TBI_BINARY_OPS(
    BINARY) TBI_OTHER_OPS(OTHER) TBI_KERNEL_OPS(KERNEL)};

tbi_op tbi_op_of_unary(tb_unary_op op) {
    switch (op) { TBI_UNARY_OPS(TWIN) }
    return OP_NONE;
}

tbi_op tbi_op_of_binary(tb_binary_op op) {
    switch (op) { TBI_BINARY_OPS(TWIN) }
    return OP_NONE;
}

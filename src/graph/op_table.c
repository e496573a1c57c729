#include "graph/op_table.h"

static const tbi_operand_role data_roles[] = {[TBI_DATA] = {"data", true}};
static const tbi_operand_role product_roles[] = {[TBI_DATA] = {"data", true},
                                                 [TBI_WEIGHTS] = {"weights", true},
                                                 [TBI_WEIGHT_FACTORS] = {"weight factors"},
                                                 [TBI_ADDEND] = {"addend"}};
static const tbi_operand_role block_roles[TBI_MAX_ROLES] = {
    [TBI_DATA] = {"data", true},
    [TBI_CODES] = {"codes"},
    [TBI_SCALES] = {"scales"},
    [TBI_OFFSETS] = {"offsets"},
    [TBI_SUPER_SCALES] = {"super-scales"},
    [TBI_FILTER_SCALES] = {"filter scales"}};
static const tbi_operand_role rnn_roles[] = {
    [TBI_DATA] = {"inputs", true},          [TBI_WEIGHTS] = {"recurrence", true},
    [TBI_FIRST_HIDDEN] = {"first hidden"},  [TBI_FIRST_CELL] = {"first cell"},
    [TBI_STEP_COUNTS] = {"step counts"},    [TBI_GATE_VECTOR] = {"gate vector"},
    [TBI_PROJECTION] = {"projection", true}};
static const tbi_operand_role indexed_roles[] = {
    [TBI_DATA] = {"data", true}, [TBI_INDICES] = {"indices"}, [TBI_UPDATES] = {"updates", true}};
static const tbi_operand_role spread_roles[] = {[TBI_DATA] = {"data", true}, [TBI_ENDS] = {"ends"}};
static const tbi_operand_role nms_roles[] = {[TBI_DATA] = {"scores"},
                                             [TBI_BOXES] = {"boxes"},
                                             [TBI_BOX_COUNT] = {"box count"},
                                             [TBI_IOU_THRESHOLD] = {"IoU threshold"},
                                             [TBI_SCORE_THRESHOLD] = {"score threshold"}};
static const tbi_operand_role roi_roles[] = {
    [TBI_DATA] = {"data", true}, [TBI_BOXES] = {"boxes"}, [TBI_PICTURES] = {"pictures"}};
static const tbi_operand_role fft_roles[] = {
    [TBI_DATA] = {"data", true}, [TBI_ROOTS] = {"roots"}, [TBI_TAPER] = {"taper"}};
static const tbi_operand_role grouped_roles[] = {[TBI_DATA] = {"data", true},
                                                 [TBI_WEIGHTS] = {"weights", true},
                                                 [TBI_GROUP_ENDS] = {"ends"},
                                                 [TBI_GROUP_FACTORS] = {"weight factors"}};
static const tbi_operand_role attention_roles[] = {
    [TBI_QUERIES] = {"queries", true}, [TBI_KEYS] = {"keys", true},
    [TBI_VALUES] = {"values", true},   [TBI_MASK] = {"mask"},
    [TBI_LENGTHS] = {"lengths"},       [TBI_SINKS] = {"sinks"},
    [TBI_KEY_BOUNDS] = {"key bounds"}};

#define UNARY(op, name, rule) [OP_##op] = {name, TBI_SCALAR, rule, 1, NULL},
#define BINARY(op, name, rule) [OP_##op] = {name, TBI_SCALAR, rule, 2, NULL},
#define OTHER(op, name, op_class, roles) [OP_##op] = {name, op_class, TBI_KEEPS, 0, roles},
#define KERNEL(op, name) OTHER(op, name, TBI_LEAF, NULL)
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

tbi_op tbi_op_of_reduction(int64_t reduction) {
    static const tbi_op ops[] = {
        [TB_SUM] = OP_ADD, [TB_PROD] = OP_MUL, [TB_MAX] = OP_MAXIMUM, [TB_MIN] = OP_MINIMUM};
    return ops[reduction];
}

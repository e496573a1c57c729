/* Merges the sum of two pointwise products, as where a residual block has a convolution in its
 * shortcut. That is one product over the channels of both, so it needs no template of its own.
 * Products of bytes cannot be added so, since each has its own scales. */
#include "gpu/cuda/merges/matching.h"
#include "gpu/cuda/product/packing.h"

typedef struct sum {
    tbi_gpu_product first, second;
    const tbi_instr *link; /* the load by which the second gets the result of the first */
} sum;

/* Whether the product's result, its bias and `term` are added up before anything else is done. */
static bool adds_up(const tbi_gpu_product *p, const tbi_instr *term) {
    return p->epilogue.bias && tbi_adds_to_result(p->job.kernel, p->epilogue.bias) &&
           tbi_adds_to_result(p->job.kernel, term);
}

/* The kernel's store, if all that it does is to store its result plus its bias; else NULL. */
static const tbi_instr *store_of_biased(const tbi_gpu_product *p) {
    const tbi_kernel *k = p->job.kernel;
    const tbi_instr *store = tbi_only_instr(k, OP_STORE), *add = tbi_only_instr(k, OP_ADD);
    return store && tbi_instr_input(k, store, 0) == add && adds_up(p, add) ? store : NULL;
}

static bool match(tbi_unit *unit, const tbi_kernel *first) {
    sum m;
    if (!tbi_match_hopper_pair(unit, first, &m.first, &m.second) || m.first.added.blocks ||
        tbi_is_byte(m.first.dtype))
        return false;
    const tbi_plan *plan = unit->schedule->plan;
    const tbi_kernel *second = m.second.job.kernel;
    const tbi_instr *store = store_of_biased(&m.first);
    const int between = store ? tbi_access_of(first, store)->buffer : -1;
    m.link = store && tbi_is_private(plan, between) ? tbi_load_from(second, between) : NULL;
    return m.link && m.link->op == OP_LOAD && adds_up(&m.second, m.link) &&
           tbi_store_behind(plan, first, tbi_access_of(second, m.link)) &&
           (tbi_is_pointwise(&m.first.window) || tbi_is_pointwise(&m.second.window)) &&
           m.first.filters == m.second.filters && m.first.block_bytes == m.second.block_bytes &&
           tbi_keep_state(unit, &m, sizeof m);
}

static tb_value bias_of(const tbi_gpu_product *p) {
    const tbi_access *access = &p->job.kernel->accesses[p->epilogue.bias->access];
    tbi_view view = tbi_view_dense(&(tbi_shape){1, {p->filters}});
    view.offset = access->view.offset;
    return tbi_view_of(p->job.plan->graph, tbi_plan_constant(p->job.plan, access->buffer), &view);
}

static tbi_access constant_access(tbi_plan *plan, tb_value value) {
    return (tbi_access){.buffer = tbi_plan_add_constant(plan, value),
                        .view = tbi_view_dense(&tbi_node_of(plan->graph, value)->shape)};
}

/* Makes a kernel with the epilogue of the second, and with both weights and both biases as one. A
 * product with a stride keeps its place as the anchor, and the other becomes its addend. */
static void pack(tbi_unit *unit) {
    const sum *m = unit->state;
    tbi_plan *plan = unit->schedule->plan;
    const tbi_gpu_product *added = tbi_is_pointwise(&m->first.window) ? &m->first : &m->second;
    const tbi_gpu_product *own = added == &m->first ? &m->second : &m->first;
    const tbi_instr *bias = m->second.epilogue.bias;
    const tb_value weights[] = {tbi_weights_of(own), tbi_weights_of(added)};
    tbi_access operands[] = {
        [TBI_DATA] = own->job.kernel->operands[TBI_DATA],
        [TBI_WEIGHTS] =
            constant_access(plan, tbi_concat(plan->graph, tbi_weight_dtype(own), 2, weights, 1)),
        [TBI_WEIGHT_FACTORS] = {.buffer = -1},
        [TBI_ADDEND] = added->job.kernel->operands[TBI_DATA]};
    const tb_value biases = tbi_scalar_op(plan->graph, OP_ADD, bias->dtype, bias_of(&m->first),
                                          bias_of(&m->second), TB_NO_VALUE);
    tbi_kernel both = *m->second.job.kernel;
    both.anchor = own->job.kernel->anchor;
    both.operands = operands;
    both.operand_count = TBI_COUNT(operands);
    tbi_kernel *k = tbi_kernel_copy(&plan->arena, &both);
    if (!k)
        return;
    k->accesses[bias->access].buffer = tbi_plan_add_constant(plan, biases);
    k->accesses[bias->access].view.offset = 0;
    /* Adding this changes no number, so the compiler drops it. */
    k->instrs[m->link - both.instrs] = (tbi_instr){.op = OP_CONSTANT,
                                                   .dtype = m->link->dtype,
                                                   .in = {-1, -1, -1},
                                                   .access = -1,
                                                   .imm.f = -0.0};
    unit->kernel = k;
}

const tbi_merge tbi_sum_merge = {.match = match, .pack = pack};

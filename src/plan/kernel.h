/* A kernel's description: a loop domain, index maps and a scalar expression. The fusion pass
 * writes these, and a back end turns each into steps. */
#ifndef TOMBAC_PLAN_KERNEL_H
#define TOMBAC_PLAN_KERNEL_H

#include "graph/fault.h"

/* The fusion pass keeps every kernel within these. */
enum { TBI_MAX_INSTRS = 256, TBI_MAX_KERNEL_BUFFERS = 40 };

/* A buffer seen through a map from the kernel's linear index. Each access has its own shape; only
 * the number of elements is shared. */
typedef struct tbi_access {
    int buffer; /* in the plan; -1 for OP_IOTA */
    tbi_view view;
    /* OP_PAD: on each axis of the view, the positions first <= p < end lie in the buffer. */
    int64_t first[TBI_MAX_RANK], end[TBI_MAX_RANK];
    /* OP_GATHER: the index, checked against `extent`, times `step` is added to the offset. */
    int64_t extent, step;
} tbi_access;

/* One value of the expression. Operands are earlier instructions, -1 if unused. Registers hold
 * the compute dtype of `dtype`, and an integer wraps at its own width.
 *
 *   scalar ops   as in the graph, but there is no COPY. CHECK fills the record `imm.i` of the
 *                kernel's fault buffer unless in[1].
 *   CONSTANT     `imm`
 *   PARAM        parameter number `imm.i`
 *   IOTA         the offset that `access` gives, as i64
 *   LOAD         the element at `access`; `dtype` is its buffer's
 *   PAD          the same, or `imm` outside the buffer
 *   GATHER       the same, moved by the index in[0], for which it has the record `imm.i`
 *   RESULT       the anchor's result, before any rounding
 *   REDUCE       in[0] reduced over `length` by the tb_reduce_op `imm.i`
 *   STORE        writes in[0] to `access`, rounded to `dtype`, which is its buffer's */
typedef struct tbi_instr {
    tbi_op op;
    tb_dtype dtype;
    int in[3];
    int access; /* -1 if none; no two instructions share one */
    tbi_scalar imm;
    /* One value for each (outer, inner), where the others have one for each element. Its access
     * takes the index outer * kernel.inner + inner. Its operands are reduced too, but for that of a
     * REDUCE. Any instruction may read it, and then sees it broadcast along `length`. */
    bool reduced;
} tbi_instr;

typedef struct tbi_kernel {
    const char *label; /* the source nodes' names: never put this into generated code */

    /* The linear index runs over [outer, length, inner], which is never empty. Without a REDUCE,
     * that is [count, 1, 1]. A kernel with an anchor has no REDUCE. */
    int64_t outer, length, inner;
    int instr_count, access_count;
    tbi_instr *instrs;
    tbi_access *accesses;

    const tbi_node *anchor; /* NULL for a plain loop */
    int operand_count;
    tbi_access *operands; /* the anchor's, by role, each in its own shape */
    int result;           /* the dense buffer that an anchor without an epilogue fills; else -1 */
    int fault; /* the buffer of its fault records, of which an anchor's is the first; or -1 */
    /* It overwrites a tied input, so its place among the kernels matters beyond what it reads. A
     * scatter whose `result` is its data's buffer stores only its updates. */
    bool updates_input;
    /* Set if the anchor is a loop or a branch (passes/bodies.h). No back end sees such a kernel. It
     * has no instructions, and it also writes so many of its first operands. */
    const struct tbi_control *control;
    int written_operands;
} tbi_kernel;

static inline const tbi_instr *tbi_instr_input(const tbi_kernel *kernel, const tbi_instr *instr,
                                               int index) {
    return &kernel->instrs[instr->in[index]];
}

static inline const tbi_access *tbi_access_of(const tbi_kernel *kernel, const tbi_instr *instr) {
    return &kernel->accesses[instr->access];
}

/* The kernel's instruction with this op; NULL if it has none or several. */
const tbi_instr *tbi_only_instr(const tbi_kernel *kernel, tbi_op op);
/* The first instruction that stores to the buffer, or that loads from it; NULL if there is none. */
const tbi_instr *tbi_store_to(const tbi_kernel *kernel, int buffer);
const tbi_instr *tbi_load_from(const tbi_kernel *kernel, int buffer);
/* Whether the kernel reads the buffer, by an instruction or as an operand of its anchor. */
bool tbi_kernel_reads(const tbi_kernel *kernel, int buffer);
/* Each buffer that the kernel writes in turn, and then -1. `*cursor` starts as zero. */
int tbi_next_written(const tbi_kernel *kernel, int *cursor);
/* The same for those that it reads. */
int tbi_next_read(const tbi_kernel *kernel, int *cursor);
/* A copy that may be edited, or NULL with the arena failed. */
tbi_kernel *tbi_kernel_copy(tbi_arena *arena, const tbi_kernel *kernel);

#endif

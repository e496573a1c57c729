/* What attention.cl and attention_join.cl share. A `row` of the result is one query of one head of
 * one sequence. Its `peak` is its highest score so far, and its `total` the sum of its weights. */
#define NO_SCORE as_float(0xff800000u) /* minus infinity */
/* Each block that shares a row's keys leaves a record: its unscaled sums, its peak and its total.
 */
#define RECORD (VALUE_DEPTH + 2)

#define plus(a, b) ((a) + (b))
/* What scores are measured from. A row that has seen no key gets weights of zero. */
#define BASE(peak) ((peak) == NO_SCORE ? 0.0f : (peak))

/* Scores are multiplied by UNIT. For halves that may be log2(e), which saves an instruction. */
#if IN_BITS
#define UNIT 1.44269504f
#define weight_of tb_quick_exp2
#elif IS_HALF
#define UNIT 1.0f
#define weight_of(score) tb_quick_exp2((score)*1.44269504f)
#else
#define UNIT 1.0f
#define weight_of exp
#endif

#if HAS_SINKS
#define WITH_SINK(row, peak, total) \
    ((total) + weight_of(UNIT * sinks[sinks_at(TB_REM((row) / QUERIES, HEADS))] - (peak)))
#else
#define WITH_SINK(row, peak, total) (total)
#endif

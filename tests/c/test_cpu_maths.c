/* Holds the CPU's vector maths to the errors that docs/performance-cpu.md states.
 * TOMBAC_TEST_STRIDE=1 tries every float. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "cpu/simd/simd.h"
#include "graph/reference.h"
#include "support/harness.h"

enum { BATCH = 1021 };

/* The error is at most `epsilons` times 2^-23 times the larger of the result and `floor`. */
static const struct {
    tbi_op op;
    double epsilons, floor;
} bounds[] = {{OP_EXP, 1.5, FLT_MIN}, {OP_TANH, 2, FLT_MIN}, {OP_ERF, 2, FLT_MIN},
              {OP_SIGMOID, 3, 1e-29}, {OP_SILU, 3, 1e-29},   {OP_GELU, 2, 1},
              {OP_GELU_TANH, 2, 1},   {OP_SIN, 2, FLT_MIN},  {OP_COS, 2, FLT_MIN}};

static double error_of(int row, float x, float got) {
    double exact = tbi_reference_scalar(bounds[row].op, TB_F64, TB_F64, &(tbi_scalar){.f = x}).f;
    if (!isfinite((float)exact) || !isfinite(got))
        return got == (float)exact || (isnan(got) && isnan(exact)) ? 0 : INFINITY;
    return fabs(got - exact) / (FLT_EPSILON * fmax(fabs(exact), bounds[row].floor));
}

static void errors_stay_within_their_bounds(void **state) {
    (void)state;
    uint32_t stride = (uint32_t)test_setting("TOMBAC_TEST_STRIDE", 8191);
    bool within = true;
    for (int row = 0; row < TBI_COUNT(bounds); row++) {
        double worst = 0, where = 0;
        for (uint64_t bits = 0; bits <= UINT32_MAX;) {
            float x[BATCH] = {INFINITY, -INFINITY, FLT_MAX, -FLT_MAX}, y[BATCH];
            for (int i = 4; i < BATCH; i++, bits += stride)
                memcpy(&x[i], &(uint32_t){(uint32_t)bits}, sizeof *x);
            tbi_apply(tbi_routine_of(bounds[row].op, TB_F32), BATCH, y, x, NULL);
            for (int i = 0; i < BATCH; i++) {
                double error = error_of(row, x[i], y[i]);
                where = error > worst ? x[i] : where;
                worst = fmax(worst, error);
            }
        }
        print_message("%s on %s: %.2f epsilons, at %.9g\n", tbi_ops[bounds[row].op].name,
                      tbi_simd_in_use()->name, worst, where);
        within &= worst <= bounds[row].epsilons;
    }
    assert_true(within);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(errors_stay_within_their_bounds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

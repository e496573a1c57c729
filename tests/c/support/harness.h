/* Runs a graph on each test device and compares every element with the reference evaluator.
 *
 *     test_case *c = case_begin("relu of %s", tb_dtype_name(dtype));
 *     tb_value x = case_input(c, dtype, TB_DIMS(3, 67));
 *     case_check(c, tb_unary(c->graph, TB_RELU, x), EXACT, "y");
 *     case_run(c);
 *
 * Inputs and outputs lie between guard bytes, and outputs start out poisoned.
 *
 * TOMBAC_TEST_DEVICES     comma-separated; "cpu" if unset. "cuda:sm_80" and the like only compile.
 * TOMBAC_TEST_FULL=1      runs the extended cases on devices that compile kernels, too
 * TOMBAC_TEST_SAVED=1     runs each model after saving it to a .tombac file and loading that
 * TOMBAC_TEST_OPEN=1      runs each model with open sizes; 2: with only its batch open
 * TOMBAC_TEST_ONLY=TEXT   runs the cases whose name contains TEXT
 * TOMBAC_TEST_SHARD=I/N   runs every Nth case, to spread a program over processes
 * TOMBAC_TEST_KEEP_GOING=1  reports every failing case, and fails at the end
 * TOMBAC_TEST_VERBOSE=1   prints each case's name, and the plan of one that fails; 2: of all */
#ifndef TOMBAC_TESTS_HARNESS_H
#define TOMBAC_TESTS_HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "plan/backend.h"
#include "tombac/tombac.h"

/* A float may be off by `epsilons` of its dtype, times its own size plus `floor` plus `spread`
 * times the root mean square of its tensor. Other dtypes are always exact. */
typedef struct tolerance {
    double epsilons, floor, spread;
    tb_dtype unit; /* whose epsilon counts, if not the output's own */
} tolerance;

#define EXACT ((tolerance){.epsilons = 0})
#define ULPS(n) ((tolerance){.epsilons = (n)})
/* For results of sums, whose error follows their terms and not what is left after cancelling:
 * 32 epsilons in f32 and f64, 2 in halves or when the case's precision is lower. */
#define SUMS ((tolerance){.epsilons = -1, .spread = 1})

typedef struct case_output {
    tolerance allowed;
    const double *literal;
    tb_value overwrites; /* an input, or TB_NO_VALUE */
} case_output;

typedef struct test_case {
    tb_graph *graph;
    tb_options options; /* but for the device */
    bool strided;       /* inputs and outputs get reversed axes, gaps and an odd offset */
    tbi_openness
        open;      /* TBI_OPEN_ROWS opens the first axis of the first input, and more opens all */
    bool extended; /* too slow to compile in every run; see TOMBAC_TEST_FULL */
    bool only_on_cpu;    /* of what only the CPU promises */
    const char *fault;   /* the run must end in TB_ERROR_DATA, with this in its message */
    int most_kernels;    /* if not zero, a limit on the plan */
    const char *absent;  /* if not NULL, text that the plan must not have */
    const char *present; /* if not NULL, text that it must have */
    uint64_t random;     /* seeded from the name */
    /* Optional: makes each input in place of tb_input. */
    tb_value (*make_input)(tb_graph *graph, tb_dtype dtype, const void *values, int rank,
                           const int64_t *shape);

    char name[160];
    tbi_arena arena;
    TBI_LIST(const void *) inputs;
    TBI_LIST(case_output) outputs;
} test_case;

test_case *case_begin(const char *format, ...) TBI_PRINTF(1, 2);
/* Runs, compares and frees the case. */
void case_run(test_case *c);
void case_free(test_case *c);

/* Uniform in first <= n <= last. */
int64_t case_pick(test_case *c, int64_t first, int64_t last);
/* An input of random floats between -1 and 1, or integers between -9 and 9 (wrapped if unsigned).
 */
tb_value case_input(test_case *c, tb_dtype dtype, int rank, const int64_t *shape);
/* An input of random whole numbers, in any dtype. */
tb_value case_integers(test_case *c, tb_dtype dtype, int64_t first, int64_t last, int rank,
                       const int64_t *shape);
/* An input with a copy of the dense `values`. */
tb_value case_values(test_case *c, tb_dtype dtype, const void *values, int rank,
                     const int64_t *shape);
/* The same from doubles, which are cast. */
tb_value case_numbers(test_case *c, tb_dtype dtype, const double *numbers, int rank,
                      const int64_t *shape);
/* A constant like case_input, with floats multiplied by `scale`. */
tb_value case_constant(test_case *c, tb_dtype dtype, double scale, int rank, const int64_t *shape);
/* A constant like case_integers. */
tb_value case_constant_integers(test_case *c, tb_dtype dtype, int64_t first, int64_t last, int rank,
                                const int64_t *shape);

/* Makes `value` an output to compare, under a name that is new in this case. */
void case_check(test_case *c, tb_value value, tolerance allowed, const char *format, ...)
    TBI_PRINTF(4, 5);
/* Makes `value` an output that is given the tensor of `input`, to update in place. */
void case_update(test_case *c, tb_value input, tb_value value, tolerance allowed);
/* An output that must have this dtype and these elements, in the reference as well. */
void case_expect(test_case *c, tb_value value, tb_dtype dtype, tolerance allowed, int count,
                 const double *elements);
#define NUMBERS(...) ((const double[]){__VA_ARGS__})
#define VECTOR(c, dtype, ...) \
    case_numbers(c, dtype, NUMBERS(__VA_ARGS__), TB_DIMS(TBI_COUNT(NUMBERS(__VA_ARGS__))))
#define ELEMENTS(...) TBI_COUNT(NUMBERS(__VA_ARGS__)), NUMBERS(__VA_ARGS__)
/* Adds outputs that read all the outputs so far, which must have one shape. They then fuse
 * into a few kernels, which compile far sooner than one for each. */
void case_tie_outputs(test_case *c);

/* The devices of TOMBAC_TEST_DEVICES; NULL after the last. A missing one fails the test. */
tb_device *test_device(int index);
bool test_device_runs(const tb_device *device);
/* The last dtype that all of them compute in: TB_F64, or else TB_F32. */
tb_dtype test_widest_dtype(void);
/* False if one is on Metal, whose specification lets f32 and bf16 subnormals become zero. */
bool test_devices_keep_subnormals(void);
int64_t test_setting(const char *variable, int64_t otherwise);
void test_assert_ok(tb_status status);

/* Compares dense tensors; prints the first differences, and returns how many there are. */
int64_t test_compare(const char *what, const tbi_node *like, const void *got, const void *wanted,
                     tolerance allowed);

#endif

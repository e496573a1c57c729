/* For tests that drive models and one-op calls themselves, on one device at a time. */
#ifndef TOMBAC_TESTS_TENSORS_H
#define TOMBAC_TESTS_TENSORS_H

#include "harness.h"

/* The device whose turn it is, and default options that name it. */
extern tb_device *current_device;
tb_options current_options(void);
/* Zero threads are all. */
tb_options on_cpu(int threads);
bool current_device_is_cpu(void);
bool current_device_is_opencl_on_cpu(void);

/* Runs the tests once for each test device that can run. TOMBAC_TEST_ONLY is a pattern here. */
int run_on_each_device(const struct CMUnitTest *tests, int count);
/* The same for tests that take minutes on PoCL, where they wait for TOMBAC_TEST_FULL. */
int run_on_each_quick_device(const struct CMUnitTest *tests, int count);

/* Dense, with the elements first, first + step, ... */
tb_tensor *ramp(tb_device *device, tb_dtype dtype, double first, double step, int rank,
                const int64_t *shape);
/* A vector. */
tb_tensor *numbers(tb_device *device, tb_dtype dtype, int count, const double *elements);
#define STRIDES(...) ((const int64_t[]){__VA_ARGS__})
tb_tensor *view_of(const tb_tensor *tensor, int rank, const int64_t *shape, const int64_t *strides,
                   int64_t offset);
#define FREE_TENSORS(...) \
    free_tensors(TBI_COUNT(((tb_tensor *[]){__VA_ARGS__})), (tb_tensor *[]){__VA_ARGS__})
void free_tensors(int count, tb_tensor *const *tensors);

/* Frees the graph. */
tb_model *compile_graph(tb_graph *graph, tb_options options);
/* A model of one f32 input "x", where a size of -1 is open, and of one output. */
tb_model *compile_open(tb_status (*build)(void *, tb_graph *, const tb_value *), void *user,
                       tb_options options, int rank, const int64_t *shape);
/* Runs a model of one input and one output. */
tb_tensor *run_one(tb_model *model, tb_tensor *input);
tb_model_stats stats_of(tb_model *model);

/* Fails unless the CPU's plan has a step of this name, and then runs the case. Gives the bytes of
 * that plan's weights. */
uint64_t run_with_step(test_case *c, const char *step);

void assert_elements(const tb_tensor *tensor, int count, const double *elements);
/* The same dtype, shape and bits. */
void assert_same_tensors(const tb_tensor *a, const tb_tensor *b);
void assert_contains(const char *text, const char *part);
void assert_refused(tb_status status, tb_status expected, const char *message_part);

#endif

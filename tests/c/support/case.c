/* Building a case: its inputs, constants and outputs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

test_case *case_begin(const char *format, ...) {
    test_case *c = calloc(1, sizeof *c);
    if (!c)
        abort();
    va_list args;
    va_start(args, format);
    vsnprintf(c->name, sizeof c->name, format, args);
    va_end(args);
    c->graph = tb_graph_create();
    c->options.size = sizeof c->options;
    c->random = tbi_hash_bytes(c->name, strlen(c->name)).low;
    return c;
}

void case_free(test_case *c) {
    tb_graph_free(c->graph);
    tbi_arena_free(&c->arena);
    free(c);
}

/* 53 bits of a linear congruential sequence, as a fraction. */
static double next_fraction(test_case *c) {
    c->random = c->random * 6364136223846793005u + 1442695040888963407u;
    return (double)(c->random >> 11) * 0x1p-53;
}

int64_t case_pick(test_case *c, int64_t first, int64_t last) {
    return first + (int64_t)(next_fraction(c) * (double)(last - first + 1));
}

static int64_t count_of(int rank, const int64_t *shape) {
    tbi_shape all = tbi_shape_of(rank, shape);
    return tbi_shape_count(&all);
}

static void *allocate(test_case *c, tb_dtype dtype, int64_t count) {
    void *data = tbi_arena_alloc(&c->arena, (size_t)count + 1, tb_dtype_size(dtype));
    assert_non_null(data);
    return data;
}

static void *random_integers(test_case *c, tb_dtype dtype, int64_t first, int64_t last,
                             int64_t count) {
    void *data = allocate(c, dtype, count);
    for (int64_t i = 0; i < count; i++) {
        tbi_scalar value = {.i = case_pick(c, first, last)};
        tbi_scalar_store(dtype, data, i, tbi_scalar_cast(value, TB_I64, dtype));
    }
    return data;
}

static void *random_elements(test_case *c, tb_dtype dtype, double scale, int64_t count) {
    if (!tbi_is_float(dtype))
        return random_integers(c, dtype, dtype == TB_BOOL ? 0 : -9, dtype == TB_BOOL ? 1 : 9,
                               count);
    void *data = allocate(c, dtype, count);
    for (int64_t i = 0; i < count; i++)
        tbi_scalar_store(dtype, data, i, (tbi_scalar){.f = (2 * next_fraction(c) - 1) * scale});
    return data;
}

static tb_value add_input(test_case *c, tb_dtype dtype, const void *data, int rank,
                          const int64_t *shape) {
    if (c->make_input)
        return c->make_input(c->graph, dtype, data, rank, shape);
    const char *name = tbi_arena_printf(&c->arena, "x%d", c->inputs.count);
    const void **place = TBI_PUSH(&c->arena, c->inputs);
    if (!place)
        abort();
    *place = data;
    return tb_input(c->graph, name, dtype, rank, shape);
}

tb_value case_input(test_case *c, tb_dtype dtype, int rank, const int64_t *shape) {
    return add_input(c, dtype, random_elements(c, dtype, 1, count_of(rank, shape)), rank, shape);
}

tb_value case_integers(test_case *c, tb_dtype dtype, int64_t first, int64_t last, int rank,
                       const int64_t *shape) {
    return add_input(c, dtype, random_integers(c, dtype, first, last, count_of(rank, shape)), rank,
                     shape);
}

tb_value case_values(test_case *c, tb_dtype dtype, const void *values, int rank,
                     const int64_t *shape) {
    size_t bytes = (size_t)count_of(rank, shape) * tb_dtype_size(dtype);
    return add_input(c, dtype, tbi_arena_copy(&c->arena, values, bytes), rank, shape);
}

tb_value case_numbers(test_case *c, tb_dtype dtype, const double *numbers, int rank,
                      const int64_t *shape) {
    void *data = allocate(c, dtype, count_of(rank, shape));
    for (int64_t i = 0; i < count_of(rank, shape); i++)
        tbi_scalar_store(dtype, data, i,
                         tbi_scalar_cast((tbi_scalar){.f = numbers[i]}, TB_F64, dtype));
    return add_input(c, dtype, data, rank, shape);
}

tb_value case_constant(test_case *c, tb_dtype dtype, double scale, int rank, const int64_t *shape) {
    return tb_constant(c->graph, dtype, rank, shape,
                       random_elements(c, dtype, scale, count_of(rank, shape)));
}

tb_value case_constant_integers(test_case *c, tb_dtype dtype, int64_t first, int64_t last, int rank,
                                const int64_t *shape) {
    return tb_constant(c->graph, dtype, rank, shape,
                       random_integers(c, dtype, first, last, count_of(rank, shape)));
}

void case_check(test_case *c, tb_value value, tolerance allowed, const char *format, ...) {
    char name[160];
    va_list args;
    va_start(args, format);
    vsnprintf(name, sizeof name, format, args);
    va_end(args);
    case_output *output = TBI_PUSH(&c->arena, c->outputs);
    if (!output)
        abort();
    output->allowed = allowed;
    tb_output(c->graph, name, value);
}

void case_update(test_case *c, tb_value input, tb_value value, tolerance allowed) {
    case_check(c, value, allowed, "update of %d", (int)input);
    c->outputs.items[c->outputs.count - 1].overwrites = input;
}

void case_expect(test_case *c, tb_value value, tb_dtype dtype, tolerance allowed, int count,
                 const double *elements) {
    test_assert_ok(tb_graph_status(c->graph));
    assert_string_equal(tb_dtype_name(tb_value_dtype(c->graph, value)), tb_dtype_name(dtype));
    assert_int_equal(tbi_node_of(c->graph, value)->count, count);
    case_check(c, value, allowed, "y%d", c->outputs.count);
    c->outputs.items[c->outputs.count - 1].literal =
        tbi_arena_copy(&c->arena, elements, (size_t)count * sizeof *elements);
}

void case_tie_outputs(test_case *c) {
    enum { TO_A_KERNEL = 10 };
    tb_graph *g = c->graph;
    for (int first = 0, count = g->outputs.count; first < count; first += TO_A_KERNEL) {
        tb_value knot = tb_cast(g, g->outputs.items[first].value, TB_BOOL);
        /* True whatever the outputs hold, but nothing can know that while compiling. */
        tb_value ones =
            case_integers(c, TB_BOOL, 1, 1, tb_value_rank(g, knot), tb_value_shape(g, knot));
        for (int i = first + 1; i < count && i < first + TO_A_KERNEL; i++)
            knot = tb_binary(g, TB_OR, knot, tb_cast(g, g->outputs.items[i].value, TB_BOOL));
        case_check(c, tb_binary(g, TB_OR, knot, ones), EXACT, "knot %d", first);
    }
}

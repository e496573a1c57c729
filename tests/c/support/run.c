/* Running a case on the reference evaluator and on each device. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "device/device.h"
#include "graph/copy.h"
#include "graph/reference.h"
#include "guarded.h"
#include "runtime/model/model.h"

static struct { int seen, run, failed, left_out, refused; } tally;

static void report_tally(void) {
    if (tally.left_out)
        printf("[  SKIPPED ] %d case(s), for time: TOMBAC_TEST_FULL=1 runs them.\n",
               tally.left_out);
    if (tally.refused)
        printf("[  SKIPPED ] %d case(s) of f64, which a device without it rightly refused.\n",
               tally.refused);
    printf("%d cases run, %d failed\n", tally.run, tally.failed);
    fflush(stdout);
    if (tally.failed)
        _exit(1);
}

static bool is_selected(const test_case *c) {
    if (tally.seen++ == 0)
        atexit(report_tally);
    const char *only = getenv("TOMBAC_TEST_ONLY"), *shard = getenv("TOMBAC_TEST_SHARD");
    const char *slash = shard ? strchr(shard, '/') : NULL;
    long shards = slash ? strtol(slash + 1, NULL, 10) : 1;
    return (!only || strstr(c->name, only)) &&
           (shards < 2 || tally.seen % shards == test_setting("TOMBAC_TEST_SHARD", 0));
}

static const tbi_node *output_node(const test_case *c, int i) {
    return tbi_node_of(c->graph, c->graph->outputs.items[i].value);
}

/* Inputs, then outputs. */
static const tbi_node *port_node(const test_case *c, int i) {
    return i < c->inputs.count ? tbi_node_of(c->graph, c->graph->inputs.items[i].value)
                               : output_node(c, i - c->inputs.count);
}

static void *room_for(test_case *c, const tbi_node *node) {
    void *data = tbi_arena_alloc(&c->arena, (size_t)node->count + 1, tb_dtype_size(node->dtype));
    assert_non_null(data);
    return data;
}

static bool has_outcome(const test_case *c, const char *where, tb_status status) {
    if (c->fault ? status == TB_ERROR_DATA && strstr(tb_last_error(), c->fault) : status == TB_OK)
        return true;
    print_error("%s, on %s: %s\n", c->name, where, status ? tb_last_error() : "no fault reported");
    return false;
}

static bool matches(test_case *c, const char *where, int i, const void *got, const void *wanted) {
    tolerance allowed = c->outputs.items[i].allowed;
    if (!allowed.unit && c->options.precision >= TB_PRECISION_TF32)
        allowed.unit = c->options.precision == TB_PRECISION_BF16 ? TB_BF16 : TB_F16;
    const char *what = tbi_arena_printf(&c->arena, "%s, on %s: %s", c->name, where,
                                        c->graph->outputs.items[i].name);
    return test_compare(what, output_node(c, i), got, wanted, allowed) == 0;
}

/* Fills `wanted`. Literal elements judge the reference, and then take its place. */
static bool run_reference(test_case *c, void **wanted) {
    int count = c->outputs.count;
    tb_value *values = TBI_NEW(&c->arena, tb_value, count);
    for (int i = 0; i < count; i++) {
        values[i] = c->graph->outputs.items[i].value;
        wanted[i] = room_for(c, output_node(c, i));
    }
    bool passed =
        has_outcome(c, "the reference",
                    tbi_reference_run(c->graph, c->inputs.items, NULL, count, values, wanted));
    for (int i = 0; i < count; i++) {
        const tbi_node *node = output_node(c, i);
        const double *numbers = c->outputs.items[i].literal;
        if (!numbers)
            continue;
        void *literal = room_for(c, node);
        for (int64_t j = 0; j < node->count; j++)
            tbi_scalar_store(node->dtype, literal, j,
                             tbi_scalar_cast((tbi_scalar){.f = numbers[j]}, TB_F64, node->dtype));
        passed &= matches(c, "the reference", i, wanted[i], literal);
        wanted[i] = literal;
    }
    return passed;
}

/* The input that output `i` overwrites, or -1. */
static int tie_of(const test_case *c, int i) {
    tb_value input = c->outputs.items[i].overwrites;
    return input ? (int)tbi_node_of(c->graph, input)->attr.index : -1;
}

static bool run_model(test_case *c, tb_model *model, const char *where, void *const *wanted) {
    int inputs = c->inputs.count, count = inputs + c->outputs.count;
    guarded *all = TBI_NEW(&c->arena, guarded, count);
    tb_tensor **tensors = TBI_NEW(&c->arena, tb_tensor *, count);
    void **got = TBI_NEW(&c->arena, void *, count);
    for (int i = 0; i < count; i++) {
        int tie = i < inputs ? -1 : tie_of(c, i - inputs);
        if (tie < 0)
            all[i] = guarded_create(&c->arena, tb_model_device(model), port_node(c, i),
                                    i < inputs ? c->inputs.items[i] : NULL, c->strided);
        tensors[i] = all[tie < 0 ? i : tie].tensor;
        got[i] = i < inputs ? NULL : room_for(c, port_node(c, i));
        /* After a fault, an input must be as it was. */
        if (tie >= 0 && !c->fault)
            got[tie] = got[i];
    }
    bool ran = has_outcome(c, where,
                           tb_run(model, inputs, tensors, count - inputs, tensors + inputs, NULL));
    bool passed = ran;
    for (int i = 0; i < count; i++) {
        if (all[i].tensor && !guarded_finish(&all[i], got[i])) {
            print_error("%s, on %s: a stray write near %s %d\n", c->name, where,
                        i < inputs ? "input" : "output", i < inputs ? i : i - inputs);
            passed = false;
        }
        if (i >= inputs && ran && !c->fault)
            passed &= matches(c, where, i - inputs, got[i], wanted[i - inputs]);
    }
    return passed;
}

static bool has_expected_plan(const test_case *c, tb_model *model, const char *where) {
    char *plan = NULL;
    if (c->absent || c->present)
        test_assert_ok(tb_model_describe(model, TB_DESCRIBE_PLAN, &plan));
    bool lacks = !plan || !c->absent || !strstr(plan, c->absent);
    bool has = !plan || !c->present || strstr(plan, c->present);
    if (!lacks)
        print_error("%s, on %s: the plan has \"%s\"\n", c->name, where, c->absent);
    if (!has)
        print_error("%s, on %s: the plan lacks \"%s\"\n", c->name, where, c->present);
    tb_text_free(plan);
    return lacks && has;
}

static bool is_small_enough(const test_case *c, tb_model *model, const char *where) {
    tb_model_stats stats = {.size = sizeof stats};
    test_assert_ok(tb_model_get_stats(model, &stats));
    if (!c->most_kernels || stats.kernels <= c->most_kernels)
        return true;
    print_error("%s, on %s: %d kernels, not %d\n", c->name, where, stats.kernels, c->most_kernels);
    return false;
}

static void print_plan(tb_model *model) {
    for (int what = TB_DESCRIBE_GRAPH; what <= TB_DESCRIBE_SOURCE; what++) {
        char *text = NULL;
        if (tb_model_describe(model, (tb_description)what, &text) == TB_OK)
            fputs(text, stderr);
        tb_text_free(text);
    }
}

static bool has_ties(const test_case *c) {
    bool any = false;
    for (int i = 0; i < c->outputs.count; i++)
        any |= tie_of(c, i) >= 0;
    return any;
}

static void open_port(test_case *c, tb_port *port) {
    if (c->open != TBI_OPEN_ROWS || port->rank < 1) {
        port->rank = -1;
        return;
    }
    int64_t *shape = tbi_arena_copy(&c->arena, port->shape, (size_t)port->rank * sizeof *shape);
    shape[0] = -1;
    port->shape = shape;
}

/* Compiles through a model whose first input is open, for the cases with open sizes. It also
 * serves strided and tied cases, for which tb_compile would first compile kernels that never run.
 */
static tb_status compile_open(test_case *c, tb_model **model) {
    tbi_model_source source;
    TBI_TRY(tbi_graph_source(tbi_graph_snapshot(c->graph, 0, NULL), &source));
    open_port(c, (tb_port *)source.inputs);
    TBI_TRY(tbi_model_from_source(&source, &c->options, model));
    int inputs = c->inputs.count, count = inputs + c->outputs.count;
    tb_tensor *stand_ins = TBI_NEW(&c->arena, tb_tensor, count);
    tb_tensor **ports = TBI_NEW(&c->arena, tb_tensor *, count);
    for (int i = 0; i < count; i++) {
        ports[i] = &stand_ins[i];
        *ports[i] = (tb_tensor){.device = c->options.device, .dtype = port_node(c, i)->dtype};
        guarded_lay_out(port_node(c, i), c->strided, &ports[i]->view);
    }
    int *ties = TBI_NEW(&c->arena, int, c->outputs.count);
    for (int i = 0; i < c->outputs.count; i++)
        if ((ties[i] = tie_of(c, i)) >= 0)
            ports[inputs + i] = NULL;
    tbi_program *program;
    const tbi_query query = {.inputs = ports,
                             .outputs = ports + inputs,
                             .ties = has_ties(c) ? ties : NULL,
                             .exact = !c->open,
                             .shapes_only = true};
    tb_status status = tbi_model_select(*model, &query, &program);
    for (int i = 0; c->open && program && i < program->plan->steps.count; i++)
        assert_true(program->plan->steps.items[i].open);
    tbi_program_release(program);
    return status;
}

static tb_status compile(test_case *c, tb_model **model) {
    bool saved = test_setting("TOMBAC_TEST_SAVED", 0);
    int64_t open = test_setting("TOMBAC_TEST_OPEN", 0);
    c->open = open == 2 ? TBI_OPEN_ROWS : open ? TBI_OPEN_SIDES : c->open;
    if ((c->strided || c->open || has_ties(c)) && c->inputs.count && !saved &&
        c->options.device != tbi_host_device())
        return compile_open(c, model);
    TBI_TRY(tb_compile(c->graph, &c->options, model));
    if (!saved)
        return TB_OK;
    char path[64];
    snprintf(path, sizeof path, P_tmpdir "/tombac-test-%ld.tombac", (long)getpid());
    tb_status status = tb_model_save(*model, path);
    tb_model_free(*model);
    *model = NULL;
    status = status == TB_OK ? tb_load(path, &c->options, model) : status;
    remove(path);
    return status;
}

/* Only a case that asks for f64 at a port may be refused for it. */
static bool is_refused_for_f64(const test_case *c, const tb_device *device) {
    bool asks = false;
    for (int i = 0; i < c->inputs.count + c->outputs.count; i++)
        asks |= port_node(c, i)->dtype == TB_F64;
    return asks && !(tbi_device_properties(device)->capabilities & TB_HAS_F64) &&
           strstr(tb_last_error(), "no f64 arithmetic");
}

/* Without `wanted`, it only compiles. */
static bool run_on(test_case *c, tb_device *device, const char *where, void *const *wanted) {
    tb_model *model = NULL;
    c->options.device = device;
    if (compile(c, &model) != TB_OK) {
        bool rightly = is_refused_for_f64(c, device);
        if (!rightly)
            print_error("%s, on %s: %s\n", c->name, where, tb_last_error());
        tally.refused += rightly;
        tally.run -= rightly;
        tb_model_free(model);
        return rightly;
    }
    bool passed = (!wanted || run_model(c, model, where, wanted)) &&
                  is_small_enough(c, model, where) && has_expected_plan(c, model, where);
    if (test_setting("TOMBAC_TEST_VERBOSE", 0) > passed)
        print_plan(model);
    tb_model_free(model);
    return passed;
}

static bool run_everywhere(test_case *c) {
    if (tb_graph_status(c->graph) != TB_OK) {
        print_error("%s: %s\n", c->name, tb_last_error());
        return false;
    }
    assert_true(c->outputs.count > 0);
    void **wanted = NULL;
    bool passed = true;
    tb_device *device;
    for (int i = 0; (device = test_device(i)); i++) {
        tb_device_info info = {.size = sizeof info};
        test_assert_ok(tb_device_get_info(device, &info));
        if (c->only_on_cpu && info.kind != TB_DEVICE_CPU)
            continue;
        if (c->extended && info.kind != TB_DEVICE_CPU && !test_setting("TOMBAC_TEST_FULL", 0)) {
            tally.left_out++;
            continue;
        }
        if (test_setting("TOMBAC_TEST_VERBOSE", 0))
            print_error("%s, on %s\n", c->name, info.id);
        if (!wanted && test_device_runs(device)) {
            wanted = TBI_NEW(&c->arena, void *, c->outputs.count);
            passed &= run_reference(c, wanted);
        }
        tally.run++;
        passed &= run_on(c, device, info.id, test_device_runs(device) ? wanted : NULL);
    }
    return passed;
}

void case_run(test_case *c) {
    bool passed = !is_selected(c) || run_everywhere(c);
    case_free(c);
    tally.failed += !passed;
    if (!passed && !test_setting("TOMBAC_TEST_KEEP_GOING", 0))
        fail();
}

/* What a model tells of its latest plan. */
#include <inttypes.h>

#include "base/ints.h"
#include "base/modes.h"
#include "graph/control.h"
#include "runtime/model/model.h"

tb_status tb_model_get_stats(tb_model *model, tb_model_stats *stats) {
    if (!model)
        return tbi_fail(TB_ERROR_ARGUMENT, "the model is NULL");
    const tbi_weight_bytes weights = tbi_weight_store_bytes(&model->engine.weights);
    tb_model_stats now = {.weight_bytes = weights.packings + weights.others};
    tbi_plan_cache_count(&model->cache, &now);
    tbi_cached latest;
    if (tbi_plan_cache_latest(&model->cache, &latest)) {
        now.kernels = latest.program->plan->steps.count;
        now.scratch_bytes = (uint64_t)latest.program->scratch_bytes;
        tbi_program_release(latest.program);
    }
    return tbi_struct_write(stats, &now, sizeof now, "tb_model_stats");
}

static void print_launch(const tbi_step *step, tbi_text *text) {
    const tbi_geometry *g = &step->geometry;
    tbi_text_add(text, step->name);
    if (!step->source)
        return;
    int64_t grid[3], block[3];
    for (int i = 0; i < 3; i++) {
        grid[i] = tbi_max(g->grid[i], 1);
        block[i] = tbi_max(g->block[i], 1);
    }
    tbi_text_printf(text, ", grid %s, block %s", tbi_dims_text(3, grid).text,
                    tbi_dims_text(3, block).text);
    if (g->cluster)
        tbi_text_printf(text, ", cluster %u", g->cluster);
    if (g->shared)
        tbi_text_printf(text, ", %u bytes shared", g->shared);
}

static void print_step(const tbi_program *program, int index, tbi_text *text) {
    const tbi_plan *plan = program->plan;
    const tbi_step *planned = &plan->steps.items[index];
    const tbi_choice *choice = &program->choices[index];
    tbi_text_printf(text, "\nkernel %d: ", index);
    print_launch(choice->step, text);
    tbi_text_add(text, "\n");
    if (planned->label && *planned->label) {
        tbi_text_add(text, "    nodes: ");
        tbi_text_add_name(text, planned->label);
        tbi_text_add(text, "\n");
    }
    for (int i = 0; i < planned->kernel_count; i++)
        tbi_kernel_print(plan, planned->kernels[i], text);
    if (choice->other_merging_seconds)
        tbi_text_printf(text, "    tuned merging: %.2f us this way, %.2f us the next best way\n",
                        choice->merging_seconds * 1e6, choice->other_merging_seconds * 1e6);
    for (int i = 0; choice->times && i <= planned->rival_count; i++) {
        const tbi_step *candidate = tbi_candidate(planned, i);
        tbi_text_printf(text, "    %s %9.2f us  ", candidate == choice->step ? "chosen" : "rival ",
                        choice->times[i] * 1e6);
        print_launch(candidate, text);
        tbi_text_add(text, i ? "\n" : " (the default)\n");
    }
}

static void print_start(const tbi_region *region, int number, tbi_text *text) {
    tbi_text_printf(text, "\n%s %d", region->is_loop ? "loop" : "branch", number);
    const char *bound = region->condition.buffer >= 0 ? "at most " : "";
    if (region->count.buffer >= 0)
        tbi_text_printf(text, ", %sas many trips as buffer %d says", bound, region->count.buffer);
    else if (region->is_loop && region->trips < INT64_MAX)
        tbi_text_printf(text, ", %s%" PRId64 " trips", bound, region->trips);
    if (region->test.op)
        tbi_text_printf(text, ", if buffer %d %s %" PRId64, region->condition.buffer,
                        tbi_ops[region->test.op].name, region->test.number.i);
    else if (region->condition.buffer >= 0)
        tbi_text_printf(text, ", %s buffer %d is true", region->is_loop ? "while" : "if",
                        region->condition.buffer);
    tbi_text_add(text, *region->label ? "\n    nodes: " : "");
    tbi_text_add_name(text, region->label);
    tbi_text_add(text, "\n");
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as regions nest */
static void print_block(const tbi_program *program, tbi_block_of_steps block, tbi_text *text) {
    while (block.first_region < block.end_region) {
        const int number = block.first_region;
        const tbi_region *region = &program->plan->regions.items[number];
        for (; block.first < region->blocks[0].first; block.first++)
            print_step(program, block.first, text);
        print_start(region, number, text);
        print_block(program, region->blocks[0], text);
        if (!region->is_loop)
            tbi_text_printf(text, "\nelse, of branch %d\n", number);
        print_block(program, region->blocks[1], text);
        tbi_text_printf(text, "\nend of %s %d\n", region->is_loop ? "loop" : "branch", number);
        block.first = region->blocks[1].end;
        block.first_region = tbi_region_after(region);
    }
    for (; block.first < block.end; block.first++)
        print_step(program, block.first, text);
}

/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static void print_graphs(const tbi_plan *plan, tbi_text *text) {
    tbi_graph_print(plan->graph, text);
    int printed = 0;
    for (tb_value v = 1; v < plan->graph->nodes.count; v++)
        for (int i = 0; i < tbi_body_count(tbi_node_of(plan->graph, v)); i++) {
            tbi_text_printf(text, "\n%sbody of %%%d {\n", i ? "second " : "", v);
            print_graphs(plan->bodies.items[printed++], text);
            tbi_text_add(text, "}\n");
        }
}

static void print_plan(const tbi_program *program, tbi_text *text) {
    const tbi_plan *plan = program->plan;
    uint64_t weights = 0;
    for (int i = 0; i < plan->buffers.count; i++)
        weights += program->places[i].weight ? program->places[i].weight->bytes : 0;
    tbi_text_printf(text,
                    "%d kernel%s on %s\nweights: %" PRIu64 " bytes\nscratch: %" PRId64
                    " bytes, for a live peak of %" PRId64 "\n",
                    plan->steps.count, plan->steps.count == 1 ? "" : "s",
                    tbi_device_label(program->engine->device), weights, program->scratch_bytes,
                    program->live_peak);
    print_block(program, tbi_all_steps(plan), text);
}

static void print_source(const tbi_program *program, tbi_text *text) {
    if (tbi_engine_on_cpu(program->engine))
        tbi_text_add(text, "// The CPU runs precompiled routines: no code is generated for it.\n");
    for (int i = 0; i < program->plan->steps.count; i++) {
        const tbi_step *step = program->choices[i].step;
        if (step->source)
            tbi_text_printf(text, "// kernel %d: %s\n%s\n", i, step->name, step->source);
    }
}

/* The latest program with its graph and descriptions, or NULL. `building` is held. */
static tb_status find_whole(tb_model *model, tbi_program **program) {
    tbi_cached latest = {0};
    const bool stripped = tbi_plan_cache_latest(&model->cache, &latest) && model->engine.strips;
    *program = stripped ? NULL : latest.program;
    if (!stripped)
        return TB_OK;
    tbi_program_release(latest.program);
    return tbi_model_remake(model, latest.recipe, program);
}

tb_status tb_model_describe(tb_model *model, tb_description what, char **description) {
    if (!model || !description)
        return tbi_fail(TB_ERROR_ARGUMENT, "the %s is NULL",
                        model ? "place for the text" : "model");
    *description = NULL;
    if (what < TB_DESCRIBE_GRAPH || what > TB_DESCRIBE_SOURCE)
        return tbi_fail(TB_ERROR_ARGUMENT, "%d is no tb_description", (int)what);
    tbi_program *program;
    pthread_mutex_lock(&model->building);
    tb_status status = find_whole(model, &program);
    pthread_mutex_unlock(&model->building);
    TBI_TRY(status);
    if (!program)
        return tbi_fail(TB_ERROR_ARGUMENT,
                        "the model has no plan yet: give the shapes of its inputs, or run it if "
                        "sizes in it depend on their elements");
    tbi_text text = {0};
    tbi_locale_scope locale = tbi_locale_enter();
    if (what == TB_DESCRIBE_GRAPH)
        print_graphs(program->plan, &text);
    else if (what == TB_DESCRIBE_PLAN)
        print_plan(program, &text);
    else
        print_source(program, &text);
    tbi_locale_leave(locale);
    tbi_program_release(program);
    return tbi_text_finish(&text, description);
}

#include "runtime/tune/tune.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "device/disk_cache.h"
#include "runtime/tune/timing.h"

static tbi_hash hash_text(tbi_hash before, const char *text) {
    return tbi_hash_more(before, text, strlen(text));
}

/* Field by field, since structs have padding. */
static tbi_hash hash_candidate(tbi_hash key, const tbi_plan *plan, const tbi_step *step) {
    const tbi_geometry *g = &step->geometry;
    uint32_t rest[] = {g->cluster, g->shared, g->overlaps};
    key = hash_text(hash_text(key, step->name), step->source ? step->source : "");
    key = tbi_hash_more(key, g->grid, sizeof g->grid);
    key = tbi_hash_more(key, g->block, sizeof g->block);
    key = tbi_hash_more(key, rest, sizeof rest);
    for (int i = 0; i < step->arg_count; i++) {
        const tbi_step_arg *arg = &step->args[i];
        const tbi_buffer *buffer = tbi_names_buffer(arg) ? &plan->buffers.items[arg->index] : NULL;
        int64_t facts[] = {arg->kind, arg->value, buffer ? tbi_buffer_bytes(buffer) : 0};
        key = tbi_hash_more(key, facts, sizeof facts);
        if (arg->kind == TBI_STEP_TENSOR_MAP) {
            key = tbi_hash_more(key, arg->map->dims, sizeof arg->map->dims);
            key = tbi_hash_more(key, arg->map->strides, sizeof arg->map->strides);
        }
    }
    return key;
}

tbi_hash tbi_tuning_key(const tbi_program *program, const tbi_step *step) {
    const tbi_engine *engine = program->engine;
    tb_device_info info = {.size = sizeof info, .arch = ""};
    (void)tb_device_get_info(engine->device, &info);
    tbi_hash key = hash_text(hash_text((tbi_hash){0}, "times"), tbi_engine_planned_name(engine));
    key = hash_text(key, info.arch);
    if (tbi_engine_on_cpu(engine)) {
        /* With no source to tell the work, the kernels' sizes and the threads do. */
        for (int i = 0; i < step->kernel_count; i++) {
            const tbi_kernel *k = step->kernels[i];
            key = k->anchor ? tbi_hash_more(key, &k->anchor->attr, sizeof k->anchor->attr) : key;
            key = tbi_hash_more(key, &k->instr_count, sizeof k->instr_count);
        }
        key = tbi_hash_more(key, &engine->target.threads, sizeof engine->target.threads);
    }
    for (int i = 0; i <= step->rival_count; i++)
        key = hash_candidate(key, program->plan, tbi_candidate(step, i));
    return key;
}

/* A step and its rivals, to be timed. It stands for all steps that have the same key. */
typedef struct contest {
    tbi_hash key;
    const tbi_step *step;
    double *times;
    int first_candidate;
} contest;

typedef struct tuner {
    tbi_program *program;
    tbi_arena arena;
    TBI_LIST(contest) contests;
    TBI_LIST(const tbi_step *) candidates; /* of all contests */
} tuner;

static const double *times_in(int count, const tbi_saved_item *timings, tbi_hash key) {
    for (int i = 0; i < count; i++)
        if (tbi_hash_equal(timings[i].key, key))
            return timings[i].data;
    return NULL;
}

/* From an earlier plan, the model's file, or the disk cache if the caller asked for tuning. */
static bool recall(const tbi_engine *engine, const contest *c) {
    const double *earlier = times_in(engine->timings.count, engine->timings.items, c->key);
    if (earlier) {
        memcpy(c->times, earlier, tbi_times_bytes(c->step));
        return true;
    }
    const tbi_saved_item *saved =
        engine->saved ? tbi_saved_table_find(&engine->saved->times, c->key) : NULL;
    size_t size = saved ? saved->size : 0;
    void *cached = !saved && engine->measures ? tbi_disk_cache_read(c->key, &size) : NULL;
    bool found = (saved || cached) && size == tbi_times_bytes(c->step);
    if (found)
        memcpy(c->times, saved ? saved->data : cached, size);
    free(cached);
    return found;
}

static const double *times_under(const tbi_program *program, tbi_hash key) {
    return times_in(program->timings.count, program->timings.items, key);
}

static tb_status remember(tbi_engine *engine, const contest *c) {
    const size_t size = tbi_times_bytes(c->step);
    const tbi_saved_item item = {c->key, tbi_arena_copy(&engine->arena, c->times, size), size};
    tbi_disk_cache_write(c->key, c->times, size);
    return item.data ? TBI_APPEND(&engine->arena, engine->timings, item) : tbi_out_of_memory();
}

static tb_status enter(tuner *t, const tbi_step *step) {
    tbi_program *program = t->program;
    tbi_hash key = tbi_tuning_key(program, step);
    if (times_under(program, key))
        return TB_OK;
    contest c = {key, step, tbi_arena_alloc(&program->plan->arena, 1, tbi_times_bytes(step)),
                 t->candidates.count};
    if (!c.times)
        return tbi_out_of_memory();
    if (!recall(program->engine, &c)) {
        if (!program->engine->measures)
            return TB_OK;
        TBI_TRY(TBI_APPEND(&t->arena, t->contests, c));
        for (int i = 0; i <= step->rival_count; i++) {
            TBI_TRY(TBI_APPEND(&t->arena, t->candidates, tbi_candidate(step, i)));
            tbi_program_use_step(program, tbi_candidate(step, i));
        }
    }
    return TBI_APPEND(&program->plan->arena, program->timings,
                      (tbi_saved_item){key, c.times, tbi_times_bytes(step)});
}

static tb_status hold_contests(tuner *t, tbi_function **functions) {
    tbi_engine *engine = t->program->engine;
    TBI_TRY(tbi_program_load(t->program, t->candidates.count, t->candidates.items, functions));
    tbi_trial trial = {.program = t->program};
    tb_status status = TB_OK;
    for (int i = 0; status == TB_OK && i < t->contests.count; i++) {
        const contest *c = &t->contests.items[i];
        status = tbi_trial_run(&trial, c->step, functions + c->first_candidate, c->times);
        if (status == TB_OK)
            status = remember(engine, c);
        if (engine->progress)
            engine->progress(engine->user, "tuning", i + 1, t->contests.count);
    }
    tbi_trial_free(&trial);
    return status == TB_OK ? tb_memory_empty_cache(engine->device) : status;
}

static tb_status find_times(tuner *t) {
    const tbi_plan *plan = t->program->plan;
    for (int i = 0; i < plan->steps.count; i++)
        if (plan->steps.items[i].rival_count)
            TBI_TRY(enter(t, &plan->steps.items[i]));
    for (int i = 0; i < plan->alternatives.count; i++) {
        const tbi_alternative *other = &plan->alternatives.items[i];
        for (int j = 0; j < other->count; j++)
            TBI_TRY(enter(t, &plan->steps.items[other->first + j]));
        for (int j = 0; j < other->step_count; j++)
            TBI_TRY(enter(t, &other->steps[j]));
    }
    if (!t->contests.count)
        return TB_OK;
    tbi_function **functions = TBI_NEW(&t->arena, tbi_function *, t->candidates.count);
    if (!functions)
        return tbi_out_of_memory();
    tb_status status = hold_contests(t, functions);
    for (int i = 0; i < t->candidates.count; i++)
        if (functions[i])
            tbi_function_release(functions[i]);
    return status;
}

/* Chooses the candidate that took least and returns its seconds, which are infinite if the step has
 * not been timed. */
static double keep_fastest(const tbi_program *program, const tbi_step *step, tbi_choice *choice) {
    const double *times = choice->times = times_under(program, tbi_tuning_key(program, step));
    int best = 0;
    for (int i = 1; times && i <= step->rival_count; i++)
        best = times[i] < times[best] ? i : best;
    choice->step = tbi_candidate(step, best);
    return times ? times[best] : INFINITY;
}

static double seconds_of(const tbi_program *program, const tbi_alternative *way) {
    double seconds = 0;
    for (int i = 0; i < way->step_count; i++)
        seconds += keep_fastest(program, &way->steps[i], &(tbi_choice){0});
    return seconds;
}

/* The fastest way to do the plan's steps from `first` on: its own, or one of the alternatives from
 * number `*next` on, which moves past them. It notes the times in `choice`. */
static tbi_alternative best_way(const tbi_program *program, int first, int *next,
                                tbi_choice *choice) {
    const tbi_plan *plan = program->plan;
    const tbi_alternative *others = plan->alternatives.items;
    tbi_alternative best = {first, 1, 1, &plan->steps.items[first]};
    if (*next == plan->alternatives.count || others[*next].first != first)
        return best;
    best.count = best.step_count = others[*next].count;
    const double own = seconds_of(program, &best);
    double least = own, second = INFINITY;
    for (; *next < plan->alternatives.count && others[*next].first == first; ++*next) {
        const double seconds = own < INFINITY ? seconds_of(program, &others[*next]) : INFINITY;
        best = seconds < least ? others[*next] : best;
        second = fmin(second, fmax(seconds, least));
        least = fmin(least, seconds);
    }
    if (second < INFINITY)
        *choice = (tbi_choice){.merging_seconds = least, .other_merging_seconds = second};
    return best;
}

/* Puts the fastest alternatives into the plan, and chooses between each step and its rivals. */
static tb_status choose(tbi_program *program) {
    tbi_plan *plan = program->plan;
    int most = plan->steps.count, count = 0;
    for (int i = 0; i < plan->alternatives.count; i++)
        most += plan->alternatives.items[i].step_count;
    tbi_step *steps = TBI_NEW(&plan->arena, tbi_step, most);
    tbi_choice *choices = TBI_NEW(&plan->arena, tbi_choice, most);
    int *moved = TBI_NEW(&plan->arena, int, plan->steps.count + 1); /* where each way now starts */
    if (!steps || !choices || !moved)
        return tbi_out_of_memory();
    for (int first = 0, next = 0; first < plan->steps.count;) {
        const tbi_alternative way = best_way(program, first, &next, &choices[count]);
        for (int i = 0; i < way.step_count; i++, count++) {
            steps[count] = way.steps[i];
            keep_fastest(program, &steps[count], &choices[count]);
        }
        moved[first += way.count] = count;
    }
    for (int i = 0; i < plan->regions.count; i++)
        for (int k = 0; k < 2; k++) {
            tbi_block_of_steps *block = &plan->regions.items[i].blocks[k];
            block->first = moved[block->first];
            block->end = moved[block->end];
        }
    plan->steps.items = steps;
    plan->steps.count = plan->steps.capacity = count;
    plan->alternatives.count = 0;
    program->choices = choices;
    return TB_OK;
}

tb_status tbi_program_tune(tbi_program *program) {
    tuner t = {.program = program};
    tb_status status = find_times(&t);
    tbi_arena_free(&t.arena);
    return status == TB_OK ? choose(program) : status;
}

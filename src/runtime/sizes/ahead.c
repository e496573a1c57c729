#include "runtime/sizes/ahead.h"

#include <math.h>
#include <stdlib.h>

#include "base/deadline.h"
#include "base/ints.h"
#include "device/functions.h"
#include "runtime/model/recipe.h"

/* Many programs have two shapes, such as a full batch and the last one. A third suggests more. A
 * later wait shows an axis that had not varied, or sizes far past those before. */
enum { FIRST_DUE_WAIT = 3, LAST_DUE_WAIT = 6 };
/* Sizes are drawn up to these, or to REACH times the greatest so far. MOST_ROWS is for a model with
 * one open axis in each input. */
enum { MOST_BATCH = 64, MOST_LENGTH = 1024, MOST_ROWS = 65536, REACH = 4 };
/* Drawing ends once so many shapes in a row have needed nothing new. */
enum { QUIET_DRAWS = 1000, MOST_DRAWS = 5000 };
/* Of the kernels for the sizes that have varied. Those that do not stay loaded come from the disk.
 */
enum { MOST_KERNELS = 4 * TBI_IDLE_FUNCTIONS };

/* An open axis of an input. */
typedef struct open_axis {
    int input, index;
    bool is_batch;
    int64_t waited[LAST_DUE_WAIT]; /* its size at each wait */
    /* Its size is drawn up to `most`. If that is zero, it is `offset` plus the sizes of the axes in
     * `terms`, as a mask's length is that of the past and of the new tokens. */
    int64_t most, offset, size;
    const struct open_axis *terms[2];
} open_axis;

struct tbi_waits {
    int count;
    TBI_LIST(open_axis) axes;
    /* The elements that the first wait had fetched. */
    const char *fetched;
    size_t fetched_bytes;
};

/* Whether first axes are a batch. If they are all that is open of matrices, they count rows. */
static bool has_batch(const tbi_model_source *source) {
    bool has = false;
    for (const tb_port *port = source->inputs; port < source->inputs + source->input_count; port++)
        has |= port->rank >= 2 && port->shape[0] < 0 && (port->rank > 2 || port->shape[1] < 0);
    return has;
}

static tb_status start_waits(tb_model *model, const tbi_text *fetched) {
    struct tbi_waits *waits = TBI_NEW(&model->arena, struct tbi_waits, 1);
    TBI_TRY(tbi_memory_status(waits));
    const bool batched = has_batch(&model->source);
    for (int i = 0; i < model->source.input_count; i++) {
        const tb_port *port = &model->source.inputs[i];
        for (int j = 0; j < port->rank; j++) {
            const open_axis axis = {.input = i, .index = j, .is_batch = j == 0 && batched};
            if (port->shape[j] < 0)
                TBI_TRY(TBI_APPEND(&model->arena, waits->axes, axis));
        }
    }
    waits->fetched_bytes = fetched->length;
    waits->fetched = tbi_arena_copy(&model->arena, tbi_text_string(fetched), fetched->length + 1);
    TBI_TRY(tbi_memory_status(waits->fetched));
    model->waits = waits;
    return TB_OK;
}

static bool has_varied(const struct tbi_waits *waits, const open_axis *axis) {
    bool varied = false;
    for (int i = 1; i < waits->count; i++)
        varied |= axis->waited[i] != axis->waited[0];
    return varied;
}

static bool has_still_batch(const struct tbi_waits *waits) {
    bool has = false;
    for (int i = 0; i < waits->axes.count; i++)
        has |= waits->axes.items[i].is_batch && !has_varied(waits, &waits->axes.items[i]);
    return has;
}

/* A picture's height may vary if its width does. Other lengths that have kept still, such as that
 * of an encoder's result, are likely to stay so. */
static bool may_vary(const struct tbi_waits *waits, const open_axis *axis, bool any_batch) {
    bool may = axis->is_batch && (any_batch || has_varied(waits, axis));
    for (const open_axis *a = waits->axes.items; a < waits->axes.items + waits->axes.count; a++)
        may |= a->input == axis->input && !a->is_batch && has_varied(waits, a);
    return may;
}

/* Makes `axis` follow `a` and `b`, which may be NULL, if it has done so at every wait. */
static bool follow(const struct tbi_waits *waits, open_axis *axis, const open_axis *a,
                   const open_axis *b) {
    const int64_t offset = b ? 0 : axis->waited[0] - a->waited[0];
    bool follows = a->most && a->is_batch == axis->is_batch && (!b || (b->most && !b->is_batch));
    follows &= !offset || has_varied(waits, a);
    for (int i = 0; i < waits->count; i++)
        follows &= axis->waited[i] == offset + a->waited[i] + (b ? b->waited[i] : 0);
    if (follows) {
        axis->offset = offset;
        axis->terms[0] = a;
        axis->terms[1] = b;
    }
    return follows;
}

static int64_t most_of(const struct tbi_waits *waits, const open_axis *axis) {
    bool alone = true;
    for (int i = 1; i < waits->axes.count; i++)
        alone &= waits->axes.items[i].input != waits->axes.items[i - 1].input;
    int64_t most = axis->is_batch ? MOST_BATCH : alone ? MOST_ROWS : MOST_LENGTH;
    for (int i = 0; i < waits->count; i++)
        most = tbi_max(most, REACH * axis->waited[i]);
    return most;
}

/* Decides which axes are drawn, which follow others, and which keep their size. */
static void relate_axes(struct tbi_waits *waits, bool any_batch) {
    if (!waits->axes.count)
        return;
    open_axis *const first = waits->axes.items, *const end = first + waits->axes.count;
    for (open_axis *axis = first; axis < end; axis++) {
        axis->most = 0;
        axis->offset = axis->waited[0];
        axis->terms[0] = axis->terms[1] = NULL;
        bool follows = false;
        for (const open_axis *a = first; a < axis && !follows; a++)
            follows = a->input != axis->input && follow(waits, axis, a, NULL);
        if (!follows && may_vary(waits, axis, any_batch))
            axis->most = most_of(waits, axis);
    }
    for (open_axis *sum = first; sum < end; sum++)
        for (const open_axis *a = first; a < end && sum->most; a++)
            for (const open_axis *b = a + 1; b < end && a != sum; b++)
                if (b != sum && follow(waits, sum, a, b))
                    sum->most = 0;
}

/* Mostly any size, each doubling as likely as the next. The rest are those that make kernels of
 * their own: 1, multiples of powers of two, and whatever has been seen. `shared` is a place in the
 * range that all axes take now and then, or else they would seldom be all small or all large. */
static int64_t draw_size(const struct tbi_waits *waits, const open_axis *axis, tbi_hash random,
                         double shared) {
    const int kind = (int)(random.high % 16);
    const double place = shared >= 0 && kind % 4 ? shared : ldexp((double)random.low, -64);
    const int64_t size = (int64_t)pow((double)axis->most + 1, place);
    switch (kind) {
    case 0: return 1;
    case 1:
    case 8: return axis->waited[random.low % (uint64_t)waits->count];
    case 2:
    case 3:
    case 4: return 1 + (int64_t)(place * (double)axis->most);
    case 5:
    case 6: return axis->is_batch ? size : tbi_round_up(size, 8);
    case 7: return axis->is_batch ? size : tbi_round_up(size, 64);
    default: return size;
    }
}

static int64_t size_of(const open_axis *axis) {
    if (!axis || axis->most)
        return axis ? axis->size : 0;
    return axis->offset + size_of(axis->terms[0]) + size_of(axis->terms[1]);
}

/* `shapes` has the query's own at first. */
static void draw_shapes(struct tbi_waits *waits, int number, tbi_shape *shapes) {
    if (!waits->axes.count)
        return;
    const int seed[] = {waits->count, number};
    tbi_hash random = tbi_hash_bytes(seed, sizeof seed);
    const double shared = number % 4 ? -1 : ldexp((double)random.low, -64);
    open_axis *const first = waits->axes.items, *const end = first + waits->axes.count;
    for (open_axis *axis = first; axis < end; axis++) {
        random = tbi_hash_join(random, random);
        axis->size = draw_size(waits, axis, random, shared);
    }
    for (const open_axis *axis = first; axis < end; axis++)
        shapes[axis->input].dims[axis->index] = size_of(axis);
}

static int64_t number_at(const char *elements, size_t offset) {
    return tbi_scalar_load(TB_I64, elements + offset, 0).i;
}

/* Scales the sizes among the `elements` that have changed since the first wait. They all get one
 * factor, since they tend to follow from one length. */
static void draw_fetched(const struct tbi_waits *waits, const tbi_fetched *own, int number,
                         char *elements) {
    const int seed[] = {waits->count, number, 0};
    double factor = 0;
    for (int i = 0; i < own->sizes.count; i++) {
        const size_t at = own->sizes.items[i];
        const int64_t size = number_at(own->elements.data, at);
        if (waits->fetched_bytes == own->elements.length && size == number_at(waits->fetched, at))
            continue;
        if (factor == 0) {
            open_axis axis = {.most = tbi_max(MOST_LENGTH, REACH * tbi_min(size, INT32_MAX))};
            for (int k = 0; k < waits->count; k++)
                axis.waited[k] = size;
            factor = (double)draw_size(waits, &axis, tbi_hash_bytes(seed, sizeof seed), -1) /
                     (double)size;
        }
        const int64_t drawn = llround(fmin((double)size * factor, (double)TBI_MAX_COUNT));
        memcpy(elements + at, &drawn, sizeof drawn);
    }
}

/* Whether some value needs indices of 64 bits, and so kernels that few programs will ever run. */
static bool is_huge(const tb_graph *graph) {
    bool huge = false;
    for (tb_value v = 1; v < graph->nodes.count; v++)
        huge |= tbi_node_of(graph, v)->count > INT32_MAX && tbi_node_of(graph, v)->op != OP_VIEW;
    return huge;
}

/* Whether it is worth going on to other shapes. The recipe lacks only its inputs. */
static bool survey_shape(tbi_survey *survey, tbi_recipe recipe, const tb_port *ports,
                         const tb_graph *own) {
    tb_model *model = survey->model;
    tb_tensor **inputs;
    if (tbi_model_stand_ins(model, model->source.input_count, ports, &inputs) != TB_OK)
        return true;
    recipe.query.inputs = inputs;
    tb_graph *graph = NULL;
    tbi_surveyed last;
    const bool is_taken = tbi_model_check_shapes(model, &recipe.query) == TB_OK &&
                          tbi_model_rehearse(survey, &recipe, &graph, &last) == TB_OK;
    free(inputs);
    if (!is_taken)
        return tbi_deadline_status() == TB_OK && survey->jobs.count < survey->most_kernels;
    /* A graph that grows with a size is an unrolled loop, whose long plans are slow to make. */
    const bool goes_on = graph->nodes.count <= 2 * own->nodes.count + 64;
    const bool is_wanted = goes_on && (!is_huge(graph) || is_huge(own));
    tb_graph_free(graph);
    if (is_wanted)
        return tbi_survey_add(survey, last) == TB_OK;
    tb_graph_free(last.graph);
    return goes_on;
}

/* Stops early if the survey is full. Its kernels are then those of the likeliest shapes. */
static void survey_shapes(tbi_survey *survey, const tbi_query *query, const tbi_fetched *fetched,
                          const tb_graph *own) {
    tb_model *model = survey->model;
    tbi_shape *shapes = TBI_NEW(&survey->arena, tbi_shape, model->source.input_count);
    tb_port *ports = TBI_NEW(&survey->arena, tb_port, model->source.input_count);
    const size_t bytes = fetched->elements.length;
    char *elements = tbi_arena_copy(&survey->arena, tbi_text_string(&fetched->elements), bytes + 1);
    if (!shapes || !ports || !elements)
        return;
    for (int i = 0; i < model->source.input_count; i++) {
        shapes[i] = query->inputs[i]->view.shape;
        ports[i] = (tb_port){.rank = (int)shapes[i].rank, .shape = shapes[i].dims};
    }
    const tbi_recipe recipe = {.query = {.ties = query->ties, .may_grow = query->may_grow},
                               .fetched_bytes = bytes,
                               .fetched = elements};

    for (int i = 0, quiet = 0; i < MOST_DRAWS && quiet < QUIET_DRAWS; i++) {
        draw_shapes(model->waits, i, shapes);
        draw_fetched(model->waits, fetched, i, elements);
        const int before = survey->jobs.count;
        if (!survey_shape(survey, recipe, ports, own))
            return;
        quiet = survey->jobs.count > before ? 0 : quiet + 1;
    }
}

/* A timeout is for the work that the caller has asked for, and a driver that compiles late would
 * gain nothing. */
static bool can_look_ahead(const tb_model *model, const tbi_query *query) {
    return model->source.is_pure && !query->optional_count && model->timeout == 0 &&
           !model->engine.device->compiles_late;
}

tb_status tbi_model_note_wait(tb_model *model, const tbi_query *query, const tbi_fetched *fetched,
                              const tb_graph *graph) {
    if (!can_look_ahead(model, query) || (model->waits && model->waits->count == LAST_DUE_WAIT))
        return TB_OK;
    TBI_TRY(model->waits ? TB_OK : start_waits(model, &fetched->elements));
    struct tbi_waits *waits = model->waits;
    for (int i = 0; i < waits->axes.count; i++) {
        open_axis *a = &waits->axes.items[i];
        a->waited[waits->count] = query->inputs[a->input]->view.shape.dims[a->index];
    }
    if (++waits->count < FIRST_DUE_WAIT || !(waits->axes.count || fetched->sizes.count))
        return TB_OK;
    tbi_survey survey = {.model = model, .most_kernels = MOST_KERNELS, .ties = {query->ties}};
    relate_axes(waits, false);
    survey_shapes(&survey, query, fetched, graph);
    /* A batch that has kept still may vary at any time, but gets only the room that is left. */
    if (has_still_batch(waits) && survey.jobs.count < TBI_IDLE_FUNCTIONS) {
        survey.most_kernels = TBI_IDLE_FUNCTIONS;
        relate_axes(waits, true);
        survey_shapes(&survey, query, fetched, graph);
    }
    /* A kernel that fails here fails again in the run that needs it, which then reports it. */
    (void)tbi_survey_compile(&survey);
    tbi_survey_free(&survey);
    return tbi_deadline_status();
}

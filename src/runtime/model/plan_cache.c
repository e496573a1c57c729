#include "runtime/model/plan_cache.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/model/recipe.h"
#include "runtime/run/operand.h"

/* Kernels for other shapes may want the same weights in other packings, which are slow to make and
 * few. So many times the working set's own are kept beside the budget. */
enum { SPARE_PACKINGS = 3 };
/* A larger recipe holds a whole fetched tensor, which is unlikely to come again. */
enum { LARGEST_KEPT_RECIPE = 256 << 10 };

typedef struct tbi_plan_entry {
    struct tbi_plan_entry *next;
    tbi_cached cached;
    bool pinned;
    bool working; /* as of the latest count of the working set */
    tbi_hash fetched;
    tbi_view inputs[];
} entry;

static bool is_plan(const entry *e) {
    return !e->cached.probe && e->cached.program;
}

/* Only the recipe is left. */
static bool is_dropped(const entry *e) {
    return !e->cached.probe && !e->cached.program;
}

static uint64_t bytes_of(const entry *e) {
    const tbi_cached *c = &e->cached;
    return c->program ? c->program->bytes + (c->recipe ? c->recipe->bytes : 0) : 0;
}

static bool has_view(const tb_device *device, const tb_tensor *tensor, const tbi_view *view) {
    if (!tensor)
        return !view->offset && tbi_view_is_dense(view);
    if (!tbi_shape_equal(&tensor->view.shape, &view->shape))
        return false;
    tbi_view own = tbi_operand_view(device, tensor);
    return !memcmp(&own, view, sizeof own);
}

static bool has_inputs(const entry *e, const tbi_plan_key *key) {
    if (!tbi_hash_equal(e->fetched, key->fetched))
        return false;
    for (int i = 0; i < key->input_count; i++)
        if (!has_view(key->device, key->inputs[i], &e->inputs[i]))
            return false;
    return true;
}

static bool has_outputs(const tbi_program *program, const tb_device *device,
                        tb_tensor *const *outputs) {
    const tbi_program_port *ports = &program->ports[program->input_count];
    for (int i = 0; i < program->output_count - program->has_cuts; i++)
        if (!ports[i].cut_axes && !has_view(device, outputs ? outputs[i] : NULL, &ports[i].view))
            return false;
    return true;
}

static bool matches(const entry *e, const tbi_plan_key *key) {
    return has_inputs(e, key) &&
           (e->cached.probe ||
            (e->cached.program && has_outputs(e->cached.program, key->device, key->outputs)));
}

bool tbi_plan_cache_find(tbi_plan_cache *cache, const tbi_plan_key *key, tbi_cached *found) {
    pthread_mutex_lock(&cache->lock);
    entry **link = &cache->first;
    while (*link && !matches(*link, key))
        link = &(*link)->next;
    entry *e = *link;
    if (e) {
        *link = e->next;
        e->next = cache->first;
        cache->first = e;
        *found = e->cached;
        tbi_program_retain(found->program);
    }
    pthread_mutex_unlock(&cache->lock);
    return e != NULL;
}

static entry *unlink_entry(tbi_plan_cache *cache, entry **link) {
    entry *e = *link;
    *link = e->next;
    cache->counts[e->cached.probe]--;
    cache->bytes -= bytes_of(e);
    if (e->pinned)
        cache->lost_pins = true;
    return e;
}

/* Without the lock, since releasing a program may wait for its device. */
static void free_entry(entry *e) {
    if (!e)
        return;
    tbi_program_release(e->cached.program);
    free(e->cached.recipe);
    free(e);
}

/* The link to what a new entry replaces, or NULL. For a plan that is an earlier one for the same
 * runs, which was dropped or had lost a probe. For a probe it is the oldest, if there are too many.
 */
static entry **find_replaced(tbi_plan_cache *cache, const tbi_plan_key *key, tbi_cached added) {
    if (added.probe && cache->counts[true] < TBI_MAX_PROBES)
        return NULL;
    entry **found = NULL;
    for (entry **link = &cache->first; *link; link = &(*link)->next) {
        const tbi_cached *old = &(*link)->cached;
        if (old->probe == added.probe &&
            (added.probe || (has_inputs(*link, key) &&
                             has_outputs(added.program, key->device, old->recipe->query.outputs))))
            found = link;
    }
    return found;
}

tb_status tbi_plan_cache_add(tbi_plan_cache *cache, const tbi_plan_key *key, tbi_cached cached) {
    entry *e = malloc(sizeof *e + (size_t)key->input_count * sizeof(tbi_view));
    if (!e) {
        free(cached.recipe);
        return tbi_out_of_memory();
    }
    *e = (entry){.cached = cached, .fetched = key->fetched};
    for (int i = 0; i < key->input_count; i++)
        e->inputs[i] = tbi_operand_view(key->device, key->inputs[i]);
    tbi_program_retain(cached.program);

    pthread_mutex_lock(&cache->lock);
    entry **link = find_replaced(cache, key, cached);
    entry *replaced = link ? unlink_entry(cache, link) : NULL;
    e->next = cache->first;
    cache->first = e;
    cache->counts[cached.probe]++;
    cache->additions++;
    cache->bytes += bytes_of(e);
    pthread_mutex_unlock(&cache->lock);
    free_entry(replaced);
    return TB_OK;
}

void tbi_plan_cache_pin(tbi_plan_cache *cache, const tbi_program *program) {
    pthread_mutex_lock(&cache->lock);
    bool found = false;
    int pins = 0;
    for (entry *e = cache->first; e; e = e->next) {
        if (e->cached.program == program)
            found = e->pinned = true;
        if (e->pinned && ++pins > TBI_MAX_PINNED) {
            e->pinned = false;
            cache->lost_pins = true;
        }
    }
    if (!found)
        cache->lost_pins = true;
    pthread_mutex_unlock(&cache->lock);
}

typedef struct working_set {
    uint64_t bytes;
    tbi_weight_tally weights;
} working_set;

/* A run finds its probes just before its plan, so the latest plan's lie between it and the next. */
static working_set count_working_set(tbi_plan_cache *cache, tbi_weight_store *weights) {
    working_set set = {.weights = tbi_weight_tally_begin(weights)};
    int plans = 0;
    pthread_mutex_lock(&cache->lock);
    for (entry *e = cache->first; e; e = e->next) {
        plans += !e->cached.probe;
        e->working = e->pinned || (plans == 1 && !is_dropped(e));
        const tbi_program *program = e->working ? e->cached.program : NULL;
        set.bytes += program ? bytes_of(e) : 0;
        for (int i = 0; program && i < program->plan->buffers.count; i++)
            tbi_weight_tally_add(&set.weights, program->places[i].weight);
    }
    pthread_mutex_unlock(&cache->lock);
    return set;
}

static uint64_t bytes_beside(const working_set *set, const tbi_plan_cache *cache,
                             tbi_weight_store *weights) {
    const tbi_weight_bytes all = tbi_weight_store_bytes(weights), own = set->weights.bytes;
    const uint64_t free_packings = (1 + SPARE_PACKINGS) * own.packings;
    return cache->bytes - set->bytes + all.others - own.others +
           (all.packings > free_packings ? all.packings - free_packings : 0);
}

/* False if only the working set and the recipes for saving are left. */
static bool drop_oldest(tbi_plan_cache *cache) {
    entry **oldest = NULL, *gone = NULL;
    tbi_program *program = NULL;
    bool keeps_recipe = false;
    int plans = 0;
    pthread_mutex_lock(&cache->lock);
    for (entry **link = &cache->first; *link; link = &(*link)->next) {
        const entry *e = *link;
        const bool saved = !e->cached.probe && plans++ < TBI_SAVED_PLANS;
        if (e->working || e->pinned || (saved && is_dropped(e)))
            continue;
        oldest = link;
        keeps_recipe = saved && e->cached.recipe->bytes <= LARGEST_KEPT_RECIPE;
    }
    if (keeps_recipe) {
        cache->bytes -= bytes_of(*oldest);
        program = (*oldest)->cached.program;
        (*oldest)->cached.program = NULL;
    } else if (oldest) {
        gone = unlink_entry(cache, oldest);
    }
    pthread_mutex_unlock(&cache->lock);
    tbi_program_release(program);
    free_entry(gone);
    return oldest != NULL;
}

void tbi_plan_cache_shrink(tbi_plan_cache *cache, tbi_weight_store *weights, uint64_t budget) {
    const working_set set = count_working_set(cache, weights);
    while ((cache->counts[false] > TBI_MAX_PLANS || bytes_beside(&set, cache, weights) > budget) &&
           drop_oldest(cache))
        continue;
}

bool tbi_plan_cache_latest(tbi_plan_cache *cache, tbi_cached *latest) {
    pthread_mutex_lock(&cache->lock);
    const entry *e = cache->first;
    while (e && !is_plan(e))
        e = e->next;
    if (e) {
        *latest = e->cached;
        tbi_program_retain(latest->program);
    }
    pthread_mutex_unlock(&cache->lock);
    return e != NULL;
}

int tbi_plan_cache_list(tbi_plan_cache *cache, bool with_probes, int most, tbi_program **programs) {
    int count = 0;
    pthread_mutex_lock(&cache->lock);
    for (entry *e = cache->first; e && count < most; e = e->next)
        if (e->cached.program && (with_probes || !e->cached.probe))
            programs[count++] = tbi_program_retain(e->cached.program);
    pthread_mutex_unlock(&cache->lock);
    return count;
}

int tbi_plan_cache_list_dropped(tbi_plan_cache *cache, const tbi_recipe **recipes) {
    int count = 0, plans = 0;
    pthread_mutex_lock(&cache->lock);
    for (const entry *e = cache->first; e && plans < TBI_SAVED_PLANS; e = e->next) {
        plans += !e->cached.probe;
        if (is_dropped(e))
            recipes[count++] = e->cached.recipe;
    }
    pthread_mutex_unlock(&cache->lock);
    return count;
}

void tbi_plan_cache_count(tbi_plan_cache *cache, tb_model_stats *stats) {
    pthread_mutex_lock(&cache->lock);
    stats->plans = 0;
    for (const entry *e = cache->first; e; e = e->next)
        stats->plans += is_plan(e);
    stats->plan_bytes = cache->bytes;
    pthread_mutex_unlock(&cache->lock);
}

void tbi_plan_cache_free(tbi_plan_cache *cache) {
    while (cache->first)
        free_entry(unlink_entry(cache, &cache->first));
    pthread_mutex_destroy(&cache->lock);
}

/* Plays instructions, and joins paths. */
#include <inttypes.h>
#include <limits.h>

#include "graph/recording/routine.h"

/* Arguments */

tb_value tbi_malformed(const tbi_played *p) {
    return tbi_graph_fail(p->graph, TB_ERROR_FORMAT, "a recorded %s has bad arguments",
                          p->instruction->routine->name);
}

static tbi_result result_at(const tbi_played *p, int64_t place, bool is_value) {
    const tbi_player *player = p->player;
    if (place >= 1 && place <= player->results.count &&
        (player->results.items[place - 1].kind == TBI_IS_VALUE) == is_value)
        return player->results.items[place - 1];
    return (tbi_result){.integer = tbi_malformed(p)};
}

tbi_result tbi_counted_at(const tbi_played *p, int argument, int place) {
    if (place >= p->arguments[argument].count)
        return (tbi_result){0};
    const int64_t *number = p->arguments[argument].words + 2 * (ptrdiff_t)place;
    tbi_result real = {.kind = TBI_IS_REAL};
    switch (number[0]) {
    case TBI_INTEGER: return (tbi_result){.integer = number[1]};
    case TBI_REAL: memcpy(&real.real, &number[1], sizeof real.real); return real;
    default: return result_at(p, number[0] == TBI_RESULT ? number[1] : 0, false);
    }
}

tbi_result tbi_number_at(const tbi_played *p, int argument, int place) {
    const tbi_result number = tbi_counted_at(p, argument, place);
    const tbi_size size = {number.integer, number.count};
    return number.count ? (tbi_result){.integer = tbi_size_fetch(p->graph, size)} : number;
}

tbi_size tbi_size_at(const tbi_played *p, int argument, int place) {
    const tbi_result number = tbi_counted_at(p, argument, place);
    return number.count ? tbi_size_now(p->graph, (tbi_size){number.integer, number.count})
                        : tbi_fixed(tbi_integer_at(p, argument, place));
}

int64_t tbi_integer_at(const tbi_played *p, int argument, int place) {
    const tbi_result number = tbi_number_at(p, argument, place);
    return number.kind == TBI_IS_INTEGER
               ? number.integer
               : tbi_graph_fail(p->graph, TB_ERROR_ARGUMENT, "%s: %g is no integer",
                                p->instruction->routine->name, number.real);
}

double tbi_real_at(const tbi_played *p, int argument, int place) {
    const tbi_result number = tbi_number_at(p, argument, place);
    return number.kind == TBI_IS_REAL ? number.real : (double)number.integer;
}

tb_value tbi_value_at(const tbi_played *p, int argument, int place) {
    const int64_t result = tbi_integer_at(p, argument, place);
    return result ? (tb_value)result_at(p, result, true).integer : TB_NO_VALUE;
}

static const char *filled_text(const tbi_played *p, int argument, bool fetches) {
    tbi_text text = {0};
    const char *rest = p->instruction->data;
    size_t left = p->instruction->bytes;
    for (int i = 0; left && i < p->arguments[argument].count; i++) {
        const char *gap = memmem(rest, left, "%s", 2);
        if (!gap)
            break;
        tbi_text_add_bytes(&text, rest, (size_t)(gap - rest));
        if (fetches || !tbi_size_at(p, argument, i).count)
            tbi_text_printf(&text, "%" PRId64, tbi_integer_at(p, argument, i));
        else
            tbi_text_add(&text, "(set by the data)");
        left -= (size_t)(gap + 2 - rest);
        rest = gap + 2;
    }
    tbi_text_add_bytes(&text, left ? rest : "", left);
    const char *kept = tbi_arena_copy(&p->player->arena, tbi_text_string(&text), text.length + 1);
    if (text.failed || !kept)
        tbi_graph_out_of_memory(p->graph);
    tbi_text_free(&text);
    return kept ? kept : "";
}

const char *tbi_text_with(const tbi_played *p, int argument) {
    return filled_text(p, argument, true);
}

const char *tbi_message_with(const tbi_played *p, int argument) {
    return filled_text(p, argument, false);
}

static tbi_played start(tbi_player *player, const tbi_instruction *instruction) {
    tbi_played p = {.player = player, .graph = player->graph, .instruction = instruction};
    for (size_t at = 0, i = 0; at < instruction->word_count; i++) {
        const int64_t count = instruction->words[at++];
        if (i == TBI_MOST_ARGUMENTS || count < -1 || count > INT_MAX ||
            count > (int64_t)(instruction->word_count - at) / 2) {
            tbi_malformed(&p);
            break;
        }
        if (count < 0)
            continue;
        p.arguments[i].count = (int)count;
        p.arguments[i].words = instruction->words + at;
        at += 2 * (size_t)count;
    }
    return p;
}

/* Instructions */

/* tbi_replay looks at these two itself. */
static tbi_result do_nothing(const tbi_played *p) {
    (void)p;
    return (tbi_result){0};
}

static tbi_result add_holds(const tbi_played *p, int change) {
    for (int i = 0; i < p->arguments[0].count; i++)
        if (tbi_value_at(p, 0, i))
            p->player->results.items[tbi_integer_at(p, 0, i) - 1].holds += change;
    return (tbi_result){0};
}

static tbi_result hold(const tbi_played *p) {
    p->player->has_holds = true;
    return add_holds(p, 1);
}

static tbi_result release(const tbi_played *p) {
    return add_holds(p, -1);
}

static const tbi_routine path_routines[] = {{"guard", .compute = do_nothing},
                                            {"end", .compute = do_nothing},
                                            {"hold", .compute = hold},
                                            {"release", .compute = release},
                                            {0}};
static const tbi_routine *const guard = &path_routines[0], *const end = &path_routines[1];

const tbi_routine *tbi_find_routine(const char *name) {
    const tbi_routine *const tables[] = {path_routines, tbi_size_routines, tbi_builder_routines};
    for (int i = 0; i < TBI_COUNT(tables); i++)
        for (const tbi_routine *routine = tables[i]; routine->name; routine++)
            if (!strcmp(routine->name, name))
                return routine;
    return NULL;
}

const char *tbi_routine_name(const tbi_routine *routine) {
    return routine->name;
}

static void find_awaited(const void *builder, bool *awaited) {
    const tbi_player *player = builder;
    for (int i = 0; i < player->results.count; i++)
        if (player->results.items[i].holds > 0)
            awaited[player->results.items[i].integer] = true;
}

/* Lets a fetch see what is held. NULL ends that. */
static void show_holds(tb_graph *graph, const tbi_player *player) {
    graph->builder = player;
    graph->find_awaited = player && player->has_holds ? find_awaited : NULL;
}

int64_t tbi_player_read(tbi_player *player, int64_t place) {
    const int64_t words[] = {1, TBI_RESULT, place};
    const tbi_instruction reading = {guard, TBI_COUNT(words), .words = words};
    const tbi_played p = start(player, &reading);
    show_holds(player->graph, player);
    const int64_t number = tbi_integer_at(&p, 0, 0);
    show_holds(player->graph, NULL);
    return number;
}

tb_value tbi_play(tbi_player *player, const tbi_instruction *instruction) {
    const tbi_played p = start(player, instruction);
    const tbi_routine *routine = instruction->routine;
    if (player->graph->status != TB_OK)
        return TB_NO_VALUE;
    show_holds(player->graph, player);
    const tbi_result result =
        routine->build ? (tbi_result){.kind = TBI_IS_VALUE, .integer = routine->build(&p)}
                       : routine->compute(&p);
    show_holds(player->graph, NULL);
    if (TBI_APPEND(&player->arena, player->results, result) != TB_OK)
        return tbi_graph_out_of_memory(player->graph);
    return routine->build ? (tb_value)result.integer : TB_NO_VALUE;
}

/* Paths */

static tb_status replay(const tbi_recording *recording, tbi_player *player, bool *lacks_path) {
    tb_graph *graph = player->graph;
    for (int at = 0; at < recording->instructions.count && graph->status == TB_OK;) {
        const tbi_instruction *next = &recording->instructions.items[at];
        if (next->routine == end)
            return TB_OK;
        if (next->routine == guard) {
            const tbi_played p = start(player, next);
            show_holds(graph, player);
            const bool differs = tbi_integer_at(&p, 0, 0) != tbi_integer_at(&p, 1, 0);
            show_holds(graph, NULL);
            if (differs && graph->status == TB_OK) {
                if ((*lacks_path = next->otherwise <= at))
                    return tbi_fail(TB_ERROR_ARGUMENT, "%s", tbi_text_with(&p, 2));
                at = next->otherwise;
                continue;
            }
        }
        tbi_play(player, next);
        if (recording->most_nodes && graph->nodes.count > recording->most_nodes)
            return tbi_fail(TB_ERROR_UNSUPPORTED, "the model comes to more than %d primitive ops",
                            recording->most_nodes);
        at++;
    }
    TBI_TRY(tb_graph_status(graph));
    return tbi_fail(TB_ERROR_FORMAT, "a recorded path has no end");
}

tb_status tbi_replay(const tbi_recording *recording, tb_graph *graph, bool *lacks_path) {
    if ((*lacks_path = !recording->instructions.count))
        return tbi_fail(TB_ERROR_ARGUMENT, "nothing has been recorded");
    tbi_player player = {.graph = graph};
    const tb_status status = replay(recording, &player, lacks_path);
    tbi_arena_free(&player.arena);
    return status;
}

bool tbi_is_borrowing(const tbi_instruction *instruction) {
    return !strcmp(instruction->routine->name, "constant_borrow");
}

tb_status tbi_instruction_copy(tbi_arena *arena, tbi_instruction *own) {
    own->words = tbi_arena_copy(arena, own->words, own->word_count * sizeof *own->words);
    if (!tbi_is_borrowing(own))
        own->data = tbi_arena_copy(arena, own->data, own->bytes);
    return tbi_memory_status(!arena->failed);
}

static bool are_equal(const tbi_instruction *a, const tbi_instruction *b) {
    return a->routine == b->routine && a->word_count == b->word_count && a->bytes == b->bytes &&
           !memcmp(a->words, b->words, a->word_count * sizeof *a->words) &&
           (a->data == b->data || !memcmp(a->data, b->data, a->bytes));
}

tb_status tbi_recording_add(tbi_recording *recording, int count, const tbi_instruction *path) {
    const int old_count = recording->instructions.count;
    /* Follows the path to the first guard that has not seen its number yet. */
    int at = 0, known = 0;
    while (old_count) {
        const tbi_instruction *old = &recording->instructions.items[at];
        if (known < count && are_equal(old, &path[known]))
            at++, known++;
        else if (known == count && old->routine == end)
            return TB_OK;
        else if (known == count || old->routine != guard || path[known].routine != guard)
            return tbi_fail(TB_ERROR_INTERNAL, "two recordings differ where no guard does");
        else if (old->otherwise)
            at = old->otherwise;
        else
            break;
    }
    for (; known <= count; known++) {
        tbi_instruction own = known < count ? path[known] : (tbi_instruction){.routine = end};
        if (tbi_instruction_copy(&recording->arena, &own) != TB_OK ||
            TBI_APPEND(&recording->arena, recording->instructions, own) != TB_OK) {
            recording->instructions.count = old_count;
            return TB_ERROR_MEMORY;
        }
    }
    recording->instructions.items[at].otherwise = old_count;
    return TB_OK;
}

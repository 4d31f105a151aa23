// What the order of a clause's statements asks of its maps. `print`, `clear` and `zero` finish in
// user space, yet must act as if they ran in place; the cheapest way to ensure that depends on
// what the action does to the map afterwards.
#include "sema/checker.h"

typedef struct {
    const MapUse *next; // the following use of the same map
    unsigned later;     // all the uses after this one
} Future;

static bool runs_alone(const Instance *instance)
{
    return is_begin_or_end(instance->sites.at[0]->mechanism->trigger);
}

static bool encloses(const Branch *outer, const Branch *inner)
{
    while (inner && inner != outer)
        inner = inner->outer;
    return inner;
}

static void *record_for(Checker *checker, Table *table, const void *first, const void *second,
                        size_t size)
{
    const void *key[] = {first, second};
    void **place =
        table_place_bytes(checker->arena, table,
                          arena_copy(checker->arena, (const void *)key, sizeof key), sizeof key);
    if (!*place)
        *place = arena_alloc(checker->arena, size);
    return *place;
}

typedef struct {
    unsigned exits, jumps;
} WaysOut;

static void count_ways_out(Expr *expr, WaysOut *seen)
{
    EACH (each, expr->operands)
        if (*each)
            count_ways_out(*each, seen);

    expr->exits_before = seen->exits;
    expr->jumps_before = seen->jumps;
    seen->exits +=
        expr->kind == E_RETURN || (expr->kind == E_CALL && same(expr->builtin->name, "exit"));
    seen->jumps += expr->kind == E_BREAK || expr->kind == E_CONTINUE;
}

static bool always_leads_to(const MapUse *first, const MapUse *second)
{
    const Branch *loop = first->branch->outermost_loop;
    if (!encloses(second->branch, first->branch) || second->branch->outermost_loop != loop)
        return false;
    return first->expr->exits_before == second->expr->exits_before &&
           (!loop || first->expr->jumps_before == second->expr->jumps_before);
}

// `all` is what the whole clause does to the map, which its next run would do after this print.
static void settle_print(Checker *checker, const MapUse *print, const MapUse *next, unsigned later,
                         unsigned all)
{
    Expr *call = print->expr;
    const Map *map = print->map;
    bool cleared_next = next && next->use & (USE_CLEAR | USE_ZERO) && always_leads_to(print, next);
    call->precedes_clear = later & (USE_CLEAR | USE_ZERO);
    if (cleared_next) {
        call->absorbs = next->use;
        call->variable = next->expr->variable = hidden_variable(checker, &type_bool);
        call->variable->is_flag = true;
        next->expr->is_always_printed = next->branch == print->branch;
        return;
    }

    bool runs_again = !runs_alone(checker->instance);
    bool is_one_value = !map->is_keyed && map->value && map->value->kind != TY_AGGREGATE;
    call->needs_snapshot = (runs_again ? all : later) & (USE_WRITE | USE_DELETE) ||
                           (is_one_value && runs_again && !call->precedes_clear);
}

// Only the last use of all can clear a map without a new generation to go on in.
static void settle_clear(const Instance *instance, const MapUse *clear, unsigned later)
{
    Map *map = clear->map;
    Trigger trigger = instance->sites.at[0]->mechanism->trigger;
    bool is_last =
        trigger == TRIGGER_END && clear->use == USE_CLEAR && !(later & ~(USE_PRINT | USE_CLEAR));
    map->needs_generations |= !is_last;
    map->is_cleared_at_end |= is_last;
    map->is_cleared_by_events |= trigger == TRIGGER_EVENT || clear->branch->outermost_loop;
}

static void count_keys(Checker *checker, const MapUse *write)
{
    const Expr *element = write->expr;
    bool constant_key = !element->operands.count || operand(element, 0)->kind == E_CONSTANT;
    bool adds_one =
        constant_key || (runs_alone(checker->instance) && !write->branch->outermost_loop);
    if (write->map->most_keys != UINT64_MAX)
        write->map->most_keys = adds_one ? write->map->most_keys + 1 : UINT64_MAX;
}

// A plain add to a per-CPU slot is safe only if no other writer can run in the middle of it.
static void note_writer(const Instance *instance, Map *map)
{
    const Mechanism *mechanism = instance->sites.at[0]->mechanism;
    if (runs_alone(instance) || map->last_writer == instance)
        return;
    const Mechanism *other = map->last_writer ? map->last_writer->sites.at[0]->mechanism : NULL;
    bool loaded_often = mechanism->cookie == COOKIE_FROM_LOAD && instance->sites.count > 1;
    if (mechanism->exclusion == EXCLUDES_ITSELF)
        map->has_rival_writers |= other || loaded_often;
    else
        map->has_rival_writers |= other && other->exclusion != mechanism->exclusion;
    map->has_rival_writers |= is_preemptible(mechanism);
    map->last_writer = instance;
}

static unsigned *uses_within(Checker *checker, Table *scopes, const Map *map, const void *scope)
{
    return record_for(checker, scopes, map, scope, sizeof(unsigned));
}

void settle_map_uses(Checker *checker, Instance *instance)
{
    Table futures = {0}, scopes = {0};
    const MapUse *end = instance->uses + instance->use_count;
    Trigger trigger = instance->sites.at[0]->mechanism->trigger;
    checker->instance = instance;
    if (instance->action)
        count_ways_out(instance->action, &(WaysOut){0});

    for (const MapUse *use = instance->uses; use < end; use++) {
        *uses_within(checker, &scopes, use->map, use->branch->outermost_loop) |= use->use;
        *uses_within(checker, &scopes, use->map, instance) |= use->use;
        use->map->needs_generations |= trigger == TRIGGER_END && use->map->is_cleared_at_end;
    }

    for (size_t i = instance->use_count; i--;) {
        const MapUse *use = &instance->uses[i];
        Future *future = record_for(checker, &futures, use->map, NULL, sizeof *future);
        unsigned later = future->later;
        if (use->branch->outermost_loop)
            later |= *uses_within(checker, &scopes, use->map, use->branch->outermost_loop);

        if (use->use == USE_PRINT)
            settle_print(checker, use, future->next, later,
                         *uses_within(checker, &scopes, use->map, instance));
        if (use->use & (USE_CLEAR | USE_ZERO))
            settle_clear(instance, use, later);
        if (use->use & USE_WRITE && use->expr->kind == E_ELEMENT)
            count_keys(checker, use);
        if (use->use & USE_WRITE)
            note_writer(instance, use->map);

        unsigned all = use->use | (use->expr->needs_snapshot ? USE_READ : 0);
        use->map->uses |= all;
        if (trigger == TRIGGER_EVENT)
            use->map->event_uses |= all;
        *future = (Future){.next = use, .later = future->later | use->use};
    }

    for (const MapUse *use = instance->uses; use < end; use++)
        if (use->use & (USE_CLEAR | USE_ZERO) && !use->expr->is_always_printed)
            use->map->is_cleared_unprinted |= !runs_alone(instance);
}

// Events must not notice that the map was empty for a moment, nor take the room of its keys.
static bool can_add_back(const Checker *checker, const Map *map)
{
    enum { MOST_BYTES = 16 << 10 };
    if (map->is_keyed && (map->capacity || checker->config->max_map_keys))
        return false;
    return map->value && !map->is_overwritten && map->value->max_words != CANNOT_MERGE &&
           map->value->size <= MOST_BYTES && !(map->event_uses & ~(USE_WRITE | USE_UPDATE));
}

void settle_frozen_maps(Checker *checker, Instance *instance)
{
    enum { READ = 1, SETTLED };
    if (instance->sites.at[0]->mechanism->trigger != TRIGGER_TIMER)
        return;

    Table progress = {0};
    for (const MapUse *use = instance->uses; use < instance->uses + instance->use_count; use++) {
        unsigned *stage = uses_within(checker, &progress, use->map, NULL);
        if (!*stage && (use->use & USE_READ || use->expr->needs_snapshot))
            *stage = READ;
        if (*stage != READ || !(use->use & (USE_CLEAR | USE_ZERO)))
            continue;

        *stage = SETTLED;
        bool is_certain = !instance->predicate && !use->branch->outer && !use->expr->exits_before;
        if (!(use->map->event_uses & USE_WRITE) || !(is_certain || can_add_back(checker, use->map)))
            continue;
        PUSH(checker->arena, instance->frozen, {.map = use->map, .is_always_cleared = is_certain});
        use->map->is_cleared_unprinted |= !is_certain;
    }
}

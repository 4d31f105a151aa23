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

static void settle_print(Checker *checker, const MapUse *print, const MapUse *next, unsigned later)
{
    Expr *call = print->expr;
    const Map *map = print->map;
    bool cleared_next = next && next->use & (USE_CLEAR | USE_ZERO) &&
                        encloses(next->branch, print->branch) &&
                        next->branch->outermost_loop == print->branch->outermost_loop;
    call->precedes_clear = later & (USE_CLEAR | USE_ZERO);
    if (cleared_next) {
        call->absorbs = next->use;
        call->variable = next->expr->variable = hidden_variable(checker, &type_bool);
        call->variable->is_flag = true;
    } else {
        bool is_one_value = !map->is_keyed && map->value && map->value->kind != TY_AGGREGATE;
        call->needs_snapshot =
            later & (USE_WRITE | USE_DELETE) ||
            (is_one_value && !runs_alone(checker->instance) && !call->precedes_clear);
    }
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

void settle_map_uses(Checker *checker, Instance *instance)
{
    Table futures = {0}, loops = {0};
    checker->instance = instance;
    for (const MapUse *use = instance->uses; use < instance->uses + instance->use_count; use++)
        *(unsigned *)record_for(checker, &loops, use->map, use->branch->outermost_loop,
                                sizeof(unsigned)) |= use->use;
    for (size_t i = instance->use_count; i--;) {
        const MapUse *use = &instance->uses[i];
        Future *future = record_for(checker, &futures, use->map, NULL, sizeof *future);
        unsigned later = future->later;
        if (use->branch->outermost_loop)
            later |= *(unsigned *)record_for(checker, &loops, use->map, use->branch->outermost_loop,
                                             sizeof(unsigned));
        if (use->use == USE_PRINT)
            settle_print(checker, use, future->next, later);
        if (use->use & (USE_CLEAR | USE_ZERO))
            use->map->needs_generations |=
                !runs_alone(checker->instance) || later & (USE_WRITE | USE_READ);
        if (use->use & USE_WRITE && use->expr->kind == E_ELEMENT)
            count_keys(checker, use);
        if (use->use & USE_WRITE)
            note_writer(checker->instance, use->map);
        use->map->uses |= use->use | (use->expr->needs_snapshot ? USE_READ | USE_WALK : 0);
        *future = (Future){use, future->later | use->use};
    }
}

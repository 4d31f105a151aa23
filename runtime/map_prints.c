// Carries out a script's `print(@map)`, which stdlib/generations.c has asked for.
//
// A generation that has ended is *harvested*: once no program can still be writing to it, its rows
// are copied out, and the table may reuse its entries. One wait and one reading serve all the
// generations that have ended by then, so the work grows with the rows and not with the clears.
//
// Every record about a harvested generation is in the ring by the end of that wait. So it has been
// handled by the second harvest after, and rows that are still unprinted then never will be. If
// they were meant to be, they join the backlog, as do those for which the output has no room. The
// backlog is added to the next print that clears the map.
#include <sched.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

#include "runtime/session.h"

enum {
    TALLY_CLEANING_PERIOD = 100000000,
    RECORDS_FOR_HARVEST =
        512, // that it counts as, or a turn of the run loop could last for minutes
};

typedef struct {
    uint64_t generation;
    Row row;
    bool is_printed;
} EndedRow;

typedef struct {
    Arena *arena;       // or NULL
    VEC(EndedRow) rows; // by generation
} Harvest;

typedef struct Ended {
    Harvest latest, previous;
    uint64_t last_harvest_time;
    bool has_unsent; // a print's record has been lost

    Arena *backlog_arena; // or NULL
    MapView backlog;
    Table backlog_values; // by the table's key, without the generation
} Ended;

static void free_if_any(Arena *arena)
{
    if (arena)
        arena_free(arena);
}

static void release_ended(void *context)
{
    Ended *ended = context;
    free_if_any(ended->latest.arena);
    free_if_any(ended->previous.arena);
    free_if_any(ended->backlog_arena);
}

static Ended *ended_of(MapStore *store)
{
    if (!store->ended) {
        store->ended = arena_alloc(store->arena, sizeof *store->ended);
        arena_defer(store->arena, release_ended, store->ended);
    }
    return store->ended;
}

static Row copy_row(Arena *arena, const MapPlan *plan, const Row *row)
{
    return (Row){.key = plan->key ? arena_copy(arena, row->key, type_slot_size(plan->key)) : NULL,
                 .value = arena_copy(arena, row->value, plan->value_size)};
}

// Of two values that cannot be added up, the later one stays, as it would without the clear.
static void add_to_backlog(MapStore *store, const Row *row)
{
    const MapPlan *plan = &store->plan;
    Ended *ended = store->ended;
    if (!ended->backlog_arena) {
        ended->backlog_arena = arena_new();
        ended->backlog = map_view(store);
        ended->backlog_values = (Table){0};
    }

    Arena *arena = ended->backlog_arena;
    const uint64_t *identity = row_table_key(plan, row) + 1;
    size_t size = 8ULL * (plan->key_words - 1);
    uint64_t *value = table_get_bytes(&ended->backlog_values, identity, size);
    if (value) {
        if (!map_view_merge(&ended->backlog, value, row->value))
            memcpy(value, row->value, plan->value_size);
    } else if (ended->backlog.rows.count < store->header->entries.room) {
        PUSH(arena, ended->backlog.rows, copy_row(arena, plan, row));
        *table_place_bytes(arena, &ended->backlog_values, arena_copy(arena, identity, size), size) =
            LAST(ended->backlog.rows).value;
    } else {
        __atomic_fetch_add(&store->header->losses[LOSS_FULL], 1, __ATOMIC_RELAXED);
    }
}

static void retire_previous_harvest(MapStore *store)
{
    Ended *ended = store->ended;
    EACH (each, ended->previous.rows)
        if (!each->is_printed && store->plan.prints_every_clear && ended->has_unsent)
            add_to_backlog(store, &each->row);

    free_if_any(ended->previous.arena);
    ended->previous = ended->latest;
    ended->latest = (Harvest){0};
}

// A timer's clause may yet read the generation that it has frozen.
static uint64_t first_unended(const MapStore *store)
{
    uint64_t current = __atomic_load_n(&store->header->generation, __ATOMIC_SEQ_CST);
    uint64_t frozen = __atomic_load_n(&store->header->frozen, __ATOMIC_SEQ_CST);
    return frozen ? MIN(current, frozen - 1) : current;
}

// One wait serves every map that an action has cleared.
static void wait_for_writers(Session *session, MapStore *store)
{
    if (store->settled >= first_unended(store))
        return;

    EACH (each, session->maps)
        (*each)->settled = first_unended(*each);
    if (store->is_written)
        session_barrier(session);
}

static int by_generation(const void *a, const void *b)
{
    return ORDER(((const EndedRow *)a)->generation, ((const EndedRow *)b)->generation);
}

static void harvest(Session *session, MapStore *store, uint64_t needed)
{
    MapHeader *header = store->header;
    Ended *ended = ended_of(store);
    uint64_t unsent = 0;
    if (store->settled <= needed) {
        unsent = __atomic_exchange_n(&header->unsent.count, 0, __ATOMIC_SEQ_CST);
        wait_for_writers(session, store);
    }
    retire_previous_harvest(store);

    Generations generations = {.first = header->first_unharvested, .end = store->settled};
    if (__atomic_load_n(&header->readers, __ATOMIC_SEQ_CST)) {
        Arena *arena = ended->latest.arena = arena_new();
        MapView view = map_read_generations(arena, store, generations);
        EACH (row, view.rows)
            PUSH(arena, ended->latest.rows,
                 {.generation = row_generation(&store->plan, row), .row = *row});
        if (generations.end > generations.first + 1)
            SORT(ended->latest.rows, by_generation);
    }

    map_empty_tallies(store, generations.end);
    __atomic_store_n(&header->first_unharvested, generations.end, __ATOMIC_SEQ_CST);
    __atomic_fetch_sub(&header->readers, unsent, __ATOMIC_SEQ_CST);
    ended->has_unsent |= unsent || header->unsent.count;
    ended->last_harvest_time = system_clock(CLOCK_MONOTONIC);
}

// Returns the first row of the generation, or of a later one.
static EndedRow *find_generation(Harvest *harvest, uint64_t generation)
{
    size_t low = 0, high = harvest->rows.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (harvest->rows.at[middle].generation < generation)
            low = middle + 1;
        else
            high = middle;
    }
    return harvest->rows.at + low;
}

// Printing can change rows, so they are copied unless this is their last print.
static void add_harvested(Arena *arena, MapView *view, Harvest *harvest, const MapPrint *print)
{
    if (!harvest->rows.count)
        return;

    const EndedRow *end = harvest->rows.at + harvest->rows.count;
    for (EndedRow *each = find_generation(harvest, print->subject);
         each < end && each->generation == print->subject; each++) {
        bool is_last = print->kind == PRINT_ENDED;
        each->is_printed |= is_last;
        PUSH(arena, view->rows,
             is_last ? each->row : copy_row(arena, &print->store->plan, &each->row));
    }
}

static MapView read_generation(Run *run, Arena *arena, const MapPrint *print)
{
    MapStore *store = print->store;
    if (!(store->plan.traits & TABLE_HAS_GENERATIONS))
        return map_read(arena, store, print->subject);

    if (print->kind == PRINT_BEFORE_CLEAR && store->is_written)
        session_barrier(run->session);
    while (__atomic_load_n(&store->header->frozen, __ATOMIC_SEQ_CST) == print->subject + 1 &&
           print->kind == PRINT_ENDED)
        sched_yield(); // the clause that sent this is just finishing

    if (print->subject >= store->header->first_unharvested &&
        print->subject < first_unended(store)) {
        harvest(run->session, store, print->subject);
        run->budget -= MIN(run->budget - 1, RECORDS_FOR_HARVEST);
    }
    if (print->subject >= store->header->first_unharvested)
        return map_read(arena, store, print->subject);

    MapView view = map_view(store);
    add_harvested(arena, &view, &store->ended->previous, print);
    add_harvested(arena, &view, &store->ended->latest, print);
    return view;
}

static void show(Session *session, Arena *arena, MapView view, uint64_t top, uint64_t divisor)
{
    view.top = top;
    view.divisor = divisor;
    if (output_admits(&session->output, false))
        output_map(&session->output, arena, &view);
}

static void show_backlog(Session *session, Ended *ended)
{
    show(session, ended->backlog_arena, ended->backlog, ended->backlog.top, ended->backlog.divisor);
    arena_free(ended->backlog_arena);
    ended->backlog_arena = NULL;
}

static void print_ended(Session *session, Arena *arena, const MapView *view, const MapPrint *print)
{
    Ended *ended = ended_of(print->store);
    if (print->has_room && !ended->backlog_arena) {
        show(session, arena, *view, print->top, print->divisor);
        return;
    }

    EACH (row, view->rows)
        add_to_backlog(print->store, row);
    ended->backlog.top = print->top;
    ended->backlog.divisor = print->divisor;
    if (print->has_room)
        show_backlog(session, ended);
}

void map_print_backlog(Session *session, MapStore *store)
{
    const UnsentPrints *unsent = &store->header->unsent;
    Ended *ended = ended_of(store);
    if (unsent->count)
        harvest(session, store, store->header->generation);
    retire_previous_harvest(store);
    retire_previous_harvest(store);
    if (!ended->backlog_arena)
        return;

    if (ended->has_unsent) {
        ended->backlog.top = unsent->top;
        ended->backlog.divisor = unsent->divisor;
    }
    show_backlog(session, ended);
}

bool map_has_backlog(const MapStore *store)
{
    return store->ended && store->ended->backlog_arena;
}

// A tally's slots fill up with ended generations, if no print comes to harvest them.
void map_clean_tallies(Session *session, MapStore *store, uint64_t now)
{
    const MapHeader *header = store->header;
    if (!store->plan.slots || !(store->plan.traits & TABLE_HAS_GENERATIONS) || header->readers ||
        header->first_unharvested == header->generation)
        return;
    if (now > ended_of(store)->last_harvest_time + TALLY_CLEANING_PERIOD)
        harvest(session, store, header->generation);
}

static void print_snapshot(Run *run, const MapPrint *print)
{
    SentRows snapshot = snapshot_take(run, print->subject);
    MapView view = map_view(print->store);
    view.rows = snapshot.view.rows;
    if (print->has_room)
        show(run->session, snapshot.arena, view, print->top, print->divisor);
    arena_free(snapshot.arena);
}

void map_print(Run *run, const MapPrint *print)
{
    MapStore *store = print->store;
    if (print->kind == PRINT_SNAPSHOT) {
        print_snapshot(run, print);
        return;
    }

    Arena *arena = arena_new();
    if (print->kind == PRINT_ENDED) {
        MapView view = read_generation(run, arena, print);
        print_ended(run->session, arena, &view, print);
    } else if (print->has_room) {
        show(run->session, arena, read_generation(run, arena, print), print->top, print->divisor);
    }
    arena_free(arena);

    if (store->plan.traits & TABLE_HAS_GENERATIONS)
        __atomic_fetch_sub(&store->header->readers, 1, __ATOMIC_SEQ_CST);
}

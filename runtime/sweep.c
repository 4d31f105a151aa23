// Decides when to forget processes that have ended, and keeps those that a map still mentions.
// Otherwise a long run would grow with every exec on the machine, and keep containers mounted.
#include <time.h>

#include "runtime/session.h"

// Large maps are read less often, so that it takes at most 0.2% of a CPU.
enum { SHORTEST_PAUSE = 2000000000, PAUSE_PER_READING = 500 };

// With no `data`, only returns whether values of the type belong to a process.
static bool keep_owners(Spaces *spaces, const Type *type, const char *data)
{
    bool is_owned =
        (type->kind == TY_STACK || type->kind == TY_OPAQUE) && type->space == SPACE_USER;
    if (is_owned && data)
        spaces_keep(spaces, (const StackHeader *)data);
    if (type->kind == TY_TUPLE)
        EACH (field, type->fields)
            is_owned |= keep_owners(spaces, field->type, data ? data + field->offset : NULL);
    return is_owned;
}

static void keep_owners_in_map(Spaces *spaces, MapStore *store)
{
    const Type *key = store->plan.key ? store->plan.key : &type_void, *value = store->plan.value;
    if (!keep_owners(spaces, key, NULL) && !keep_owners(spaces, value, NULL))
        return;
    Arena *arena = arena_new();
    MapView view = map_read_generations(arena, store, map_kept_generations(store));
    EACH (row, view.rows) {
        keep_owners(spaces, key, row->key);
        keep_owners(spaces, value, (const char *)row->value);
    }
    arena_free(arena);
}

// A record that still waits in a ring can mention a process too, as can a row that waits to be
// printed.
static bool is_all_printed(const Session *session)
{
    EACH (store, session->maps)
        if (map_has_backlog(*store))
            return false;
    EACH (run, session->runs)
        if (!(*run)->budget)
            return false;
    return true;
}

void sweep_when_due(Session *session, uint64_t now)
{
    Spaces *spaces = session->output.renderer.symbolizer->spaces;
    if (spaces_descriptor(spaces) < 0 || now < session->next_sweep || !is_all_printed(session))
        return;
    session->next_sweep = now + SHORTEST_PAUSE;
    if (!spaces_need_sweep(spaces))
        return;
    uint64_t start = system_clock(CLOCK_THREAD_CPUTIME_ID);
    EACH (store, session->maps)
        keep_owners_in_map(spaces, *store);
    session->next_sweep += (system_clock(CLOCK_THREAD_CPUTIME_ID) - start) * PAUSE_PER_READING;
    spaces_sweep(spaces);
}

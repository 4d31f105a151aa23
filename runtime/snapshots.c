// Gathers the rows that a clause sends of a map that it is about to change. Each carries the number
// of its print, since other CPUs may be sending theirs in between.
#include <sys/param.h>

#include "runtime/session.h"

enum { MOST_OPEN_SNAPSHOTS = 1024 }; // one that is older has lost its last record

static SentRows remove_snapshot(Run *run, SentRows *snapshot)
{
    SentRows removed = *snapshot;
    const SentRows *end = run->snapshots.at + run->snapshots.count--;
    memmove(snapshot, snapshot + 1, (end - snapshot - 1) * sizeof *snapshot);
    return removed;
}

static SentRows *find_snapshot(Run *run, uint64_t number)
{
    for (size_t i = run->snapshots.count; i--;)
        if (run->snapshots.at[i].number == number)
            return &run->snapshots.at[i];

    if (run->snapshots.count == MOST_OPEN_SNAPSHOTS)
        arena_free(remove_snapshot(run, run->snapshots.at).arena);
    PUSH(run->arena, run->snapshots, {.number = number, .arena = arena_new()});
    return &LAST(run->snapshots);
}

// A record has only the part of a wide value that is in use, and then whatever comes next.
static void copy_field(const Delivery *delivery, char *destination, Argument field)
{
    size_t sent = delivery->record + delivery->size - (const char *)field.data;
    memcpy(destination, field.data, MIN(type_slot_size(field.type), sent));
}

void snapshot_add_row(const Delivery *delivery, uint64_t number, const Argument *fields)
{
    const MapPlan *plan = delivery->action->map;
    SentRows *snapshot = find_snapshot(delivery->run, number);
    char *value = arena_alloc(snapshot->arena, plan->value_size);
    char *key = plan->key ? arena_alloc(snapshot->arena, type_slot_size(plan->key) + 8) : NULL;

    copy_field(delivery, value, fields[ROW_VALUE]);
    for (size_t part = 0; key && ROW_KEY + part < delivery->action->fields.count; part++) {
        size_t offset = plan->key->kind == TY_TUPLE ? plan->key->fields.at[part].offset : 0;
        copy_field(delivery, key + offset, fields[ROW_KEY + part]);
    }
    PUSH(snapshot->arena, snapshot->view.rows, {.key = key, .value = (uint64_t *)value});
}

SentRows snapshot_take(Run *run, uint64_t number)
{
    return remove_snapshot(run, find_snapshot(run, number));
}

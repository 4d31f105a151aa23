#include "runtime/maps.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "runtime/summaries.h"

enum { BATCH_BYTES = 1 << 18, SMALLEST_BATCH = 32 };

typedef struct {
    char *keys, *entries;
    uint32_t count;
} Batch;

typedef VEC(Batch) Batches;

static Batches read_batches(Arena *arena, const MapStore *store, int fd)
{
    const MapPlan *plan = &store->plan;
    Batches batches = {0};
    uint32_t room = MAX(BATCH_BYTES / plan->entry_size, SMALLEST_BATCH), position = 0;
    bool has_keys = fd >= 0 && (fd != store->overflow || store->header->spilled);
    for (int error = !has_keys; !error;) {
        Batch batch = {arena_alloc(arena, (size_t)room * plan->hash_key_size),
                       arena_alloc(arena, (size_t)room * plan->entry_size), room};
        error = bpf_map_lookup_batch(fd, batches.count ? &position : NULL, &position, batch.keys,
                                     batch.entries, &batch.count, NULL);
        if (!error || error == -ENOENT)
            PUSH(arena, batches, batch);
    }
    return batches;
}

static uint64_t generation_of(const MapPlan *plan, const char *hash_key)
{
    return plan->has_generations ? *(const uint64_t *)hash_key : 0;
}

static size_t slot_count(const MapStore *store)
{
    return (size_t)store->plan.slots * (store->plan.cpu_stride ? store->cpus : 1);
}

// A slot's words: whether it is in use, the hash key, the value.
static uint64_t *slot_at(const MapStore *store, size_t index)
{
    const MapPlan *plan = &store->plan;
    return (uint64_t *)((char *)(store->header + 1) + index / plan->slots * plan->cpu_stride +
                        index % plan->slots * plan->slot_size);
}

static bool is_full(const uint64_t *slot)
{
    return __atomic_load_n(slot, __ATOMIC_ACQUIRE) == SLOT_FULL;
}

MapView map_view(const MapStore *store)
{
    return (MapView){store->plan.name, store->plan.key, store->plan.value, store->plan.key_names};
}

// The values of the slots, merged across CPUs, by hash key.
static Table read_slots(Arena *arena, const MapStore *store, uint64_t generation)
{
    const MapPlan *plan = &store->plan;
    Table merged = {0};
    for (size_t i = 0; i < slot_count(store); i++) {
        const uint64_t *slot = slot_at(store, i), *value = slot + 1 + plan->hash_key_size / 8;
        if (!is_full(slot) ||
            generation_of(plan, (const char *)(slot + 1)) != generation)
            continue;
        void **place = table_place_bytes(arena, &merged, slot + 1, plan->hash_key_size);
        if (*place)
            aggregate_merge(plan->value, *place, value);
        else
            *place = arena_copy(arena, value, plan->value_size);
    }
    return merged;
}

static void add_shared_rows(Arena *arena, const MapStore *store, MapView *view)
{
    for (size_t i = 0; i < slot_count(store); i++) {
        const uint64_t *slot = slot_at(store, i);
        if (is_full(slot))
            PUSH(arena, view->rows, {(const char *)(slot + 1), NEW(arena, uint64_t, slot[2]), 0});
    }
}

static void add_rows(Arena *arena, const MapStore *store, int fd, uint64_t generation,
                     Table *earlier, MapView *view)
{
    const MapPlan *plan = &store->plan;
    Batches batches = read_batches(arena, store, fd);
    size_t most = view->rows.count;
    EACH (batch, batches)
        most += batch->count;
    Row *rows = arena_alloc(arena, most * sizeof *rows);
    view->rows.at =
        view->rows.count ? memcpy(rows, view->rows.at, view->rows.count * sizeof *rows) : rows;
    view->rows.capacity = most;
    EACH (batch, batches) {
        for (size_t i = 0; i < batch->count; i++) {
            char *hash_key = batch->keys + i * plan->hash_key_size,
                 *entry = batch->entries + i * plan->entry_size;
            if (generation_of(plan, hash_key) != generation)
                continue;
            // Two CPUs can add one key to both tables at the moment that the reserve has room
            // again.
            uint64_t *twin = fd == store->overflow
                                 ? table_get_bytes(&earlier[1], hash_key, plan->hash_key_size)
                                 : NULL;
            const uint64_t *cached =
                twin ? (uint64_t *)entry
                     : table_get_bytes(&earlier[0], hash_key, plan->hash_key_size);
            if (cached && plan->value->kind == TY_AGGREGATE)
                aggregate_merge(plan->value, twin ? twin : (uint64_t *)entry, cached);
            if (fd == store->reserve && store->header->spilled)
                *table_place_bytes(arena, &earlier[1], hash_key, plan->hash_key_size) = entry;
            if (!twin)
                rows[view->rows.count++] =
                    (Row){plan->has_digest ? entry + plan->value_size
                                           : hash_key + (plan->has_generations ? 8 : 0),
                          (uint64_t *)entry, 0};
        }
    }
}

MapView map_read(Arena *arena, MapStore *store, uint64_t generation)
{
    const MapPlan *plan = &store->plan;
    MapView view = map_view(store);
    Table earlier[2] = {0}; // the CPUs' own slots, and the reserve
    if (has_shared_slots(plan))
        add_shared_rows(arena, store, &view);
    else
        earlier[0] = read_slots(arena, store, generation);
    if (plan->hash_key_size) {
        add_rows(arena, store, store->reserve, generation, earlier, &view);
        add_rows(arena, store, store->overflow, generation, earlier, &view);
    } else if (earlier[0].count) {
        PUSH(arena, view.rows, {NULL, table_get(&earlier[0], ""), 0});
    }
    return view;
}

static void carry_over(const MapStore *store, const char *hash_key, char *entry, uint64_t *scratch)
{
    const MapPlan *plan = &store->plan;
    memcpy(scratch, hash_key, plan->hash_key_size);
    scratch[0] += plan->has_generations;
    memset(entry, 0, plan->value_size);
    if (bpf_map_update_elem(store->reserve, scratch, entry, BPF_NOEXIST) == -E2BIG &&
        store->overflow >= 0) {
        store->header->spilled = true;
        bpf_map_update_elem(store->overflow, scratch, entry, BPF_NOEXIST);
    }
}

static void reap_table(Arena *arena, const MapStore *store, int fd, const Batches *batches,
                       uint64_t generation, bool keep_keys)
{
    const MapPlan *plan = &store->plan;
    uint64_t *scratch = arena_alloc(arena, plan->hash_key_size);
    EACH (batch, *batches) {
        char *doomed = arena_alloc(arena, (size_t)batch->count * plan->hash_key_size);
        uint32_t count = 0;
        for (size_t i = 0; i < batch->count; i++)
            if (generation_of(plan, batch->keys + i * plan->hash_key_size) <= generation)
                memcpy(doomed + (size_t)count++ * plan->hash_key_size,
                       batch->keys + i * plan->hash_key_size, plan->hash_key_size);
        // The kernel stops at a key that is already gone.
        for (uint32_t done = 0, deleted; done < count; done += deleted + 1) {
            deleted = count - done;
            bpf_map_delete_batch(fd, doomed + (size_t)done * plan->hash_key_size, &deleted, NULL);
        }
        for (size_t i = 0; keep_keys && i < batch->count; i++)
            if (generation_of(plan, batch->keys + i * plan->hash_key_size) == generation)
                carry_over(store, batch->keys + i * plan->hash_key_size,
                           batch->entries + i * plan->entry_size, scratch);
    }
}

void map_reap(MapStore *store, uint64_t generation, bool keep_keys)
{
    const MapPlan *plan = &store->plan;
    for (size_t i = 0; i < slot_count(store); i++) {
        uint64_t *slot = slot_at(store, i);
        if (!is_full(slot) || generation_of(plan, (const char *)(slot + 1)) > generation)
            continue;
        memset(slot + 1 + plan->hash_key_size / 8, 0, plan->value_size);
        __atomic_store_n(slot, keep_keys && (!plan->hash_key_size || has_shared_slots(plan)), __ATOMIC_RELEASE);
    }
    Arena *arena = arena_new();
    Batches reserve = read_batches(arena, store, store->reserve),
            overflow = read_batches(arena, store, store->overflow);
    bool carries =
        keep_keys && !(plan->has_generations && plan->is_observed); // else the program has
    reap_table(arena, store, store->reserve, &reserve, generation, carries);
    reap_table(arena, store, store->overflow, &overflow, generation, carries);
    arena_free(arena);
    if (plan->has_generations)
        store->header->reaped = MAX(store->header->reaped, generation + 1);
    else if (!keep_keys)
        store->header->counts[0] = 0;
}

static int compare_keys(const Type *type, const char *a, const char *b)
{
    if (type->kind == TY_STRING)
        return strncmp(a, b, type->size);
    if (type->kind == TY_TUPLE) {
        int order = 0;
        EACH (field, type->fields)
            order = order ? order : compare_keys(field->type, a + field->offset, b + field->offset);
        return order;
    }
    if (!type_is_scalar(type))
        return memcmp(a, b, type_is_wide(type) ? sizeof(StackHeader) : type->size);
    return type->is_signed ? ORDER(*(const int64_t *)a, *(const int64_t *)b)
                           : ORDER(*(const uint64_t *)a, *(const uint64_t *)b);
}

static int compare_rows(const void *left, const void *right, void *key_type)
{
    const Row *a = left, *b = right;
    return a->rank != b->rank ? ORDER(a->rank, b->rank) : compare_keys(key_type, a->key, b->key);
}

void map_view_sort(MapView *view)
{
    const Summary *summary = summary_of(view->value);
    EACH (row, view->rows)
        row->rank = summary->rank(view->value, row->value) ^ (uint64_t)rank_is_signed(view->value)
                                                                 << 63;
    if (view->key && view->rows.count > 1)
        qsort_r(view->rows.at, view->rows.count, sizeof(Row), compare_rows, (void *)view->key);
    if (view->top && view->top < view->rows.count) {
        view->rows.at += view->rows.count - view->top;
        view->rows.count = view->top;
    }
    for (size_t i = 0; view->largest_first && i < view->rows.count / 2; i++) {
        Row row = view->rows.at[i];
        view->rows.at[i] = view->rows.at[view->rows.count - 1 - i];
        view->rows.at[view->rows.count - 1 - i] = row;
    }
}

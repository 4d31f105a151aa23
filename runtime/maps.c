#include "runtime/maps.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/param.h>

#include "runtime/summaries.h"

enum { BATCH_BYTES = 1 << 18, SMALLEST_BATCH = 32 };

typedef struct {
    char *keys, *entries;
    uint32_t count;
} Batch;

typedef VEC(Batch) Batches;

static Batches read_batches(Arena *arena, MapStore *store, int fd)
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
        else
            store->read_error = -error;
    }
    return batches;
}

static uint64_t generation_of(const MapPlan *plan, const char *hash_key)
{
    return plan->has_generations ? *(const uint64_t *)hash_key : 0;
}

static bool is_in_generation(const MapPlan *plan, const char *hash_key, uint64_t generation)
{
    return generation == ALL_GENERATIONS || generation_of(plan, hash_key) == generation;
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

static uint64_t *shared_slot_at(const MapStore *store, size_t index)
{
    return (uint64_t *)((char *)store->header + store->plan.shared_offset +
                        index * store->plan.slot_size);
}

static bool is_full(const uint64_t *slot)
{
    return __atomic_load_n(slot, __ATOMIC_ACQUIRE) == SLOT_FULL;
}

MapView map_view(const MapStore *store)
{
    const MapPlan *plan = &store->plan;
    return (MapView){.name = plan->name,
                     .key = plan->key,
                     .value = plan->value,
                     .key_names = plan->key_names,
                     .is_additive = plan->is_additive};
}

bool map_view_merge(const MapView *view, uint64_t *into, const uint64_t *from)
{
    if (!view->is_additive || view->value->max_words == CANNOT_MERGE)
        return false;

    if (view->value->kind == TY_AGGREGATE)
        aggregate_merge(view->value, into, from);
    else
        *into += *from;
    return true;
}

// The values of the slots, merged across CPUs, by hash key.
static Table read_own_slots(Arena *arena, const MapStore *store, uint64_t generation)
{
    const MapPlan *plan = &store->plan;
    Table merged = {0};
    for (size_t i = 0; i < slot_count(store); i++) {
        const uint64_t *slot = slot_at(store, i), *value = slot + 1 + plan->hash_key_size / 8;
        if (!is_full(slot) || !is_in_generation(plan, (const char *)(slot + 1), generation))
            continue;
        void **place = table_place_bytes(arena, &merged, slot + 1, plan->hash_key_size);
        if (*place)
            aggregate_merge(plan->value, *place, value);
        else
            *place = arena_copy(arena, value, plan->value_size);
    }
    return merged;
}

typedef struct {
    Arena *arena;
    const MapPlan *plan;
    Table gathered; // by the CPUs' own slots
    Table reserved; // the reserve's entries, if the overflow may repeat them
    MapView view;
} Reader;

static void add_row(Reader *reader, const char *hash_key, char *entry)
{
    const MapPlan *plan = reader->plan;
    const uint64_t *gathered = table_get_bytes(&reader->gathered, hash_key, plan->hash_key_size);
    if (gathered)
        aggregate_merge(plan->value, (uint64_t *)entry, gathered);
    const char *key =
        plan->has_digest ? entry + plan->value_size : hash_key + (plan->has_generations ? 8 : 0);
    PUSH(reader->arena, reader->view.rows, {key, (uint64_t *)entry});
}

// Two CPUs can add one key to both tables at the moment that the reserve has room again.
static void add_hashed_rows(Reader *reader, const Batches *batches, uint64_t generation,
                            bool may_repeat_later)
{
    const MapPlan *plan = reader->plan;
    EACH (batch, *batches) {
        for (size_t i = 0; i < batch->count; i++) {
            char *hash_key = batch->keys + i * plan->hash_key_size,
                 *entry = batch->entries + i * plan->entry_size;
            if (!is_in_generation(plan, hash_key, generation))
                continue;
            uint64_t *twin = table_get_bytes(&reader->reserved, hash_key, plan->hash_key_size);
            if (!twin)
                add_row(reader, hash_key, entry);
            else if (plan->value->kind == TY_AGGREGATE)
                aggregate_merge(plan->value, twin, (uint64_t *)entry);
            if (may_repeat_later)
                *table_place_bytes(reader->arena, &reader->reserved, hash_key,
                                   plan->hash_key_size) = entry;
        }
    }
}

static size_t count_entries(const Batches *batches)
{
    size_t count = 0;
    EACH (batch, *batches)
        count += batch->count;
    return count;
}

static void add_shared_row(Reader *reader, const uint64_t *slot)
{
    size_t key_words = reader->plan->hash_key_size / 8;
    uint64_t *copy = arena_copy(reader->arena, slot + 1, 8 * key_words + 8);
    for (size_t i = 0; i < key_words; i++)
        copy[i] ^= SHARED_KEY_MASK;
    add_row(reader, (const char *)copy, (char *)(copy + key_words));
}

MapView map_read(Arena *arena, MapStore *store, uint64_t generation)
{
    const MapPlan *plan = &store->plan;
    Reader reader = {arena, plan, read_own_slots(arena, store, generation),
                     .view = map_view(store)};
    if (!plan->hash_key_size) {
        if (reader.gathered.count)
            PUSH(arena, reader.view.rows, {NULL, table_get(&reader.gathered, "")});
        return reader.view;
    }
    Batches reserve = read_batches(arena, store, store->reserve),
            overflow = read_batches(arena, store, store->overflow);
    // Pages that stay untouched cost nothing.
    reader.view.rows.capacity =
        plan->shared_slots + count_entries(&reserve) + count_entries(&overflow);
    reader.view.rows.at = arena_alloc(arena, reader.view.rows.capacity * sizeof(Row));
    for (size_t i = 0; i < plan->shared_slots; i++)
        if (is_full(shared_slot_at(store, i)))
            add_shared_row(&reader, shared_slot_at(store, i));
    add_hashed_rows(&reader, &reserve, generation, overflow.count);
    add_hashed_rows(&reader, &overflow, generation, false);
    return reader.view;
}

static void carry_over(const MapStore *store, const char *hash_key, char *entry, uint64_t *scratch)
{
    const MapPlan *plan = &store->plan;
    memcpy(scratch, hash_key, plan->hash_key_size);
    scratch[0] += plan->has_generations;
    memset(entry, 0, plan->value_size);
    if (store->header->spilled && !bpf_map_lookup_elem(store->reserve, scratch, entry))
        return;
    // As the programs do, so that a key which they have added meanwhile is not added twice.
    bool swapped = plan->avoids_reserve && store->header->spilled;
    int first = swapped ? store->overflow : store->reserve,
        second = swapped ? store->reserve : store->overflow;
    if (bpf_map_update_elem(first, scratch, entry, BPF_NOEXIST) == -E2BIG && second >= 0) {
        store->header->spilled = true;
        bpf_map_update_elem(second, scratch, entry, BPF_NOEXIST);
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
        __atomic_store_n(slot, keep_keys && !plan->hash_key_size ? SLOT_FULL : SLOT_EMPTY,
                         __ATOMIC_RELEASE);
    }
    // Each keeps its key. An empty one can hold a value that the cap refused.
    for (size_t i = 0; i < plan->shared_slots; i++) {
        uint64_t *slot = shared_slot_at(store, i);
        slot[0] = keep_keys ? slot[0] : SLOT_EMPTY;
        slot[1 + plan->hash_key_size / 8] = 0;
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

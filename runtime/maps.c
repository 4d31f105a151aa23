// Reads a map from user space, while probes go on changing it. It takes nothing away and holds
// nothing, so it reads each entry that can be reused twice, and believes it if both agree.
#include "runtime/maps.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/param.h>

#include "runtime/summaries.h"

enum { MOST_READINGS = 10000 }; // of one entry that keeps changing

// The last page that was copied from the kernel. Entries are read in order, so one is enough.
typedef struct {
    uint32_t number;
    bool is_valid;
    char *bytes;
} PageCopy;

// One look at a table.
typedef struct {
    PageCopy entries, boxes;
    TableEntry *entry, *box;
} Look;

typedef struct {
    Arena *arena;
    MapStore *store;
    const MapPlan *plan;
    Generations wanted;
    Look first, second;
    Table tallies; // the CPUs' slots, merged, by the table's key
    MapView view;
} MapReader;

Generations map_kept_generations(const MapStore *store)
{
    const MapHeader *header = store->header;
    uint64_t current = __atomic_load_n(&header->generation, __ATOMIC_SEQ_CST);
    bool has_readers = __atomic_load_n(&header->readers, __ATOMIC_SEQ_CST);
    return (Generations){.first = has_readers ? MAX(header->first_unharvested, header->first_read)
                                              : current,
                         .end = UINT64_MAX};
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

// A row is the table's key, the value, and beside a digest the script's key.
const uint64_t *row_table_key(const MapPlan *plan, const Row *row)
{
    return row->value - plan->key_words;
}

static uint64_t generation_of(const MapPlan *plan, const void *table_key)
{
    return plan->traits & TABLE_HAS_GENERATIONS ? *(const volatile uint64_t *)table_key : 0;
}

uint64_t row_generation(const MapPlan *plan, const Row *row)
{
    return generation_of(plan, row_table_key(plan, row));
}

static bool is_wanted(const MapReader *reader, const void *table_key)
{
    uint64_t generation = generation_of(reader->plan, table_key);
    return generation >= reader->wanted.first && generation < reader->wanted.end;
}

static size_t slot_count(const MapStore *store)
{
    return (size_t)store->plan.slots * (store->plan.cpu_stride ? store->cpus : 1);
}

// A slot's words: its mark, the table's key, the value.
static uint64_t *full_slot(const MapStore *store, size_t index)
{
    const MapPlan *plan = &store->plan;
    uint64_t *slot =
        (uint64_t *)(store->memory + plan->first_slot + index / plan->slots * plan->cpu_stride +
                     index % plan->slots * plan->slot_size);
    return __atomic_load_n(slot, __ATOMIC_ACQUIRE) == SLOT_FULL ? slot : NULL;
}

static void read_slots(MapReader *reader)
{
    const MapPlan *plan = reader->plan;
    for (size_t i = 0; i < slot_count(reader->store); i++) {
        const uint64_t *slot = full_slot(reader->store, i);
        if (!slot || !is_wanted(reader, slot + 1))
            continue;

        const uint64_t *value = slot + 1 + plan->key_words;
        void **merged =
            table_place_bytes(reader->arena, &reader->tallies, slot + 1, 8ULL * plan->key_words);
        if (*merged)
            aggregate_merge(plan->value, *merged, value);
        else
            *merged = arena_copy(reader->arena, value, plan->value_size);
    }
}

void map_empty_tallies(MapStore *store, uint64_t end)
{
    const MapPlan *plan = &store->plan;
    for (size_t i = 0; i < slot_count(store); i++) {
        uint64_t *slot = full_slot(store, i);
        if (!slot || generation_of(plan, slot + 1) >= end)
            continue;
        memset(slot + 1 + plan->key_words, 0, plan->value_size);
        __atomic_store_n(slot, SLOT_EMPTY, __ATOMIC_RELEASE);
    }
}

// Returns NULL in a page that the kernel has not allocated.
static const TableEntry *locate(MapReader *reader, PageCopy *copy, TablePlace place)
{
    MapStore *store = reader->store;
    if (!(place & PLACE_IS_PAGED))
        return (const TableEntry *)(store->memory + 8ULL * place);

    uint32_t number = (place & ~PLACE_IS_PAGED) >> PLACE_OFFSET_BITS;
    if (!copy->bytes)
        copy->bytes = arena_alloc(reader->arena, reader->plan->heap.page_bytes);
    if (!copy->is_valid || copy->number != number) {
        int error = bpf_map_lookup_elem(store->pages, &number, copy->bytes);
        if (error && error != -ENOENT)
            store->read_error = -error;
        copy->number = number;
        copy->is_valid = !error;
    }
    size_t offset = 8ULL * (place & ((1 << PLACE_OFFSET_BITS) - 1));
    return copy->is_valid ? (const TableEntry *)(copy->bytes + offset) : NULL;
}

// Word by word and in order, so that the state comes first and no word is torn.
static void copy_entry(TableEntry *to, const TableEntry *from, const Pool *pool)
{
    for (size_t i = 0; i < pool->entry_words; i++)
        ((__u64 *)to)[i] = ((const volatile __u64 *)from)[i];
}

// Returns whether the entry is one to show.
static bool look_at(MapReader *reader, Look *look, TablePlace place)
{
    const MapHeader *header = reader->store->header;
    const TableEntry *entry = locate(reader, &look->entries, place);
    if (!entry || !is_wanted(reader, entry->words))
        return false;
    copy_entry(look->entry, entry, &header->entries);
    if (!entry_is_shown(look->entry->link, look->entry->state) ||
        !is_wanted(reader, look->entry->words))
        return false;

    if (reader->plan->traits & TABLE_HAS_BOXES) {
        TablePlace box_place = look->entry->words[reader->plan->key_words];
        const TableEntry *box = box_place ? locate(reader, &look->boxes, box_place) : NULL;
        if (box)
            copy_entry(look->box, box, &header->boxes);
        else
            memset(look->box, 0, 8ULL * header->boxes.entry_words);
    }
    return true;
}

// An entry's box is believed if it is the same incarnation before and after the entry is seen to
// point to it, which it does only once it is filled.
static bool looks_agree(const MapReader *reader)
{
    const Look *first = &reader->first, *second = &reader->second;
    const MapPlan *plan = reader->plan;
    if ((first->entry->state ^ second->entry->state) >= STATE_INCARNATION ||
        memcmp(first->entry->words, second->entry->words, 8ULL * plan->key_words) != 0)
        return false;
    if (!(plan->traits & TABLE_HAS_BOXES))
        return true;

    return first->entry->words[plan->key_words] == second->entry->words[plan->key_words] &&
           (first->box->state ^ second->box->state) < STATE_INCARNATION &&
           !(first->box->state & STATE_FREE) &&
           !memcmp(first->box->words, second->box->words, plan->value_size);
}

static void forget_pages(Look *look)
{
    look->entries.is_valid = look->boxes.is_valid = false;
}

// Returns whether the first look has an entry to show.
static bool read_entry(MapReader *reader, TablePlace place)
{
    for (int reading = 0; reading < MOST_READINGS; reading++) {
        if (!look_at(reader, &reader->first, place))
            return false;
        if (reader->plan->class == MAP_LASTING)
            return true;
        if (look_at(reader, &reader->second, place) && looks_agree(reader))
            return true;

        forget_pages(&reader->first);
        forget_pages(&reader->second);
    }
    __atomic_fetch_add(&reader->store->header->losses[LOSS_CONTENDED], 1, __ATOMIC_RELAXED);
    return false;
}

static void add_row(MapReader *reader, const Look *look)
{
    const MapPlan *plan = reader->plan;
    const char *entry = (const char *)look->entry;
    size_t table_key_size = 8ULL * plan->key_words;
    size_t whole_key_size = plan->has_digest ? type_slot_size(plan->key) : 0;
    char *copy = arena_alloc(reader->arena, table_key_size + plan->value_size + whole_key_size);
    char *value = copy + table_key_size;

    memcpy(copy, look->entry->words, table_key_size);
    memcpy(value,
           plan->traits & TABLE_HAS_BOXES ? (const char *)look->box->words
                                          : entry + plan->value_offset,
           plan->value_size);
    memcpy(value + plan->value_size, entry + plan->key_offset, whole_key_size);

    const uint64_t *tally = table_get_bytes(&reader->tallies, copy, table_key_size);
    if (tally)
        aggregate_merge(plan->value, (uint64_t *)value, tally);

    const char *key = copy + plan->key_offset - sizeof(TableEntry);
    PUSH(reader->arena, reader->view.rows,
         {.key = plan->has_digest ? value + plan->value_size : key, .value = (uint64_t *)value});
}

static Look new_look(Arena *arena, const MapHeader *header)
{
    return (Look){.entry = arena_alloc(arena, 8ULL * header->entries.entry_words),
                  .box = arena_alloc(arena, 8ULL * header->boxes.entry_words + 8)};
}

// A key that is deleted and added again during the reading can be seen in two entries.
static void drop_repeated_keys(MapReader *reader)
{
    Table seen = {0};
    size_t kept = 0;
    EACH (row, reader->view.rows) {
        void **earlier = table_place_bytes(reader->arena, &seen, row_table_key(reader->plan, row),
                                           8ULL * reader->plan->key_words);
        if (!*earlier)
            reader->view.rows.at[kept++] = *row;
        *earlier = row;
    }
    reader->view.rows.count = kept;
}

static void read_table(MapReader *reader)
{
    const MapHeader *header = reader->store->header;
    size_t used =
        MIN(__atomic_load_n(&header->entries.used, __ATOMIC_ACQUIRE), header->entries.room);
    reader->first = new_look(reader->arena, header);
    reader->second = new_look(reader->arena, header);

    // Pages that stay untouched cost nothing.
    reader->view.rows.capacity = used;
    reader->view.rows.at = arena_alloc(reader->arena, used * sizeof(Row));
    for (size_t number = 0; number < used; number++)
        if (read_entry(reader, pool_place(&header->entries, number)))
            add_row(reader, &reader->first);

    bool can_change = reader->store->is_written && reader->wanted.end > header->generation;
    if (reader->plan->class == MAP_RECYCLING && can_change)
        drop_repeated_keys(reader);
}

MapView map_read_generations(Arena *arena, MapStore *store, Generations wanted)
{
    MapReader reader = {.arena = arena,
                        .store = store,
                        .plan = &store->plan,
                        .wanted = wanted,
                        .view = map_view(store)};
    read_slots(&reader);
    if (store->plan.class != MAP_CELL)
        read_table(&reader);
    else if (reader.tallies.count)
        PUSH(arena, reader.view.rows, {.value = table_get(&reader.tallies, "")});
    return reader.view;
}

MapView map_read(Arena *arena, MapStore *store, uint64_t generation)
{
    return map_read_generations(arena, store,
                                (Generations){.first = generation, .end = generation + 1});
}

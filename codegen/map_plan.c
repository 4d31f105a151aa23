// Decides each map's class, from what the script does with it, and lays it out in a heap.
#include <sys/param.h>

#include "codegen/gen.h"

enum {
    USUAL_KEYS = (1 << 18) + 4096,
    MOST_MAP_BYTES = 512 << 20,
    SPARE_ENTRIES = 1024, // deleted but still held, or about to be added
    GENERATIONS_OF_KEYS = 4,
    WAITING_FOR_TIMERS = 1 << 16, // entries of ended generations that wait to be printed
    WAITING_FOR_EVENTS = 1 << 19,
    MOST_CHAIN = 16, // on average, in a table that is full

    // What is preallocated. It is faster than pages, and does not fail with interrupts off.
    BYTES_FOR_ALL_TABLES = 11 << 20,
    LEAST_BYTES_FOR_TABLE = 512 << 10,
    BYTES_FOR_INTERACTIVE_TABLE = 2 << 20,
    MOST_BYTES_FOR_CAPPED_TABLE = 96 << 20,
    ASSURED_KEYS = 4096,
    MOST_BYTES_FOR_ASSURED_KEYS = 4 << 20,
    MOST_HEADS_OF_WIDE_TABLE = 1 << 16,
    MOST_HEAP_BYTES = 256 << 20,

    MOST_TALLY_SLOTS = 8192,
    TALLY_SLOTS_WITHOUT_KEYS = 64,
    MOST_BYTES_FOR_TALLY = 256 << 10, // on each CPU
    TALLY_BYTES_FOR_CPU = 1280 << 10,
    TALLY_BYTES_FOR_MACHINE = 24 << 20,
};

static uint64_t power_of_two_within(uint64_t most)
{
    return 1ULL << (63 - __builtin_clzll(most | 2));
}

// A value can be spread over the CPUs if only user space reads it.
static bool suits_tally(Gen *gen, const Map *map)
{
    return map->value->kind == TY_AGGREGATE && map->value->max_words != CANNOT_MERGE &&
           !(map->uses & (USE_READ | USE_COUNT)) && !map->evicts && !gen->options->interactive;
}

// As far as the script and the key's type tell.
static uint64_t possible_keys(Gen *gen, const Map *map)
{
    if (!map->key)
        return 1;
    if (gen->options->interactive)
        return UINT64_MAX;

    uint64_t bound = MAX(map->most_keys, 1);
    if (type_is_integral(map->key) && map->key->size <= 2)
        bound = MIN(bound, 1ULL << 8 * map->key->size);
    if (map->key->kind == TY_NAME)
        bound = MIN(bound, gen->program->names->offsets.count + 2048);
    return bound;
}

static uint64_t capacity_of(Gen *gen, const Map *map)
{
    if (!map->key)
        return 0;
    return map->capacity ? map->capacity : gen->program->config.max_map_keys;
}

static uint32_t choose_traits(Gen *gen, const Map *map, const MapPlan *plan)
{
    bool is_open = gen->options->interactive; // to whatever later inputs do
    uint32_t traits = 0;
    if (map->needs_generations || is_open)
        traits |= TABLE_HAS_GENERATIONS;
    if (map->value->kind != TY_AGGREGATE && plan->value_size > 8)
        traits |= TABLE_HAS_BOXES;
    if (map->evicts)
        traits |= TABLE_EVICTS;
    if (traits || map->uses & USE_DELETE)
        traits |= TABLE_RECYCLES;

    if (map->key && (capacity_of(gen, map) || map->uses & USE_COUNT || is_open))
        traits |= TABLE_COUNTS;
    bool has_old_words =
        traits & TABLE_RECYCLES && !(traits & TABLE_HAS_BOXES) && plan->value_size > 8;
    if (plan->has_digest || has_old_words)
        traits |= TABLE_IS_FILLED;
    return traits;
}

// A value of several words can do without a box if no probe writes it while another reads.
static MapClass choose_class(const Map *map, uint32_t traits)
{
    bool can_tear = traits & TABLE_HAS_BOXES && map->last_writer;
    if (!map->key && !(traits & TABLE_HAS_GENERATIONS) && !can_tear)
        return MAP_CELL;
    return traits & TABLE_RECYCLES ? MAP_RECYCLING : MAP_LASTING;
}

// A program can use only 64 kernel maps, so a script's maps share a heap. The REPL drops them
// singly.
static Heap *choose_heap(Gen *gen, uint32_t page_bytes)
{
    EACH (heap, gen->heaps) {
        bool has_room = gen->program->storages.at[heap->cells].value_size < MOST_HEAP_BYTES;
        if (heap->page_bytes == page_bytes && has_room && !gen->options->interactive)
            return heap;
    }

    // It begins with a page of zeros, and any place in it is followed by room for a header.
    Storage cells = {.name = "maps",
                     .type = BPF_MAP_TYPE_ARRAY,
                     .key_size = 4,
                     .value_size = round_up(page_bytes, CACHE_LINE) + sizeof(MapHeader),
                     .entries = 1,
                     .flags = BPF_F_MMAPABLE};
    PUSH(gen->arena, gen->heaps,
         {.cells = gen_storage(gen, cells), .pages = NO_STORAGE, .page_bytes = page_bytes});
    return &LAST(gen->heaps);
}

// Returns the offset.
static uint32_t take_cells(Gen *gen, MapPlan *plan, size_t size)
{
    Storage *cells = &gen->program->storages.at[plan->heap.cells];
    uint32_t offset = cells->value_size - sizeof(MapHeader);
    cells->value_size += round_up(size, CACHE_LINE);
    plan->end = cells->value_size - sizeof(MapHeader);
    return offset;
}

static void plan_pool(Gen *gen, MapPlan *plan, Pool *pool, uint64_t room, uint64_t in_cells)
{
    size_t size = 8ULL * pool->entry_words;
    pool->room = room;
    pool->in_cells = MIN(in_cells, room);
    pool->first_place = take_cells(gen, plan, pool->in_cells * size) / 8;
    pool->per_page = MAX((TABLE_PAGE_BYTES - ENTRY_REACH) / size, 1);

    Storage *pages = &gen->program->storages.at[plan->heap.pages];
    pool->first_page = pages->entries;
    pages->entries += howmany(pool->room - pool->in_cells, pool->per_page);
}

static uint64_t count_room(const Map *map, const MapPlan *plan, uint64_t keys, size_t entry_size)
{
    uint64_t room = keys + SPARE_ENTRIES;
    if (!(plan->traits & TABLE_HAS_GENERATIONS))
        return room;

    uint64_t waiting = map->is_cleared_by_events ? WAITING_FOR_EVENTS : WAITING_FOR_TIMERS;
    uint64_t wanted = MAX(keys * GENERATIONS_OF_KEYS, waiting);
    return MAX(2 * room, MIN(wanted, MOST_MAP_BYTES / entry_size));
}

// Whoever sets a cap expects to use it.
static uint64_t bytes_for_table(Gen *gen, uint64_t capacity, size_t entry_size)
{
    size_t large_tables = 0;
    EACH (map, gen->script->maps)
        large_tables += possible_keys(gen, *map) > ASSURED_KEYS;

    uint64_t share = MAX(BYTES_FOR_ALL_TABLES / MAX(large_tables, 1), LEAST_BYTES_FOR_TABLE);
    if (gen->options->interactive)
        share = BYTES_FOR_INTERACTIVE_TABLE;
    return MAX(share, MIN(capacity * (entry_size + 16), MOST_BYTES_FOR_CAPPED_TABLE));
}

static void plan_table(Gen *gen, const Map *map, MapPlan *plan)
{
    MapHeader *header = plan->header;
    uint64_t capacity = capacity_of(gen, map);
    size_t size = 8ULL * (header->entries.entry_words + header->boxes.entry_words);
    uint64_t usual = MIN(USUAL_KEYS, MAX(MOST_MAP_BYTES / size, 2));
    uint64_t keys = MIN(possible_keys(gen, map), capacity ? capacity : usual);
    uint64_t room = count_room(map, plan, keys, size);
    uint64_t bytes = bytes_for_table(gen, capacity, size);
    bool is_wide = size > CACHE_LINE && !capacity;

    uint64_t heads = MIN(2 * keys, is_wide ? MOST_HEADS_OF_WIDE_TABLE : bytes / 16);
    heads = power_of_two_within(MAX(MAX(heads, NEIGHBOURS), room / MOST_CHAIN));
    header->heads = take_cells(gen, plan, 8 * heads) / 8;
    header->head_shift = 64 - __builtin_ctzll(heads);
    header->seed = gen->options->seed;
    header->capacity = capacity ? capacity : UINT32_MAX;

    uint64_t at_once = plan->traits & TABLE_HAS_GENERATIONS ? GENERATIONS_OF_KEYS * keys : keys;
    uint64_t in_cells = MIN(ASSURED_KEYS, MAX(MOST_BYTES_FOR_ASSURED_KEYS / size, 1));
    if (!is_wide && bytes > 8 * heads)
        in_cells = MAX(in_cells, (bytes - 8 * heads) / size);
    in_cells = MIN(in_cells, at_once + 2ULL * system_cpus(gen->system) + 16);

    plan_pool(gen, plan, &header->entries, room, in_cells);
    if (header->boxes.entry_words)
        plan_pool(gen, plan, &header->boxes, room + SPARE_ENTRIES, in_cells);
}

static uint32_t count_tally_slots(Gen *gen, const Map *map, const MapPlan *plan)
{
    size_t tallies = 0;
    EACH (other, gen->script->maps)
        tallies += suits_tally(gen, *other) && (*other)->key;
    uint64_t for_cpu = MIN(TALLY_BYTES_FOR_CPU, TALLY_BYTES_FOR_MACHINE / system_cpus(gen->system));
    uint64_t affordable = MIN(MOST_BYTES_FOR_TALLY, for_cpu / MAX(tallies, 1)) / plan->slot_size;
    if (affordable < 4 || !map->last_writer)
        return 0;

    uint64_t keys = MIN(possible_keys(gen, map), MOST_TALLY_SLOTS);
    uint64_t wanted = MIN(MOST_TALLY_SLOTS, MAX(keys * 8, TALLY_SLOTS_WITHOUT_KEYS));
    return power_of_two_within(MIN(wanted, affordable));
}

static void plan_slots(Gen *gen, const Map *map, MapPlan *plan)
{
    bool is_for_each_cpu = suits_tally(gen, map);
    if (plan->class == MAP_CELL)
        plan->slots = 1;
    else if (is_for_each_cpu)
        plan->slots = count_tally_slots(gen, map, plan);

    size_t size = (size_t)plan->slots * plan->slot_size;
    if (is_for_each_cpu) {
        plan->cpu_stride = round_up(size, CACHE_LINE);
        size = (size_t)plan->cpu_stride * system_cpus(gen->system);
    }
    plan->first_slot = take_cells(gen, plan, size);
}

static void plan_entries(MapPlan *plan, size_t key_size)
{
    enum { DIGEST_WORDS = 2 };
    plan->key_words = plan->has_digest ? DIGEST_WORDS : key_size / 8;
    if (plan->traits & TABLE_HAS_GENERATIONS)
        plan->key_words++;
    plan->slot_size = 8 + 8 * plan->key_words + plan->value_size;
    if (plan->class == MAP_CELL)
        return;

    bool has_boxes = plan->traits & TABLE_HAS_BOXES;
    plan->value_offset = sizeof(TableEntry) + 8ULL * plan->key_words;
    plan->key_offset = plan->value_offset - key_size;
    size_t size = plan->value_offset + (has_boxes ? 8 : plan->value_size);
    if (plan->has_digest) {
        plan->key_offset = size;
        size += key_size;
    }
    plan->header->entries.entry_words = size / 8;
    if (has_boxes)
        plan->header->boxes.entry_words = (sizeof(TableEntry) + plan->value_size) / 8;
}

static void place_in_heap(Gen *gen, MapPlan *plan)
{
    size_t largest = 8ULL * MAX(plan->header->entries.entry_words, plan->header->boxes.entry_words);
    Heap *heap = choose_heap(gen, MAX(TABLE_PAGE_BYTES, largest + ENTRY_REACH));
    if (plan->class != MAP_CELL && heap->pages == NO_STORAGE)
        heap->pages = gen_storage(gen, (Storage){.name = "map_pages",
                                                 .type = BPF_MAP_TYPE_HASH,
                                                 .key_size = 4,
                                                 .value_size = heap->page_bytes,
                                                 .entries = 1,
                                                 .flags = BPF_F_NO_PREALLOC});
    plan->heap = *heap;
    plan->header_offset = take_cells(gen, plan, sizeof(MapHeader));
}

static size_t choose_code(Gen *gen, const MapPlan *plan)
{
    Program *program = gen->program;
    EACH (code, program->table_codes)
        if (code->heap.cells == plan->heap.cells && code->traits == plan->traits &&
            code->key_words == plan->key_words)
            return code - program->table_codes.at;

    PUSH(gen->arena, program->table_codes,
         {.heap = plan->heap, .traits = plan->traits, .key_words = plan->key_words});
    return program->table_codes.count - 1;
}

static void plan_losses(Gen *gen, const Map *map, MapPlan *plan)
{
    static const Counter losses[LOSS_KINDS] = {
        [LOSS_FULL] = {.kind = "map_full",
                       .message = "an update was lost because the map was full; max_map_keys sets "
                                  "its size"},
        [LOSS_NO_MEMORY] = {.kind = "map_busy",
                            .message = "an update was lost because the kernel could not allocate "
                                       "the entry"},
        [LOSS_CONTENDED] = {.kind = "map_contended",
                            .message = "an access was lost because other CPUs kept changing the "
                                       "entry"},
    };
    for (int kind = 0; kind < LOSS_KINDS; kind++) {
        Counter loss = losses[kind];
        loss.subject = map->name;
        loss.span = map->value_span;
        plan->loss_counters[kind] = gen_counter(gen, loss);
    }
}

const MapPlan *map_plan(Gen *gen, const Map *map)
{
    if (map->plan)
        return map->plan;

    size_t key_size = map->key ? MAX(type_slot_size(map->key), 8) : 0;
    MapPlan *plan =
        NEW(gen->arena, MapPlan, .name = map->name, .key = map->key, .value = map->value,
            .key_names = map->key_names, .value_size = MAX(type_slot_size(map->value), 8),
            .is_additive = !map->is_overwritten, .prints_every_clear = !map->is_cleared_unprinted);
    plan->header = arena_alloc(gen->arena, sizeof *plan->header);
    plan->has_digest = map->key && (type_is_wide(map->key) || key_size > 8 * (MOST_KEY_WORDS - 1));
    plan->traits = choose_traits(gen, map, plan);
    plan->class = choose_class(map, plan->traits);
    if (plan->class == MAP_CELL)
        plan->traits = 0;

    plan_entries(plan, key_size);
    place_in_heap(gen, plan);
    plan_slots(gen, map, plan);
    if (plan->class != MAP_CELL) {
        plan_table(gen, map, plan);
        plan->code = choose_code(gen, plan);
    }
    plan_losses(gen, map, plan);

    PUSH(gen->arena, gen->program->maps, plan);
    ((Map *)map)->plan = plan;
    return plan;
}

// Decides how each map is stored, from what the script does with it.
#include <sys/param.h>

#include "codegen/gen.h"

enum {
    RESERVED_KEYS = 4096, // preallocated, so that they can be added with interrupts off
    USUAL_KEYS = 1 << 18, // in the overflow, which allocates as it grows
    RESERVE_BYTES = 4 << 20,
    OVERFLOW_BYTES = 512 << 20,
    MOST_OWN_SLOTS = 4096,
    USUAL_SLOT_KEYS = 8192,
    WIDEST_SHARED_KEY = 24,
    SHARED_SLOT_BYTES = 96 << 20,
    SLOT_BYTES_PER_CPU = 256 << 10,
    SLOT_BYTES = 16 << 20,
    WAITING_GENERATIONS = 2048,
};

// A value can be spread over the CPUs if only user space reads it.
static bool suits_own_slots(Gen *gen, const Map *map)
{
    return map->value->kind == TY_AGGREGATE && map->value->max_words != CANNOT_MERGE &&
           !(map->uses & (USE_READ | USE_COUNT)) && !map->evicts && !gen->options->interactive;
}

// A deleted key's slot keeps its old value, which only a plain assignment replaces. A small cap is
// left to the kernel, which refuses no key while CPUs race for the last place.
static bool suits_shared_slots(const Map *map, const MapPlan *plan)
{
    if (plan->capacity && plan->capacity <= RESERVED_KEYS)
        return false;
    return map->key && plan->hash_key_size <= WIDEST_SHARED_KEY && !plan->has_digest &&
           plan->value_size == 8 && !plan->has_generations && !map->evicts &&
           !(map->uses & USE_WALK) && !(map->uses & USE_DELETE && map->uses & USE_UPDATE);
}

// As far as the script and the key's type tell.
static uint64_t possible_keys(Gen *gen, const Map *map)
{
    uint64_t bound = gen->options->interactive ? UINT64_MAX : MAX(map->most_keys, 1);
    if (type_is_integral(map->key) && map->key->size <= 2 && !gen->options->interactive)
        bound = MIN(bound, 1ULL << 8 * map->key->size);
    if (map->key->kind == TY_NAME)
        bound = MIN(bound, gen->program->names->offsets.count + 2048);
    return bound;
}

static uint64_t most_keys(Gen *gen, const Map *map, const MapPlan *plan)
{
    if (!map->key)
        return WAITING_GENERATIONS;
    uint64_t bound = possible_keys(gen, map);
    if (plan->has_generations && bound < UINT64_MAX)
        bound = MAX(bound * 4, WAITING_GENERATIONS);
    if (plan->capacity)
        return plan->is_counted && plan->has_generations ? plan->capacity * 2 + WAITING_GENERATIONS
                                                         : plan->capacity;
    return MIN(bound, MIN(RESERVED_KEYS + USUAL_KEYS, MAX(OVERFLOW_BYTES / plan->entry_size, 2)));
}

static void plan_hashes(Gen *gen, const Map *map, MapPlan *plan, uint64_t keys)
{
    uint64_t reserved =
        map->evicts ? keys
                    : MIN(keys, MIN(RESERVED_KEYS, MAX(RESERVE_BYTES / plan->entry_size, 1)));
    Storage hash = {map->name, map->evicts ? BPF_MAP_TYPE_LRU_HASH : BPF_MAP_TYPE_HASH,
                    plan->hash_key_size, plan->entry_size, reserved};
    plan->reserve = gen_storage(gen, hash);
    hash.entries = keys - reserved;
    hash.flags = BPF_F_NO_PREALLOC;
    plan->overflow = hash.entries ? gen_storage(gen, hash) : NO_STORAGE;
}

// The largest power of two that is no more than this, and at least 2.
static uint32_t whole_pairs(uint64_t most)
{
    return 1U << (63 - __builtin_clzll(most | 2));
}

static uint32_t count_own_slots(Gen *gen, const Map *map, const MapPlan *plan, uint64_t keys)
{
    // A map without keys has one generation in use, and a few waiting to be printed.
    uint64_t wanted = map->key ? MIN(MOST_OWN_SLOTS, keys * 4) : 16;
    uint64_t affordable =
        MIN(SLOT_BYTES_PER_CPU, SLOT_BYTES / system_cpus(gen->system)) / plan->slot_size;
    return affordable >= 4 && map->last_writer ? whole_pairs(MIN(wanted, affordable)) : 0;
}

// Whoever sets a cap expects to use it.
static uint32_t count_shared_slots(Gen *gen, const Map *map, const MapPlan *plan)
{
    uint64_t keys = MIN(possible_keys(gen, map), plan->capacity ? plan->capacity : USUAL_SLOT_KEYS);
    return whole_pairs(MIN(2 * keys + 8, SHARED_SLOT_BYTES / plan->slot_size));
}

static void plan_storage(Gen *gen, const Map *map, MapPlan *plan)
{
    bool per_cpu = suits_own_slots(gen, map);
    plan->slots = 1;
    if (plan->hash_key_size) {
        uint64_t keys = most_keys(gen, map, plan);
        plan_hashes(gen, map, plan, keys);
        plan->slots = per_cpu ? count_own_slots(gen, map, plan, keys) : 0;
        // The runtime adds up two entries of one key, as it does the CPUs' slots.
        plan->avoids_reserve = plan->overflow != NO_STORAGE && !per_cpu &&
                               (map->uses & USE_DELETE || plan->has_generations);
    }
    size_t size = (size_t)plan->slots * plan->slot_size;
    plan->cpu_stride = per_cpu ? round_up(size, 64) : 0;
    plan->shared_offset =
        sizeof(MapHeader) + (per_cpu ? (size_t)plan->cpu_stride * system_cpus(gen->system) : size);
    size = plan->shared_offset + (size_t)plan->shared_slots * plan->slot_size;
    plan->cells =
        gen_storage(gen, (Storage){map->name, BPF_MAP_TYPE_ARRAY, 4, size, 1, BPF_F_MMAPABLE});
}

const MapPlan *map_plan(Gen *gen, const Map *map)
{
    if (map->plan)
        return map->plan;
    bool interactive = gen->options->interactive;
    size_t key_size = map->key ? MAX(type_slot_size(map->key), 8) : 0;
    MapPlan *plan = NEW(gen->arena, MapPlan, map->name, map->key, map->value, map->key_names,
                        .reserve = NO_STORAGE, .overflow = NO_STORAGE);
    plan->capacity =
        !map->key ? 0 : (map->capacity ? map->capacity : gen->program->config.max_map_keys);
    plan->has_generations = map->needs_generations || interactive;
    plan->has_digest = map->key && (type_is_wide(map->key) || key_size > NARROW_SIZE);
    plan->is_additive = !map->is_overwritten;
    plan->is_observed = map->uses & (USE_READ | USE_COUNT) || interactive;
    plan->hash_key_size = (plan->has_generations ? 8 : 0) + (plan->has_digest ? 16 : key_size);
    plan->value_size = MAX(type_slot_size(map->value), 8);
    plan->entry_size = plan->value_size + (plan->has_digest ? key_size : 0);
    plan->slot_size = 8 + plan->hash_key_size + plan->value_size;
    plan->shared_slots = suits_shared_slots(map, plan) ? count_shared_slots(gen, map, plan) : 0;
    // The size of the hash tables is the cap, unless they hold other generations or not every key.
    plan->is_counted = map->key && !map->evicts &&
                       (map->uses & USE_COUNT || interactive ||
                        (plan->capacity && (plan->has_generations || plan->shared_slots)));
    plan_storage(gen, map, plan);
    PUSH(gen->arena, gen->program->maps, plan);
    ((Map *)map)->plan = plan;
    return plan;
}

// The memory-mapped slots in front of a map's hash tables, which a program reaches with no helper
// call. A slot is a mark that says it holds a value, the hash key, and the value. A key can be in
// either slot of one pair.
#include "codegen/gen.h"

enum { SLOT_KEY = 8, MOST_INLINED_UPDATES = 32 };

static bool has_cache(const MapPlan *plan)
{
    return plan->hash_key_size && plan->cpu_stride;
}

Ref map_own_slots(Gen *gen, const MapPlan *plan)
{
    Ref slots = map_header(gen, plan, sizeof(MapHeader));
    return plan->cpu_stride
               ? ir_index(gen, slots, ir_opn(gen, LLVMMul, gen_cpu(gen), plan->cpu_stride))
               : slots;
}

static Ref pair_in(Gen *gen, const MapPlan *plan, Ref table, uint32_t slots, Ref hash_key)
{
    Ref hash = word(gen, 0);
    for (size_t at = 0; at < plan->hash_key_size; at += 8) {
        Ref folded = ir_op(gen, LLVMXor, hash, ir_opn(gen, LLVMLShr, hash, 32));
        hash = ir_opn(gen, LLVMMul, ir_op(gen, LLVMXor, folded, ir_load(gen, hash_key, at)),
                      0x9e3779b97f4a7c15);
    }
    int bits = 31 - __builtin_clz(slots / 2);
    Ref number = bits ? ir_opn(gen, LLVMLShr, hash, 64 - bits) : word(gen, 0);
    return ir_index(gen, table, ir_opn(gen, LLVMMul, number, 2ULL * plan->slot_size));
}

static Ref own_pair(Gen *gen, const MapPlan *plan, Ref hash_key)
{
    return pair_in(gen, plan, map_own_slots(gen, plan), plan->slots, hash_key);
}

// A stale slot can be freed and claimed again between two of these loads. But the key's first
// word, which is its generation, is written last and read first.
static Ref slot_differs(Gen *gen, const Key *key, Ref slot)
{
    Ref difference = ir_opn(gen, LLVMXor, ir_load_shared(gen, slot, 0, 8), SLOT_FULL);
    for (size_t at = 0; at < key->plan->hash_key_size; at += 8)
        difference = ir_op(gen, LLVMOr, difference,
                           ir_op(gen, LLVMXor, ir_load_shared(gen, slot, SLOT_KEY + at, 8),
                                 ir_load(gen, key->hash_key, at)));
    return ir_nonzero(gen, difference);
}

static void cache_if_free(Gen *gen, const Key *key, Ref slot, Block done)
{
    Block taken = ir_if(gen, ir_not(gen, ir_load_shared(gen, slot, 0, 8)));
    ir_goto_if(gen, ir_not(gen, ir_swap_if(gen, slot, word(gen, 0), word(gen, SLOT_CLAIMED))),
               taken);
    for (size_t at = key->plan->hash_key_size; at; at -= 8)
        ir_store_shared(gen, slot, SLOT_KEY + at - 8, ir_load(gen, key->hash_key, at - 8));
    ir_store_shared(gen, slot, 0, word(gen, SLOT_FULL));
    ir_goto(gen, done);
    ir_end(gen, taken);
}

static void update_if_cached(Gen *gen, const Key *key, Ref slot, Ref amount, Block done)
{
    const Map *map = key->map;
    Block missed = ir_if(gen, ir_not(gen, slot_differs(gen, key, slot)));
    Cell cell = {ir_at(gen, slot, SLOT_KEY + key->plan->hash_key_size), map->has_rival_writers,
                 key};
    map->aggregation->aggregation->update(gen, map->value, cell, amount);
    ir_goto(gen, done);
    ir_end(gen, missed);
}

// The shared slots or the hash tables have every key. The per-CPU table in front takes the updates
// of those that have found a slot there, with no helper call and no cache line that CPUs share.
static void aggregate(Gen *gen, const Key *key, Ref amount)
{
    const MapPlan *plan = key->plan;
    Ref pair = has_cache(plan) ? own_pair(gen, plan, key->hash_key) : NULL;
    Block done = ir_block(gen);
    for (size_t i = 0; pair && i < 2; i++)
        update_if_cached(gen, key, ir_at(gen, pair, i * plan->slot_size), amount, done);
    Ref value = map_obtain(gen, key);
    if (key->hash_key)
        ir_goto_if(gen, ir_not(gen, value), done);
    bool is_shared = key->hash_key || !plan->cpu_stride || key->map->has_rival_writers;
    key->map->aggregation->aggregation->update(gen, plan->value, (Cell){value, is_shared, key},
                                               amount);
    for (size_t i = 0; pair && i < 2; i++)
        cache_if_free(gen, key, ir_at(gen, pair, i * plan->slot_size), done);
    ir_end(gen, done);
}

static Ref aggregate_function(Gen *gen, Key key)
{
    const char *name = arena_printf(gen->arena, "map.aggregate.%d", key.plan->cells);
    Ref function = LLVMGetNamedFunction(gen->module, name);
    if (function)
        return function;
    Frame frame;
    frame_begin(gen, &frame, name, 3);
    key.hash_key = frame_parameter(gen, 0);
    key.entry = frame_parameter(gen, 1);
    aggregate(gen, &key, LLVMGetParam(frame.function, 2));
    ir_end(gen, frame.leave);
    frame_end(gen, &frame, word(gen, 0));
    return frame.function;
}

// A call can cost more than the update, but a long script takes twice as long to compile with the
// usual case in line. So only the first few have it.
void map_aggregate(Gen *gen, const Key *key, Ref amount)
{
    if (!has_cache(key->plan)) {
        aggregate(gen, key, amount);
        return;
    }
    Block done = ir_block(gen);
    if (gen->inlined_updates++ < MOST_INLINED_UPDATES)
        update_if_cached(gen, key, own_pair(gen, key->plan, key->hash_key), amount, done);
    CALL(gen, aggregate_function(gen, *key), key->hash_key, key->entry ? key->entry : word(gen, 0),
         amount);
    ir_end(gen, done);
}

static void fill_shared_slot(Gen *gen, const Map *map, Ref hash_key, Ref slot)
{
    const MapPlan *plan = map->plan;
    if (!plan->is_counted) {
        ir_store_shared(gen, slot, 0, word(gen, SLOT_FULL));
        return;
    }
    Block done = ir_block(gen), not_added = ir_block(gen);
    ir_goto_if(gen, map_count_key(gen, plan, hash_key, 1), not_added);
    ir_goto_if(gen, ir_swap_if(gen, slot, word(gen, SLOT_EMPTY), word(gen, SLOT_FULL)), done);
    ir_end(gen, not_added);
    map_count_key(gen, plan, hash_key, -1);
    ir_goto_if(gen, ir_nonzero(gen, ir_load_shared(gen, slot, 0, 8)), done);
    map_count_full(gen, map);
    ir_return(gen, word(gen, 0));
    ir_end(gen, done);
}

static void use_shared_slot(Gen *gen, const Map *map, MapHelper which, Ref hash_key, Ref slot)
{
    Ref value = ir_at(gen, slot, SLOT_KEY + map_plan(gen, map)->hash_key_size);
    if (which == MAP_PUT)
        ir_store_shared(gen, value, 0, ir_load(gen, frame_parameter(gen, 1), 0));
    Block holds_value = ir_if(gen, ir_not(gen, ir_load_shared(gen, slot, 0, 8)));
    if (which == MAP_FIND || which == MAP_ERASE)
        ir_return(gen, word(gen, 0));
    else
        fill_shared_slot(gen, map, hash_key, slot);
    ir_end(gen, holds_value);
    if (which == MAP_ERASE) {
        value = ir_atomic(gen, LLVMAtomicRMWBinOpXchg, slot, word(gen, SLOT_EMPTY));
        Block counted = ir_if(gen, ir_nonzero(gen, value));
        map_count_key(gen, map->plan, hash_key, -1);
        ir_end(gen, counted);
    }
    ir_return(gen, value);
}

static Ref masked_word(Gen *gen, Ref hash_key, size_t at)
{
    return ir_opn(gen, LLVMXor, ir_load(gen, hash_key, at), SHARED_KEY_MASK);
}

// Goes on if this word of the slot's key is ours, writing it first if nobody has.
static void match_word(Gen *gen, MapHelper which, Ref place, Ref ours, Block theirs)
{
    Block same = ir_block(gen);
    Ref owner = ir_load_shared(gen, place, 0, 8);
    ir_goto_if(gen, ir_is(gen, LLVMIntEQ, owner, ours), same);
    ir_goto_if(gen, ir_nonzero(gen, owner), theirs);
    if (which == MAP_FIND || which == MAP_ERASE)
        ir_return(gen, word(gen, 0));
    ir_swap_if(gen, place, word(gen, 0), ours);
    ir_goto_if(gen, ir_is(gen, LLVMIntNE, ir_load_shared(gen, place, 0, 8), ours), theirs);
    ir_end(gen, same);
}

// A key takes a shared slot a word at a time, each with a compare-and-swap, and keeps it even when
// deleted. So every CPU agrees for good on where each key lives, with no lock: the hash tables get
// only the keys whose pair others took first, and those with a word that masks to 0.
void map_try_shared_slots(Gen *gen, const Map *map, MapHelper which, Ref hash_key)
{
    const MapPlan *plan = map->plan;
    Block hashed = ir_block(gen);
    for (size_t at = 0; at < plan->hash_key_size; at += 8)
        ir_goto_if(gen, ir_not(gen, masked_word(gen, hash_key, at)), hashed);
    Ref pair = pair_in(gen, plan, map_header(gen, plan, plan->shared_offset), plan->shared_slots,
                       hash_key);
    for (size_t i = 0; i < 2; i++) {
        Ref slot = ir_at(gen, pair, i * plan->slot_size);
        Block theirs = ir_block(gen);
        for (size_t at = 0; at < plan->hash_key_size; at += 8)
            match_word(gen, which, ir_at(gen, slot, SLOT_KEY + at), masked_word(gen, hash_key, at),
                       theirs);
        use_shared_slot(gen, map, which, hash_key, slot);
        ir_end(gen, theirs);
    }
    ir_end(gen, hashed);
}

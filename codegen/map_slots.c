// The memory-mapped slots in front of a map's hash tables, which a program reaches with no helper
// call. A slot is a mark that says it holds a value, the hash key, and the value. A key can be in
// either slot of one pair.
#include "codegen/gen.h"

enum { SLOT_KEY = 8 };

Ref map_own_slots(Gen *gen, const MapPlan *plan)
{
    Ref slots = map_header(gen, plan, sizeof(MapHeader));
    return plan->cpu_stride
               ? ir_index(gen, slots, ir_opn(gen, LLVMMul, gen_cpu(gen), plan->cpu_stride))
               : slots;
}

static Ref pair_number(Gen *gen, const MapPlan *plan, Ref hash_key)
{
    Ref hash = word(gen, 0);
    for (size_t at = 0; at < plan->hash_key_size; at += 8) {
        Ref folded = ir_op(gen, LLVMXor, hash, ir_opn(gen, LLVMLShr, hash, 32));
        hash = ir_opn(gen, LLVMMul, ir_op(gen, LLVMXor, folded, ir_load(gen, hash_key, at)),
                      0x9e3779b97f4a7c15);
    }
    int bits = 31 - __builtin_clz(plan->slots / 2);
    return bits ? ir_opn(gen, LLVMLShr, hash, 64 - bits) : word(gen, 0);
}

static Ref pair_at(Gen *gen, const MapPlan *plan, Ref number)
{
    return ir_index(gen, map_own_slots(gen, plan),
                    ir_opn(gen, LLVMMul, number, 2ULL * plan->slot_size));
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

// The kernel's hash table has every key. The per-CPU table in front of it takes the updates of
// those that have found a slot there, with no helper call and no cache line that CPUs share.
void map_aggregate(Gen *gen, const Key *key, const Aggregation *aggregation, Ref amount)
{
    const MapPlan *plan = key->plan;
    bool has_cache = plan->hash_key_size && plan->cpu_stride;
    bool is_own = plan->cpu_stride && !key->map->has_rival_writers;
    Ref pair = has_cache ? pair_at(gen, plan, pair_number(gen, plan, key->hash_key)) : NULL;
    Block done = ir_block(gen);
    for (size_t i = 0; has_cache && i < 2; i++) {
        Ref slot = ir_at(gen, pair, i * plan->slot_size);
        Block missed = ir_if(gen, ir_not(gen, slot_differs(gen, key, slot)));
        Cell cell = {ir_at(gen, slot, SLOT_KEY + plan->hash_key_size), !is_own, key};
        aggregation->update(gen, plan->value, cell, amount);
        ir_goto(gen, done);
        ir_end(gen, missed);
    }
    Ref value = map_obtain(gen, key);
    if (key->hash_key)
        ir_goto_if(gen, ir_not(gen, value), done);
    aggregation->update(gen, plan->value, (Cell){value, key->hash_key || !is_own, key}, amount);
    for (size_t i = 0; has_cache && i < 2; i++)
        cache_if_free(gen, key, ir_at(gen, pair, i * plan->slot_size), done);
    ir_end(gen, done);
}

static void use_shared_slot(Gen *gen, MapHelper which, Ref slot)
{
    Ref value = ir_at(gen, slot, SLOT_KEY + 8);
    if (which == MAP_PUT)
        ir_store_shared(gen, value, 0, ir_load(gen, frame_parameter(gen, 1), 0));
    Block holds_value = ir_if(gen, ir_not(gen, ir_load_shared(gen, slot, 0, 8)));
    if (which == MAP_FIND || which == MAP_ERASE)
        ir_return(gen, word(gen, 0));
    else
        ir_store_shared(gen, slot, 0, word(gen, SLOT_FULL));
    ir_end(gen, holds_value);
    ir_return(gen, which == MAP_ERASE ? ir_atomic(gen, LLVMAtomicRMWBinOpXchg, slot, word(gen, 0))
                                      : value);
}

// A key takes a shared slot with one compare-and-swap, and keeps it even when deleted. So every
// CPU agrees for good on where each key lives, with no lock: the hash tables get only the keys
// whose pair others took first. A free slot has the key 0, so that key has a pair to itself.
void map_try_shared_slots(Gen *gen, const MapPlan *plan, MapHelper which, Ref hash_key)
{
    Ref key = ir_load(gen, hash_key, 0);
    Ref pair = pair_at(gen, plan,
                       ir_op(gen, LLVMAdd, pair_number(gen, plan, hash_key),
                             ir_word(gen, ir_nonzero(gen, key))));
    for (size_t i = 0; i < 2; i++) {
        Ref slot = ir_at(gen, pair, i * plan->slot_size);
        Block ours = ir_block(gen), theirs = ir_block(gen);
        Ref owner = ir_load_shared(gen, slot, SLOT_KEY, 8);
        ir_goto_if(gen, ir_is(gen, LLVMIntEQ, owner, key), ours);
        ir_goto_if(gen, ir_nonzero(gen, owner), theirs);
        if (which == MAP_FIND || which == MAP_ERASE)
            ir_return(gen, word(gen, 0));
        ir_swap_if(gen, ir_at(gen, slot, SLOT_KEY), word(gen, 0), key);
        ir_goto_if(gen, ir_is(gen, LLVMIntNE, ir_load_shared(gen, slot, SLOT_KEY, 8), key), theirs);
        ir_end(gen, ours);
        use_shared_slot(gen, which, slot);
        ir_end(gen, theirs);
    }
}

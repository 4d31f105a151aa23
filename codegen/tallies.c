// A tally: each CPU's own slots in front of a table, for an aggregation that no probe reads. An
// update that finds its key there costs no call, and touches no cache line that CPUs share.
//
// A slot is a mark, the key's words and a value. A key can be in either slot of one pair.
//
//  1. The table has every key. A key's value is the table's, merged with that of each of its slots.
//  2. A slot is claimed with a swap, and marked full only once it has its key.
//  3. Only the runtime empties a slot, once its generation has ended and no program can be using
//  it.
#include "codegen/gen.h"

enum {
    SLOT_KEY = 8,
    MOST_WHOLLY_INLINED = 4,
    MOST_INLINED_UPDATES = 32,
    MOST_TALLY_FUNCTIONS = 128, // a program can have 256 functions in all
};

Ref map_own_slots(Gen *gen, const MapPlan *plan)
{
    Ref slots = ir_at(gen, storage_data(gen, plan->heap.cells), plan->first_slot);
    if (!plan->cpu_stride)
        return slots;
    return ir_index(gen, slots, ir_opn(gen, LLVMMul, gen_cpu(gen), plan->cpu_stride));
}

static Ref own_pair(Gen *gen, const Key *key)
{
    const MapPlan *plan = key->plan;
    Ref hash = word(gen, 0);
    for (size_t at = 0; at < 8ULL * plan->key_words; at += 8) {
        Ref folded = ir_op(gen, LLVMXor, hash, ir_opn(gen, LLVMLShr, hash, 32));
        hash = ir_opn(gen, LLVMMul, ir_op(gen, LLVMXor, folded, ir_load(gen, key->words, at)),
                      0x9e3779b97f4a7c15);
    }

    int bits = __builtin_ctz(plan->slots / 2);
    Ref number = bits ? ir_opn(gen, LLVMLShr, hash, 64 - bits) : word(gen, 0);
    return ir_index(gen, map_own_slots(gen, plan),
                    ir_opn(gen, LLVMMul, number, 2ULL * plan->slot_size));
}

// An emptied slot can be claimed again between two of these loads. But the key's first word, which
// is its generation, is written last and read first.
static Ref slot_differs(Gen *gen, const Key *key, Ref slot)
{
    Ref difference = ir_opn(gen, LLVMXor, ir_load_shared(gen, slot, 0, 8), SLOT_FULL);
    for (size_t at = 0; at < 8ULL * key->plan->key_words; at += 8) {
        Ref theirs = ir_load_shared(gen, slot, SLOT_KEY + at, 8);
        difference = ir_op(gen, LLVMOr, difference,
                           ir_op(gen, LLVMXor, theirs, ir_load(gen, key->words, at)));
    }
    return ir_nonzero(gen, difference);
}

static void claim_if_empty(Gen *gen, const Key *key, Ref slot, Block done)
{
    Block taken = ir_if(gen, ir_not(gen, ir_load_shared(gen, slot, 0, 8)));
    Ref is_claimed = ir_swap_if(gen, slot, word(gen, SLOT_EMPTY), word(gen, SLOT_CLAIMED));
    ir_goto_if(gen, ir_not(gen, is_claimed), taken);

    for (size_t at = 8ULL * key->plan->key_words; at; at -= 8)
        ir_store_shared(gen, slot, SLOT_KEY + at - 8, ir_load(gen, key->words, at - 8));
    ir_store_shared(gen, slot, 0, word(gen, SLOT_FULL));
    ir_goto(gen, done);
    ir_end(gen, taken);
}

static void update_if_there(Gen *gen, const Key *key, Ref slot, Ref amount, Block done)
{
    const Map *map = key->map;
    Block missed = ir_if(gen, ir_not(gen, slot_differs(gen, key, slot)));
    Cell cell = {.address = ir_at(gen, slot, SLOT_KEY + 8ULL * key->plan->key_words),
                 .is_shared = map->has_rival_writers,
                 .key = key};
    map->aggregation->aggregation->update(gen, map->value, cell, amount);
    ir_goto(gen, done);
    ir_end(gen, missed);
}

static void update_anywhere(Gen *gen, const Key *key, Ref amount)
{
    Ref pair = own_pair(gen, key);
    Block done = ir_block(gen);
    for (size_t i = 0; i < 2; i++)
        update_if_there(gen, key, ir_at(gen, pair, i * key->plan->slot_size), amount, done);

    table_begin_rare_path(gen);
    map_aggregate(gen, key, amount, done);
    table_end_rare_path(gen);
    for (size_t i = 0; i < 2; i++)
        claim_if_empty(gen, key, ir_at(gen, pair, i * key->plan->slot_size), done);
    ir_end(gen, done);
}

// Returns NULL if there is no room for another function.
static Ref update_function(Gen *gen, Key key)
{
    const char *name =
        arena_printf(gen->arena, "tally.%d.%u", key.plan->heap.cells, key.plan->header_offset);
    Ref function = LLVMGetNamedFunction(gen->module, name);
    if (function || gen->tally_functions++ >= MOST_TALLY_FUNCTIONS)
        return function;

    Frame frame;
    frame_begin(gen, &frame, name, 4);
    key.words = frame_parameter(gen, 0);
    key.whole = frame_parameter(gen, 1);
    frame.request = frame_parameter(gen, 3);
    update_anywhere(gen, &key, LLVMGetParam(frame.function, 2));
    ir_end(gen, frame.leave);
    frame_end(gen, &frame, word(gen, 0));
    return frame.function;
}

// A call can cost more than the update, but a long script takes twice as long to compile with the
// usual case in line. So only the first few have it. Loops leave no room for another call frame.
void tally_update(Gen *gen, const Key *key, Ref amount)
{
    bool is_in_line = gen->frame->depth > 1 || gen->inlined_updates++ < MOST_WHOLLY_INLINED;
    Ref function = is_in_line ? NULL : update_function(gen, *key);
    if (!function) {
        update_anywhere(gen, key, amount);
        return;
    }

    Block done = ir_block(gen);
    if (gen->inlined_updates < MOST_INLINED_UPDATES)
        update_if_there(gen, key, own_pair(gen, key), amount, done);
    CALL(gen, function, key->words, key->whole, amount, table_request_room(gen));
    ir_end(gen, done);
}

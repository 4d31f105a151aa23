// The functions that find, add and remove a map's entries. A map has two hash tables: a small
// preallocated reserve that is filled first, and an overflow that is searched only once in use.
#include <errno.h>

#include "codegen/gen.h"

static Ref spilled(Gen *gen, const MapPlan *plan)
{
    return ir_nonzero(
        gen, ir_load_shared(gen, map_header(gen, plan, offsetof(MapHeader, spilled)), 0, 8));
}

Ref map_count_key(Gen *gen, const MapPlan *plan, Ref key, int change)
{
    if (!plan->is_counted)
        return ir_nonzero(gen, word(gen, 0));
    Ref before = ir_atomic(
        gen, LLVMAtomicRMWBinOpAdd,
        map_count_cell(gen, plan, plan->has_generations ? ir_load(gen, key, 0) : word(gen, 0)),
        word(gen, change));
    return ir_isn(gen, LLVMIntSGE, before, plan->capacity ? plan->capacity : INT64_MAX);
}

static void return_if_found(Gen *gen, const MapPlan *plan, Ref key)
{
    Ref found = HELPER(gen, map_lookup_elem, storage_map(gen, plan->reserve), key);
    ir_return_if(gen, ir_nonzero(gen, found), found);
    if (plan->overflow == NO_STORAGE)
        return;
    Block after = ir_if(gen, spilled(gen, plan));
    found = HELPER(gen, map_lookup_elem, storage_map(gen, plan->overflow), key);
    ir_return_if(gen, ir_nonzero(gen, found), found);
    ir_end(gen, after);
}

static Ref try_insert(Gen *gen, Ref table, Ref key, Ref entry)
{
    return ir_wrap(gen, HELPER(gen, map_update_elem, table, key, entry, word(gen, BPF_NOEXIST)), 32,
                   true);
}

static Ref try_delete(Gen *gen, int storage, Ref key)
{
    return ir_not(
        gen, ir_wrap(gen, HELPER(gen, map_delete_elem, storage_map(gen, storage), key), 32, true));
}

// CPUs that add one key at once must meet in one table. A reserve that only fills up ensures that.
// One that gets room again does not, so it is then only a last resort.
static Ref try_both_tables(Gen *gen, const MapPlan *plan, Ref key, Ref entry)
{
    Ref reserve = storage_map(gen, plan->reserve), overflow = storage_map(gen, plan->overflow);
    Ref swapped = plan->avoids_reserve ? spilled(gen, plan) : ir_nonzero(gen, word(gen, 0));
    Ref first = try_insert(gen, ir_choose(gen, swapped, overflow, reserve), key, entry);
    Ref error = ir_cell(gen, first);
    Block done = ir_if(gen, ir_op(gen, LLVMOr, ir_isn(gen, LLVMIntEQ, first, -E2BIG),
                                  ir_isn(gen, LLVMIntEQ, first, -ENOMEM)));
    Block marked = ir_if(gen, ir_not(gen, spilled(gen, plan)));
    ir_store(gen, map_header(gen, plan, offsetof(MapHeader, spilled)), 0, word(gen, 1));
    ir_end(gen, marked);
    Ref second = try_insert(gen, ir_choose(gen, swapped, reserve, overflow), key, entry);
    ir_store(gen, error, 0, ir_choose(gen, ir_isn(gen, LLVMIntEQ, second, -E2BIG), first, second));
    ir_end(gen, done);
    return ir_load(gen, error, 0);
}

// Two CPUs can still choose differently, as the map first spills or when the overflow refuses one.
// The later of them sees both entries, and gives up the one that lookups do not find.
static void drop_twin(Gen *gen, const Map *map, const MapPlan *plan, Ref key, Ref error)
{
    Block done = ir_if(gen, ir_not(gen, ir_load(gen, error, 0)));
    ir_goto_if(gen, ir_not(gen, spilled(gen, plan)), done);
    ir_goto_if(gen, ir_not(gen, HELPER(gen, map_lookup_elem, storage_map(gen, plan->reserve), key)),
               done);
    ir_goto_if(gen, ir_not(gen, try_delete(gen, plan->overflow, key)), done);
    count_contention(gen, map, map->value_span);
    ir_store(gen, error, 0, word(gen, -EEXIST));
    ir_end(gen, done);
}

// Returns 0 or an error. -EEXIST means that the key is there already.
static Ref insert(Gen *gen, const Map *map, const MapPlan *plan, Ref key, Ref entry)
{
    Ref error = ir_cell(gen, word(gen, -E2BIG));
    Block after = ir_if(gen, ir_not(gen, map_count_key(gen, plan, key, 1)));
    ir_store(gen, error, 0,
             plan->overflow == NO_STORAGE
                 ? try_insert(gen, storage_map(gen, plan->reserve), key, entry)
                 : try_both_tables(gen, plan, key, entry));
    if (plan->avoids_reserve)
        drop_twin(gen, map, plan, key, error);
    ir_end(gen, after);
    after = ir_if(gen, ir_nonzero(gen, ir_load(gen, error, 0)));
    map_count_key(gen, plan, key, -1);
    ir_end(gen, after);
    return ir_load(gen, error, 0);
}

void map_count_full(Gen *gen, const Map *map)
{
    gen_count(gen,
              (Counter){"map_full", map->name,
                        "an update was lost because the map was full; max_map_keys sets its size",
                        map->value_span});
}

static void count_if_lost(Gen *gen, const Map *map, Ref error)
{
    ir_return_if(gen,
                 ir_op(gen, LLVMOr, ir_not(gen, error), ir_isn(gen, LLVMIntEQ, error, -EEXIST)),
                 word(gen, 0));
    Block after = ir_if(gen, ir_isn(gen, LLVMIntEQ, error, -E2BIG));
    map_count_full(gen, map);
    after = ir_else(gen, after);
    gen_count(
        gen, (Counter){"map_busy", map->name,
                       "an update was lost because the kernel could not allocate or lock the entry",
                       map->value_span});
    ir_end(gen, after);
}

static Ref emit_obtain(Gen *gen, const Map *map, const MapPlan *plan, Ref key)
{
    return_if_found(gen, plan, key);
    Ref entry = plan->has_digest ? frame_parameter(gen, 1) : gen_zeros(gen, plan->entry_size);
    if (plan->has_digest)
        gen_zero_bytes(gen, entry, plan->value_size);
    Ref error = insert(gen, map, plan, key, entry);
    return_if_found(gen, plan, key);
    // Not there after all: the insertion failed, or the script itself has deleted the key again.
    count_if_lost(gen, map, error);
    return word(gen, 0);
}

// A word is written in place. Anything larger is replaced whole, so that no reader sees a mixture.
static void return_if_replaced(Gen *gen, const MapPlan *plan, int storage, Ref key, Ref entry)
{
    Ref found = HELPER(gen, map_lookup_elem, storage_map(gen, storage), key);
    Block after = ir_if(gen, ir_nonzero(gen, found));
    if (plan->value_size == 8)
        ir_store(gen, ir_pointer(gen, found), 0, ir_load(gen, entry, 0));
    Ref error = plan->value_size == 8 ? word(gen, 0)
                                      : HELPER(gen, map_update_elem, storage_map(gen, storage), key,
                                               entry, word(gen, BPF_EXIST));
    ir_return_if(gen, ir_not(gen, ir_wrap(gen, error, 32, true)), word(gen, 0));
    ir_end(gen, after);
}

static Ref emit_put(Gen *gen, const Map *map, const MapPlan *plan, Ref key)
{
    Ref entry = frame_parameter(gen, 1);
    // In a map whose keys are deleted, the key is most likely new.
    bool inserts_first = map->uses & USE_DELETE && !plan->is_counted;
    Block after = ir_if(gen, inserts_first ? spilled(gen, plan) : ir_not(gen, word(gen, 0)));
    return_if_replaced(gen, plan, plan->reserve, key, entry);
    if (plan->overflow != NO_STORAGE) {
        ir_goto_if(gen, ir_not(gen, spilled(gen, plan)), after);
        return_if_replaced(gen, plan, plan->overflow, key, entry);
    }
    ir_end(gen, after);
    Ref error = insert(gen, map, plan, key, entry);
    if (inserts_first) {
        ir_return_if(gen, ir_not(gen, error), word(gen, 0));
        return_if_replaced(gen, plan, plan->reserve, key, entry);
    }
    count_if_lost(gen, map, error);
    return word(gen, 0);
}

static void return_if_erased(Gen *gen, const MapPlan *plan, int storage, Ref key)
{
    Block after = ir_if(gen, try_delete(gen, storage, key));
    map_count_key(gen, plan, key, -1);
    ir_return(gen, word(gen, 1));
    ir_end(gen, after);
}

static Ref emit_erase(Gen *gen, const MapPlan *plan, Ref key)
{
    return_if_erased(gen, plan, plan->reserve, key);
    if (plan->overflow != NO_STORAGE) {
        ir_return_if(gen, ir_not(gen, spilled(gen, plan)), word(gen, 0));
        return_if_erased(gen, plan, plan->overflow, key);
    }
    return word(gen, 0);
}

Ref map_helper(Gen *gen, const Map *map, MapHelper which)
{
    static const char *const names[] = {"find", "obtain", "put", "erase"};
    const MapPlan *plan = map_plan(gen, map);
    const char *name = arena_printf(gen->arena, "map.%s.%d", names[which], plan->cells);
    Ref function = LLVMGetNamedFunction(gen->module, name);
    if (function)
        return function;
    Frame frame;
    frame_begin(gen, &frame, name, which == MAP_OBTAIN || which == MAP_PUT ? 2 : 1);
    Ref key = frame_parameter(gen, 0), result = word(gen, 0);
    if (plan->shared_slots)
        map_try_shared_slots(gen, map, which, key);
    if (which == MAP_FIND)
        return_if_found(gen, plan, key);
    else if (which == MAP_ERASE)
        result = emit_erase(gen, plan, key);
    else
        result =
            which == MAP_PUT ? emit_put(gen, map, plan, key) : emit_obtain(gen, map, plan, key);
    ir_end(gen, frame.leave);
    frame_end(gen, &frame, result);
    return frame.function;
}

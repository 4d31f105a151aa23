// Reading and writing the elements of maps.
#include <errno.h>

#include "codegen/gen.h"

enum { MOST_RETRIES = 32 };

Ref map_header(Gen *gen, const MapPlan *plan, size_t offset)
{
    return ir_at(gen, storage_data(gen, plan->cells), offset);
}

Ref map_generation(Gen *gen, const MapPlan *plan)
{
    return plan->has_generations
               ? ir_load_shared(gen, map_header(gen, plan, offsetof(MapHeader, generation)), 0, 8)
               : word(gen, 0);
}

Ref map_count_cell(Gen *gen, const MapPlan *plan, Ref generation)
{
    return ir_index(gen, map_header(gen, plan, offsetof(MapHeader, counts)),
                    ir_opn(gen, LLVMShl, ir_opn(gen, LLVMAnd, generation, 7), 3));
}

static bool is_plain_words(const Type *type)
{
    if (type->kind == TY_TUPLE)
        EACH (field, type->fields)
            if (!is_plain_words(field->type))
                return false;
    return type->kind != TY_STRUCT && type->kind != TY_ARRAY && !type_is_wide(type);
}

// Returns the key, and where its value goes.
static Key begin_key(Gen *gen, const Map *map, Span span, Ref *place)
{
    const MapPlan *plan = map_plan(gen, map);
    Key key = {map, plan, NULL, NULL, span};
    if (!plan->hash_key_size)
        return key;
    bool small = plan->has_digest || !map->key || is_plain_words(map->key);
    key.hash_key =
        small ? gen_bytes(gen, plan->hash_key_size)
              : gen_temporary(gen, type_array(gen->arena, &type_uint8, plan->hash_key_size));
    key.entry = plan->has_digest
                    ? gen_temporary(gen, type_array(gen->arena, &type_uint8, plan->entry_size))
                    : NULL;
    *place = plan->has_digest ? ir_at(gen, key.entry, plan->value_size)
                              : ir_at(gen, key.hash_key, plan->has_generations ? 8 : 0);
    if (map->key && !type_slot_size(map->key)) // the empty tuple
        ir_store(gen, *place, 0, word(gen, 0));
    return key;
}

static Key end_key(Gen *gen, Key key, Ref place)
{
    if (key.plan->has_digest)
        gen_digest(gen, ir_at(gen, key.hash_key, key.plan->has_generations ? 8 : 0), place,
                   key.map->key);
    if (key.plan->has_generations)
        ir_store(gen, key.hash_key, 0, map_generation(gen, key.plan));
    return key;
}

Key map_key(Gen *gen, const Map *map, const Expr *value, Span span)
{
    Ref place = NULL;
    Key key = begin_key(gen, map, span, &place);
    if (value)
        gen_into(gen, place, value);
    return end_key(gen, key, place);
}

Key map_key_from(Gen *gen, const Map *map, Ref value, Span span)
{
    Ref place = NULL;
    Key key = begin_key(gen, map, span, &place);
    if (map->key)
        gen_copy(gen, place, value, map->key);
    return end_key(gen, key, place);
}

static Key element_key(Gen *gen, const Expr *element)
{
    return map_key(gen, element->map, element->operands.count ? operand(element, 0) : NULL,
                   element->span);
}

Ref map_find(Gen *gen, const Key *key)
{
    if (key->hash_key)
        return ir_pointer(gen, CALL(gen, map_helper(gen, key->map, MAP_FIND), key->hash_key));
    Ref slot = map_own_slots(gen, key->plan);
    return ir_choose(gen, ir_nonzero(gen, ir_load_shared(gen, slot, 0, 8)), ir_at(gen, slot, 8),
                     LLVMConstNull(gen->pointer));
}

Ref map_obtain(Gen *gen, const Key *key)
{
    if (key->hash_key)
        return ir_pointer(gen, CALL(gen, map_helper(gen, key->map, MAP_OBTAIN), key->hash_key,
                                    key->entry ? key->entry : word(gen, 0)));
    Ref slot = map_own_slots(gen, key->plan);
    ir_store(gen, slot, 0, word(gen, SLOT_FULL));
    return ir_at(gen, slot, 8);
}

Ref map_erase(Gen *gen, const Key *key)
{
    if (key->hash_key)
        return CALL(gen, map_helper(gen, key->map, MAP_ERASE), key->hash_key);
    Ref slot = map_own_slots(gen, key->plan), was_there = ir_load_shared(gen, slot, 0, 8);
    gen_zero_bytes(gen, slot, key->plan->slot_size);
    return was_there;
}

void map_read_into(Gen *gen, Ref destination, const Map *map, Ref value)
{
    if (map->value->kind == TY_AGGREGATE)
        ir_store(gen, destination, 0, map->aggregation->aggregation->read(gen, map->value, value));
    else
        gen_copy(gen, destination, value, map->value);
}

Value gen_element(Gen *gen, const Expr *element)
{
    Ref result =
        type_is_scalar(element->type) ? ir_cell(gen, NULL) : gen_temporary(gen, element->type);
    Key key = element_key(gen, element);
    Ref found = map_find(gen, &key);
    Block after = ir_if(gen, ir_nonzero(gen, found));
    map_read_into(gen, result, element->map, found);
    after = ir_else(gen, after);
    gen_zero(gen, result, element->type);
    if (gen->options->reports_faults && element->map->key)
        gen_report_failure(gen, word(gen, -ENOENT), "map_lookup_elem", element->span);
    ir_end(gen, after);
    return type_is_scalar(element->type) ? in_register(ir_load(gen, result, 0), element->type)
                                         : in_slot(result, element->type);
}

void cell_add(Gen *gen, Cell cell, Ref index, Ref amount)
{
    Ref address = ir_index(gen, cell.address, ir_opn(gen, LLVMShl, index, 3));
    if (cell.is_shared)
        ir_atomic(gen, LLVMAtomicRMWBinOpAdd, address, amount);
    else
        ir_store(gen, address, 0, ir_op(gen, LLVMAdd, ir_load(gen, address, 0), amount));
}

void count_contention(Gen *gen, const Map *map, Span span)
{
    gen_count(gen,
              (Counter){"map_contended", map->name,
                        "an update was lost because other CPUs kept changing the entry", span});
}

void cell_max(Gen *gen, Cell cell, size_t index, Ref value)
{
    Ref address = ir_at(gen, cell.address, 8 * index);
    Block done = ir_block(gen);
    Loop loop = ir_loop(gen, cell.is_shared ? MOST_RETRIES : 1);
    Ref old = ir_load_shared(gen, address, 0, 8);
    ir_goto_if(gen, ir_is(gen, LLVMIntUGE, old, value), done);
    if (!cell.is_shared)
        ir_store(gen, address, 0, value);
    ir_goto_if(gen,
               cell.is_shared ? ir_swap_if(gen, address, old, value) : ir_not(gen, word(gen, 0)),
               done);
    ir_end_loop(gen, &loop);
    if (cell.is_shared)
        count_contention(gen, cell.key->map, cell.key->span);
    ir_end(gen, done);
}

void gen_assign_element(Gen *gen, const Expr *element, const Expr *value)
{
    if (value->type->kind == TY_AGGREGATE) {
        Ref amount = value->builtin->emit(gen, value).ref;
        Key key = element_key(gen, element);
        map_aggregate(gen, &key, amount);
        return;
    }
    Ref stored = gen_temporary(gen, value->type);
    gen_into(gen, stored, value);
    Key key = element_key(gen, element);
    if (!key.hash_key || key.entry)
        gen_copy(gen, key.hash_key ? key.entry : map_obtain(gen, &key), stored, value->type);
    if (key.hash_key)
        CALL(gen, map_helper(gen, key.map, MAP_PUT), key.hash_key, key.entry ? key.entry : stored);
}

// Returns the old value.
static Ref update_atomically(Gen *gen, const Expr *update, const Key *key, Ref value, Ref amount)
{
    if (update->op == OP_ADD || update->op == OP_SUBTRACT)
        return ir_atomic(gen, LLVMAtomicRMWBinOpAdd, value,
                         update->op == OP_ADD ? amount : ir_op(gen, LLVMSub, word(gen, 0), amount));
    Ref old = ir_cell(gen, word(gen, 0));
    Block done = ir_block(gen);
    Loop loop = ir_loop(gen, MOST_RETRIES);
    Ref seen = ir_load_shared(gen, value, 0, 8);
    ir_store(gen, old, 0, seen);
    ir_goto_if(gen, ir_swap_if(gen, value, seen, gen_arithmetic(gen, update, seen, amount)), done);
    ir_end_loop(gen, &loop);
    count_contention(gen, key->map, key->span);
    ir_end(gen, done);
    return ir_load(gen, old, 0);
}

Ref gen_update_element(Gen *gen, const Expr *update)
{
    Ref amount = gen_word(gen, operand(update, 1)), old = ir_cell(gen, word(gen, 0));
    Key key = element_key(gen, operand(update, 0));
    Ref value = map_obtain(gen, &key);
    Block after = ir_if(gen, key.hash_key ? ir_nonzero(gen, value) : ir_not(gen, word(gen, 0)));
    ir_store(gen, old, 0, update_atomically(gen, update, &key, value, amount));
    ir_end(gen, after);
    bool gives_new = update->type->kind != TY_VOID && !update->number;
    return gives_new ? gen_arithmetic(gen, update, ir_load(gen, old, 0), amount)
                     : ir_load(gen, old, 0);
}

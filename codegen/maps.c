// Reading and writing the elements of maps, in each of the classes of runtime/program.h.
#include <errno.h>

#include "codegen/gen.h"

enum { MOST_RETRIES = 32, CELL_VALUE = 8 };

Ref map_header(Gen *gen, const MapPlan *plan, size_t offset)
{
    return ir_at(gen, storage_data(gen, plan->heap.cells), plan->header_offset + offset);
}

Ref map_current_generation(Gen *gen, const MapPlan *plan)
{
    return ir_load_shared(gen, map_header(gen, plan, offsetof(MapHeader, generation)), 0, 8);
}

Ref map_generation(Gen *gen, const Map *map)
{
    const Home *view = frozen_view(gen, map);
    if (view)
        return ir_load(gen, home_address(gen, view), 0);
    return map_current_generation(gen, map_plan(gen, map));
}

static bool is_plain_words(const Type *type)
{
    if (type->kind == TY_TUPLE)
        EACH (field, type->fields)
            if (!is_plain_words(field->type))
                return false;
    return type->kind != TY_STRUCT && type->kind != TY_ARRAY && !type_is_wide(type);
}

static Ref bytes_in_scratch(Gen *gen, size_t size)
{
    return gen_temporary(gen, type_array(gen->arena, &type_uint8, size));
}

static Ref after_generation(Gen *gen, const Key *key)
{
    return ir_at(gen, key->words, key->plan->traits & TABLE_HAS_GENERATIONS ? 8 : 0);
}

// The caller writes the script's key to `whole`.
static Key begin_key(Gen *gen, const Map *map, Span span)
{
    const MapPlan *plan = map_plan(gen, map);
    Key key = {.map = map, .plan = plan, .span = span};
    if (plan->class == MAP_CELL)
        return key;

    size_t size = 8ULL * plan->key_words;
    bool suits_stack = plan->has_digest || !map->key || is_plain_words(map->key);
    key.words = suits_stack ? gen_bytes(gen, size) : bytes_in_scratch(gen, size);
    key.whole = plan->has_digest ? bytes_in_scratch(gen, type_slot_size(map->key))
                                 : after_generation(gen, &key);
    if (map->key && !type_slot_size(map->key)) // the empty tuple
        ir_store(gen, key.whole, 0, word(gen, 0));
    return key;
}

static Key end_key(Gen *gen, Key key)
{
    if (key.plan->has_digest)
        gen_digest(gen, after_generation(gen, &key), key.whole, key.map->key);
    if (key.plan->traits & TABLE_HAS_GENERATIONS)
        ir_store(gen, key.words, 0, map_generation(gen, key.map));
    return key;
}

Key map_key(Gen *gen, const Map *map, const Expr *value, Span span)
{
    Key key = begin_key(gen, map, span);
    if (value)
        gen_into(gen, key.whole, value);
    return end_key(gen, key);
}

Key map_key_from(Gen *gen, const Map *map, Ref value, Span span)
{
    Key key = begin_key(gen, map, span);
    if (map->key)
        gen_copy(gen, key.whole, value, map->key);
    return end_key(gen, key);
}

static Key element_key(Gen *gen, const Expr *element)
{
    const Expr *key = element->operands.count ? operand(element, 0) : NULL;
    return map_key(gen, element->map, key, element->span);
}

void map_copy_readable(Gen *gen, const Map *map, Ref destination, Ref value)
{
    if (map->value->kind == TY_AGGREGATE)
        ir_store(gen, destination, 0, map->aggregation->aggregation->read(gen, map->value, value));
    else
        gen_copy(gen, destination, value, map->value);
}

void map_copy_stored(Gen *gen, const Map *map, Ref destination, Ref value)
{
    gen_copy(gen, destination, value, map->value);
}

void map_take_value(Gen *gen, const Map *map, Ref place, Ref destination, CopyValue *copy)
{
    const MapPlan *plan = map_plan(gen, map);
    const Pool *pool = &plan->header->entries;
    size_t offset = plan->value_offset;
    if (plan->traits & TABLE_HAS_BOXES) {
        place = table_ask(gen, plan, (TableCall){.operation = "open_box", .entry = place});
        pool = &plan->header->boxes;
        offset = sizeof(TableEntry);
    }

    Block missing = ir_block(gen), done = ir_block(gen);
    copy(gen, map, destination, ir_at(gen, table_address(gen, plan, pool, place, missing), offset));
    table_release(gen, plan, place);
    ir_goto(gen, done);

    // A key that `zero` has kept has no box.
    ir_end(gen, missing);
    if (plan->traits & TABLE_HAS_BOXES)
        gen_zero(gen, destination, map->value);
    ir_end(gen, done);
}

static Ref read_cell(Gen *gen, const Key *key, Ref destination, CopyValue *copy)
{
    Ref slot = map_own_slots(gen, key->plan);
    Ref is_there = ir_nonzero(gen, ir_load_shared(gen, slot, 0, 8));
    if (destination) {
        Block after = ir_if(gen, is_there);
        copy(gen, key->map, destination, ir_at(gen, slot, CELL_VALUE));
        ir_end(gen, after);
    }
    return is_there;
}

Ref map_read_element(Gen *gen, const Key *key, Ref destination, CopyValue *copy)
{
    const MapPlan *plan = key->plan;
    if (plan->class == MAP_CELL)
        return read_cell(gen, key, destination, copy);

    bool holds = destination && plan->value_size > 8;
    TableCall find = {.operation = "find", .flags = holds ? REQUEST_HOLDS : 0, .key = key->words};
    Ref place = table_ask(gen, plan, find), is_there = ir_nonzero(gen, place);
    if (!destination)
        return is_there;

    Block after = ir_if(gen, is_there);
    if (holds)
        map_take_value(gen, key->map, place, destination, copy);
    else if (type_slot_size(plan->value))
        ir_store(gen, destination, 0, table_answer(gen));
    ir_end(gen, after);
    return is_there;
}

Ref map_erase(Gen *gen, const Key *key)
{
    if (key->plan->class != MAP_CELL) {
        TableCall erase = {.operation = "erase", .key = key->words};
        return ir_word(gen, ir_nonzero(gen, table_ask(gen, key->plan, erase)));
    }

    Ref slot = map_own_slots(gen, key->plan), was_there = ir_load_shared(gen, slot, 0, 8);
    gen_zero_bytes(gen, slot, key->plan->slot_size);
    return was_there;
}

Value gen_element(Gen *gen, const Expr *element)
{
    bool is_scalar = type_is_scalar(element->type);
    Ref result = is_scalar ? ir_cell(gen, word(gen, 0)) : gen_temporary(gen, element->type);
    Key key = element_key(gen, element);

    Block after = ir_if(gen, ir_not(gen, map_read_element(gen, &key, result, map_copy_readable)));
    gen_zero(gen, result, element->type);
    if (gen->options->reports_faults && element->map->key)
        gen_report_failure(gen, word(gen, -ENOENT), "map_lookup_elem", element->span);
    ir_end(gen, after);

    if (is_scalar)
        return in_register(ir_load(gen, result, 0), element->type);
    return in_slot(result, element->type);
}

Cell map_hold(Gen *gen, const Key *key, Block failed)
{
    const MapPlan *plan = key->plan;
    if (plan->class == MAP_CELL) {
        Ref slot = map_own_slots(gen, plan);
        ir_store(gen, slot, 0, word(gen, SLOT_FULL));
        return (Cell){.address = ir_at(gen, slot, CELL_VALUE),
                      .is_shared = !plan->cpu_stride || key->map->has_rival_writers,
                      .key = key};
    }

    Ref place = table_obtain(gen, key, REQUEST_HOLDS, word(gen, 0));
    Ref entry = table_address(gen, plan, &plan->header->entries, place, failed);
    return (Cell){.address = ir_at(gen, entry, plan->value_offset),
                  .is_shared = true,
                  .key = key,
                  .place = place};
}

void cell_add(Gen *gen, Cell cell, Ref index, Ref amount)
{
    Ref address = ir_index(gen, cell.address, ir_opn(gen, LLVMShl, index, 3));
    if (cell.is_shared)
        ir_atomic(gen, LLVMAtomicRMWBinOpAdd, address, amount);
    else
        ir_store(gen, address, 0, ir_op(gen, LLVMAdd, ir_load(gen, address, 0), amount));
}

void count_contention(Gen *gen, const MapPlan *plan)
{
    Ref losses = map_header(gen, plan, offsetof(MapHeader, losses[LOSS_CONTENDED]));
    ir_atomic(gen, LLVMAtomicRMWBinOpAdd, losses, word(gen, 1));
}

void cell_max(Gen *gen, Cell cell, size_t index, Ref value)
{
    Ref address = ir_at(gen, cell.address, 8 * index);
    Block done = ir_block(gen);
    Loop loop = ir_loop(gen, cell.is_shared ? MOST_RETRIES : 1);
    Ref old = ir_load_shared(gen, address, 0, 8);
    ir_goto_if(gen, ir_is(gen, LLVMIntUGE, old, value), done);
    if (cell.is_shared) {
        ir_goto_if(gen, ir_swap_if(gen, address, old, value), done);
    } else {
        ir_store(gen, address, 0, value);
        ir_goto(gen, done);
    }
    ir_end_loop(gen, &loop);

    if (cell.is_shared)
        count_contention(gen, cell.key->plan);
    ir_end(gen, done);
}

// An aggregation of one word is a sum, which the table can keep by itself.
void map_aggregate(Gen *gen, const Key *key, Ref amount, Block failed)
{
    const MapPlan *plan = key->plan;
    if (plan->class != MAP_CELL && plan->value_size == 8) {
        ir_goto_if(gen, ir_not(gen, table_obtain(gen, key, REQUEST_ADDS, amount)), failed);
        return;
    }

    Cell cell = map_hold(gen, key, failed);
    key->map->aggregation->aggregation->update(gen, plan->value, cell, amount);
    table_release(gen, plan, cell.place);
}

static void store(Gen *gen, const Key *key, Ref value, const Type *type, Block failed)
{
    const MapPlan *plan = key->plan;
    if (plan->class == MAP_CELL) {
        Ref slot = map_own_slots(gen, plan);
        gen_copy(gen, ir_at(gen, slot, CELL_VALUE), value, type);
        ir_store_shared(gen, slot, 0, word(gen, SLOT_FULL));
        return;
    }
    if (!(plan->traits & TABLE_HAS_BOXES)) {
        Ref stored = type_slot_size(type) ? ir_load(gen, value, 0) : word(gen, 0);
        table_obtain(gen, key, REQUEST_STORES, stored);
        return;
    }

    Ref place = table_ask(gen, plan, (TableCall){.operation = "new", .flags = REQUEST_FOR_BOX});
    Ref box = table_address(gen, plan, &plan->header->boxes, place, failed);
    gen_copy(gen, ir_at(gen, box, sizeof(TableEntry)), value, type);
    table_obtain(gen, key, REQUEST_STORES, place);
}

void gen_assign_element(Gen *gen, const Expr *element, const Expr *value)
{
    Block done = ir_block(gen);
    if (value->type->kind == TY_AGGREGATE) {
        Ref amount = value->builtin->emit(gen, value).ref;
        Key key = element_key(gen, element);
        if (key.plan->class != MAP_CELL && key.plan->slots)
            tally_update(gen, &key, amount);
        else
            map_aggregate(gen, &key, amount, done);
    } else {
        bool is_scalar = type_is_scalar(value->type);
        Ref stored = is_scalar ? ir_cell(gen, NULL) : gen_temporary(gen, value->type);
        gen_into(gen, stored, value);
        Key key = element_key(gen, element);
        store(gen, &key, stored, value->type, done);
    }
    ir_end(gen, done);
}

static void update_by_swaps(Gen *gen, const Expr *update, Cell cell, Ref amount, Ref old)
{
    Block done = ir_block(gen);
    Loop loop = ir_loop(gen, MOST_RETRIES);
    Ref seen = ir_load_shared(gen, cell.address, 0, 8);
    ir_store(gen, old, 0, seen);
    Ref changed = gen_arithmetic(gen, update, seen, amount);
    ir_goto_if(gen, ir_swap_if(gen, cell.address, seen, changed), done);
    ir_end_loop(gen, &loop);

    count_contention(gen, cell.key->plan);
    ir_end(gen, done);
}

// Sets `old` to the value that the element had.
static void update_atomically(Gen *gen, const Expr *update, const Key *key, Ref amount, Ref old)
{
    Block done = ir_block(gen);
    bool adds = update->op == OP_ADD || update->op == OP_SUBTRACT;
    Ref addend = update->op == OP_SUBTRACT ? ir_op(gen, LLVMSub, word(gen, 0), amount) : amount;
    if (adds && key->plan->class != MAP_CELL) {
        ir_goto_if(gen, ir_not(gen, table_obtain(gen, key, REQUEST_ADDS, addend)), done);
        ir_store(gen, old, 0, table_answer(gen));
    } else {
        Cell cell = map_hold(gen, key, done);
        if (adds)
            ir_store(gen, old, 0, ir_atomic(gen, LLVMAtomicRMWBinOpAdd, cell.address, addend));
        else
            update_by_swaps(gen, update, cell, amount, old);
        table_release(gen, key->plan, cell.place);
    }
    ir_end(gen, done);
}

Ref gen_update_element(Gen *gen, const Expr *update)
{
    Ref amount = gen_word(gen, operand(update, 1)), old = ir_cell(gen, word(gen, 0));
    Key key = element_key(gen, operand(update, 0));
    update_atomically(gen, update, &key, amount, old);

    bool gives_new = update->type->kind != TY_VOID && !update->number;
    Ref before = ir_load(gen, old, 0);
    return gives_new ? gen_arithmetic(gen, update, before, amount) : before;
}

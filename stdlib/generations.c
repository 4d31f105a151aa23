// `print`, `clear` and `zero` of a whole map.
//
// `clear` only starts a new generation, so it takes effect at once, and waits for nobody. A print
// names a generation for the runtime to read (runtime/map_prints.c), and counts as one of the map's
// readers until then. Where the map would have changed by then, it sends the rows themselves.
#include "stdlib/stdlib.h"

typedef struct {
    Ref top, divisor;
} PrintLimits;

static Ref change_readers(Gen *gen, const MapPlan *plan, int change)
{
    Ref readers = map_header(gen, plan, offsetof(MapHeader, readers));
    return ir_atomic(gen, LLVMAtomicRMWBinOpAdd, readers, word(gen, change));
}

static void begin_reading(Gen *gen, const MapPlan *plan)
{
    if (!(plan->traits & TABLE_HAS_GENERATIONS))
        return;

    Ref generation = map_current_generation(gen, plan);
    Block after = ir_if(gen, ir_not(gen, change_readers(gen, plan, 1)));
    ir_store_shared(gen, map_header(gen, plan, offsetof(MapHeader, first_read)), 0, generation);
    ir_end(gen, after);
}

static void end_reading(Gen *gen, const MapPlan *plan)
{
    if (plan->traits & TABLE_HAS_GENERATIONS)
        change_readers(gen, plan, -1);
}

// Returns the generation that has ended.
static Ref end_generation(Gen *gen, const Map *map)
{
    Ref ended = ir_cell(gen, map_generation(gen, map));
    Block after = ir_if(gen, ir_not(gen, frozen_is_in_view(gen, map)));
    Ref generation = map_header(gen, map_plan(gen, map), offsetof(MapHeader, generation));
    ir_store(gen, ended, 0, ir_atomic(gen, LLVMAtomicRMWBinOpAdd, generation, word(gen, 1)));
    ir_end(gen, after);

    frozen_thaw(gen, map);
    return ir_load(gen, ended, 0);
}

static void carry_key(Gen *gen, const Visited *entry, const void *data)
{
    const Expr *call = data;
    Key key = map_key_from(gen, map_of(call), entry->key, call->span);
    table_release(gen, key.plan, entry->place);
    table_obtain(gen, &key, 0, word(gen, 0));
}

// The caller is a reader. Returns the generation that has ended.
static Ref clear_or_zero(Gen *gen, const Expr *call, Use use)
{
    Ref ended = end_generation(gen, map_of(call));
    if (use == USE_ZERO)
        gen_each_entry(gen, map_of(call), ended, carry_key, call);
    return ended;
}

Value emit_clear(Gen *gen, const Expr *call)
{
    const MapPlan *plan = map_plan(gen, map_of(call));
    Use use = call->builtin->data;
    Ref was_done = ir_cell(gen, word(gen, 0));
    if (call->variable)
        was_done = variable_address(gen, call->variable);

    Block after = ir_if(gen, ir_not(gen, ir_load(gen, was_done, 0)));
    if (use == USE_ZERO)
        begin_reading(gen, plan);
    clear_or_zero(gen, call, use);
    if (use == USE_ZERO)
        end_reading(gen, plan);
    ir_end(gen, after);

    ir_store(gen, was_done, 0, word(gen, 0));
    return NO_VALUE;
}

// `subject` is a generation, or the number that a snapshot's rows carry.
static Record print_record(Gen *gen, const Expr *call, PrintKind kind, Ref subject,
                           PrintLimits limits)
{
    Action *action = gen_action(gen, "print_map", call->span);
    action->map = map_plan(gen, map_of(call));
    action->flags = kind;
    for (int field = 0; field < MAP_FIELDS; field++)
        record_declare(gen, action, &type_uint64, NULL, NULL);

    Record record = record_begin(gen, action);
    record_put_word(gen, &record, MAP_SUBJECT, subject);
    record_put_word(gen, &record, MAP_TOP, limits.top);
    record_put_word(gen, &record, MAP_DIVISOR, limits.divisor);
    return record;
}

// If the ring is full, the runtime finds the generation unprinted, and adds it to a later print.
static void print_and_clear(Gen *gen, const Expr *call, PrintLimits limits)
{
    const MapPlan *plan = map_plan(gen, map_of(call));
    begin_reading(gen, plan);
    Ref ended = clear_or_zero(gen, call, call->absorbs);

    Record record = print_record(gen, call, PRINT_ENDED, ended, limits);
    record.action->loss_counter = gen_counter(
        gen, (Counter){.kind = "merged_prints",
                       .subject = plan->name,
                       .message = "a print was merged into a later one, because output had fallen "
                                  "behind",
                       .span = call->span});
    Block after = ir_if(gen, plan->prints_every_clear
                                 ? record_send_counting(gen, &record, record.action->loss_counter)
                                 : record_send_counting(gen, &record, gen_lost_output(gen)));
    Ref unsent = map_header(gen, plan, offsetof(MapHeader, unsent));
    ir_store(gen, unsent, offsetof(UnsentPrints, top), limits.top);
    ir_store(gen, unsent, offsetof(UnsentPrints, divisor), limits.divisor);
    ir_atomic(gen, LLVMAtomicRMWBinOpAdd, unsent, word(gen, 1));
    ir_end(gen, after);
}

static void print_later(Gen *gen, const Expr *call, PrintLimits limits)
{
    const MapPlan *plan = map_plan(gen, map_of(call));
    begin_reading(gen, plan);

    PrintKind kind = call->precedes_clear ? PRINT_BEFORE_CLEAR : PRINT_LATER;
    Record record = print_record(gen, call, kind, map_generation(gen, map_of(call)), limits);
    Block after = ir_if(gen, record_send_counting(gen, &record, gen_lost_output(gen)));
    end_reading(gen, plan);
    ir_end(gen, after);
}

typedef struct {
    const Expr *call;
    const Home *number;
} Sending;

static Ref stored_value_room(Gen *gen, const MapPlan *plan)
{
    return gen_temporary(gen, type_array(gen->arena, &type_uint8, plan->value_size));
}

// A tuple's elements are sent one by one, so that only the used part of each is.
static Fields key_parts(Arena *arena, const Type *key)
{
    if (key && key->kind == TY_TUPLE)
        return key->fields;

    Fields parts = {0};
    if (key)
        PUSH(arena, parts, {.type = key});
    return parts;
}

static void send_row(Gen *gen, const Sending *snapshot, Ref key, Ref value)
{
    Action *action = gen_action(gen, "map_row", snapshot->call->span);
    const MapPlan *plan = action->map = map_plan(gen, map_of(snapshot->call));
    record_declare(gen, action, &type_uint64, NULL, NULL);
    record_declare(gen, action, plan->value, NULL, NULL);
    Fields parts = key_parts(gen->arena, plan->key);
    EACH (part, parts)
        record_declare(gen, action, part->type, NULL, NULL);

    Record record = record_begin(gen, action);
    record_put_word(gen, &record, ROW_SNAPSHOT,
                    ir_load(gen, home_address(gen, snapshot->number), 0));
    record_put_slot(gen, &record, ROW_VALUE, value);
    EACH (part, parts)
        record_put_slot(gen, &record, ROW_KEY + (part - parts.at), ir_at(gen, key, part->offset));
    record_send(gen, &record);
}

static void send_entry(Gen *gen, const Visited *entry, const void *data)
{
    const Sending *snapshot = data;
    const Map *map = map_of(snapshot->call);
    Ref key = gen_temporary(gen, type_array(gen->arena, &type_uint8, type_slot_size(map->key)));
    Ref value = stored_value_room(gen, map_plan(gen, map));
    gen_copy(gen, key, entry->key, map->key);
    map_take_value(gen, map, entry->place, value, map_copy_stored);
    send_row(gen, snapshot, key, value);
}

static void print_snapshot(Gen *gen, const Expr *call, PrintLimits limits)
{
    const Map *map = map_of(call);
    Sending snapshot = {.call = call, .number = gen_home(gen, 8, false)};
    Ref number = ir_atomic(gen, LLVMAtomicRMWBinOpAdd, gen_state(gen, offsetof(State, snapshots)),
                           word(gen, 1));
    ir_store(gen, home_address(gen, snapshot.number), 0, number);

    if (map->key) {
        gen_each_entry(gen, map, map_generation(gen, map), send_entry, &snapshot);
    } else {
        Key key = map_key(gen, map, NULL, call->span);
        Ref value = stored_value_room(gen, key.plan);
        Block after = ir_if(gen, map_read_element(gen, &key, value, map_copy_stored));
        send_row(gen, &snapshot, NULL, value);
        ir_end(gen, after);
    }

    Record record = print_record(gen, call, PRINT_SNAPSHOT, number, limits);
    record_send(gen, &record);
}

void emit_print_map(Gen *gen, const Expr *call)
{
    PrintLimits limits = {.top = word(gen, 0), .divisor = word(gen, 0)};
    if (call->operands.count > 1)
        limits.top = gen_word(gen, operand(call, 1));
    if (call->operands.count > 2)
        limits.divisor = gen_word(gen, operand(call, 2));

    if (call->absorbs && map_plan(gen, map_of(call))->traits & TABLE_HAS_GENERATIONS) {
        ir_store(gen, variable_address(gen, call->variable), 0, word(gen, 1));
        print_and_clear(gen, call, limits);
    } else if (call->needs_snapshot) {
        print_snapshot(gen, call, limits);
    } else {
        print_later(gen, call, limits);
    }
}

// `print`, `clear` and `zero` of a whole map. `clear` only starts a new generation, which takes
// effect at once; the runtime prints and removes the old one when every program has left it.
#include "stdlib/stdlib.h"

// Past these, a print is put off and its contents go into the next.
enum { MOST_WAITING = 1024, MOST_WAITING_WHEN_LARGE = 2 };

static void carry_key(Gen *gen, Ref key, Ref value UNUSED, const void *data)
{
    const Expr *call = data;
    Key carried = map_key_from(gen, map_of(call), key, call->span);
    map_obtain(gen, &carried);
}

// Returns the generation that has just ended.
static Ref next_generation(Gen *gen, const MapPlan *plan)
{
    if (!plan->has_generations)
        return word(gen, 0);
    if (plan->is_counted)
        ir_store(gen, map_count_cell(gen, plan, ir_opn(gen, LLVMAdd, map_generation(gen, plan), 1)),
                 0, word(gen, 0));
    return ir_atomic(gen, LLVMAtomicRMWBinOpAdd,
                     map_header(gen, plan, offsetof(MapHeader, generation)), word(gen, 1));
}

// After `zero`, the runtime carries the keys over, unless the script itself may look for them
// first.
static void carry_keys(Gen *gen, const Expr *call, Ref ended)
{
    const MapPlan *plan = map_plan(gen, map_of(call));
    if (plan->has_generations && plan->is_observed)
        gen_each_entry(gen, map_of(call), ended, carry_key, call);
}

static Action *map_action(Gen *gen, const Expr *call, const char *handler, unsigned flags)
{
    Action *action = gen_action(gen, handler, call->span);
    action->map = map_plan(gen, map_of(call));
    action->flags = flags;
    for (int field = 0; field < MAP_FIELDS; field++)
        record_declare(gen, action, &type_uint64, NULL, NULL);
    return action;
}

static void put_map_fields(Gen *gen, const Record *record, Ref generation, const Ref limits[2])
{
    ir_store(gen, record->memory, 0,
             ir_opn(gen, LLVMOr, ir_opn(gen, LLVMShl, gen_cpu(gen), 32), record->action->number));
    record_put_word(gen, record, MAP_GENERATION, generation);
    record_put_word(gen, record, MAP_TOP, limits ? limits[0] : word(gen, 0));
    record_put_word(gen, record, MAP_DIVISOR, limits ? limits[1] : word(gen, 0));
}

static Ref owed_print(Gen *gen, const MapPlan *plan, size_t offset)
{
    return map_header(gen, plan, offsetof(MapHeader, owed) + offset);
}

// A clause that runs once ends only so many generations, and the reader cannot keep up with it.
static Ref is_backed_up(Gen *gen, const MapPlan *plan)
{
    if (is_begin_or_end(gen->site->mechanism->trigger))
        return ir_nonzero(gen, word(gen, 0));
    Ref waiting =
        ir_op(gen, LLVMSub, map_generation(gen, plan),
              ir_load_shared(gen, map_header(gen, plan, offsetof(MapHeader, reaped)), 0, 8));
    Ref is_large = ir_nonzero(
        gen, ir_load_shared(gen, map_header(gen, plan, offsetof(MapHeader, spilled)), 0, 8));
    return ir_is(
        gen, LLVMIntSGE, waiting,
        ir_choose(gen, is_large, word(gen, MOST_WAITING_WHEN_LARGE), word(gen, MOST_WAITING)));
}

static void put_print_off(Gen *gen, const MapPlan *plan, const Ref limits[2], Span span)
{
    ir_store(gen, owed_print(gen, plan, offsetof(OwedPrint, top)), 0, limits[0]);
    ir_store(gen, owed_print(gen, plan, offsetof(OwedPrint, divisor)), 0, limits[1]);
    ir_store(gen, owed_print(gen, plan, offsetof(OwedPrint, is_due)), 0, word(gen, 1));
    gen_count(gen, (Counter){"merged_prints", plan->name,
                             "a print was merged into the next one, because output had fallen "
                             "behind; nothing was lost",
                             span});
}

// The record is reserved first: a generation ends only when it is sure to be printed.
static void print_and_clear(Gen *gen, const Expr *call, bool zeroes, const Ref limits[2])
{
    Record record = record_begin(
        gen, map_action(gen, call, "print_map", zeroes ? PRINT_THEN_ZERO : PRINT_THEN_CLEAR));
    const MapPlan *plan = record.action->map;
    Block put_off = ir_block(gen), done = ir_block(gen);
    ir_goto_if(gen, is_backed_up(gen, plan), put_off);
    record.memory = ir_pointer(gen, HELPER(gen, ringbuf_reserve, storage_map(gen, STORAGE_RING),
                                           record.size, word(gen, 0)));
    ir_goto_if(gen, ir_not(gen, record.memory), put_off);
    ir_store(gen, owed_print(gen, plan, offsetof(OwedPrint, is_due)), 0, word(gen, 0));
    Ref ended = next_generation(gen, plan);
    put_map_fields(gen, &record, ended, limits);
    HELPER(gen, ringbuf_submit, record.memory, gen_wakeup_flags(gen));
    if (zeroes)
        carry_keys(gen, call, ended);
    ir_goto(gen, done);
    ir_end(gen, put_off);
    put_print_off(gen, plan, limits, call->span);
    ir_end(gen, done);
}

// What a print was put off from showing must not be cleared unseen.
static void print_if_owed(Gen *gen, const Expr *call, bool zeroes, Block done)
{
    const MapPlan *plan = map_plan(gen, map_of(call));
    if (!plan->has_generations || !(map_of(call)->uses & USE_PRINT))
        return;
    Ref owed = owed_print(gen, plan, 0);
    Block after = ir_if(gen, ir_nonzero(gen, ir_load(gen, owed, offsetof(OwedPrint, is_due))));
    print_and_clear(gen, call, zeroes,
                    (Ref[]){ir_load(gen, owed, offsetof(OwedPrint, top)),
                            ir_load(gen, owed, offsetof(OwedPrint, divisor))});
    ir_goto(gen, done);
    ir_end(gen, after);
}

Value emit_clear(Gen *gen, const Expr *call)
{
    bool zeroes = call->builtin->data == USE_ZERO;
    Ref was_done =
        call->variable ? variable_address(gen, call->variable) : ir_cell(gen, word(gen, 0));
    Block after = ir_if(gen, ir_not(gen, ir_load(gen, was_done, 0)));
    print_if_owed(gen, call, zeroes, after);
    Record record = record_begin(
        gen, map_action(gen, call, "end_generation", zeroes ? PRINT_THEN_ZERO : PRINT_THEN_CLEAR));
    Ref ended = next_generation(gen, record.action->map);
    if (zeroes)
        carry_keys(gen, call, ended);
    put_map_fields(gen, &record, ended, NULL);
    record_send(gen, &record);
    ir_end(gen, after);
    ir_store(gen, was_done, 0, word(gen, 0));
    return NO_VALUE;
}

static void send_row(Gen *gen, Ref key, Ref value, const void *data)
{
    const Expr *call = data;
    Action *action = gen_action(gen, "map_row", call->span);
    const MapPlan *plan = action->map = map_plan(gen, map_of(call));
    size_t key_size = plan->key ? type_slot_size(plan->key) : 0;
    record_declare(gen, action, type_array(gen->arena, &type_uint8, plan->value_size + key_size),
                   NULL, NULL);
    Record record = record_begin(gen, action);
    ir_store_sized(gen, record.memory, offsetof(RecordHeader, cpu), gen_cpu(gen), 4);
    gen_copy_bytes(gen, ir_at(gen, record.memory, sizeof(RecordHeader)), value, plan->value_size);
    gen_copy_bytes(gen, ir_at(gen, record.memory, sizeof(RecordHeader) + plan->value_size), key,
                   key_size);
    record_send(gen, &record);
}

static void send_rows(Gen *gen, const Expr *call)
{
    const Map *map = map_of(call);
    if (map->key) {
        gen_each_entry(gen, map, map_generation(gen, map_plan(gen, map)), send_row, call);
        return;
    }
    Key key = map_key(gen, map, NULL, call->span);
    Ref value = map_find(gen, &key);
    Block after = ir_if(gen, ir_nonzero(gen, value));
    send_row(gen, value, value, call);
    ir_end(gen, after);
}

void emit_print_map(Gen *gen, const Expr *call)
{
    const MapPlan *plan = map_plan(gen, map_of(call));
    Ref limits[2];
    for (size_t i = 0; i < 2; i++)
        limits[i] =
            i + 1 < call->operands.count ? gen_word(gen, operand(call, i + 1)) : word(gen, 0);
    if (call->absorbs && plan->has_generations) {
        ir_store(gen, variable_address(gen, call->variable), 0, word(gen, 1));
        print_and_clear(gen, call, call->absorbs == USE_ZERO, limits);
        return;
    }
    if (call->needs_snapshot)
        send_rows(gen, call);
    Record record = record_begin(gen, map_action(gen, call, "print_map",
                                                 call->needs_snapshot
                                                     ? PRINT_SNAPSHOT
                                                     : call->precedes_clear * PRINT_BEFORE_CLEAR));
    put_map_fields(gen, &record, map_generation(gen, plan), limits);
    record_send(gen, &record);
}

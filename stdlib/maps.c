// Functions of whole maps. `clear` only starts a new generation, which takes effect at once; the
// runtime prints and removes the old one when every program has left it.
#include "stdlib/stdlib.h"

// Past these, a print is put off and its contents go into the next.
enum { MOST_WAITING = 1024, MOST_WAITING_WHEN_LARGE = 2 };

static Map *map_of(const Expr *call)
{
    return operand(call, 0)->map;
}

static const Expr *key_of(const Expr *call)
{
    return call->operands.count > 1 ? operand(call, 1) : NULL;
}

static Expr *note_use(Checker *checker, Expr *call, Use use)
{
    Map *map = map_of(call);
    if (!map->value)
        return checker->diagnostics->errors ? poison(checker, call->span)
                                            : not_yet(checker, operand(call, 0)->span,
                                                      "nothing is ever stored in %s", map->name);
    use_map(checker, map, use, call);
    return call;
}

static Expr *check_keyed(Checker *checker, Expr *call)
{
    Expr *key = check_key(checker, map_of(call), (Expr *)key_of(call), call->span);
    if (key && is_poison(key))
        return key;
    if (key)
        call->operands.at[1] = key;
    return note_use(checker, call, USE_READ | call->builtin->data);
}

static Expr *check_delete(Checker *checker, Expr *call)
{
    Expr *target = operand(call, 0);
    if (!target->map || (target->kind == E_ELEMENT && key_of(call)))
        return fail(checker, call->span, "delete() takes a map and a key, as in delete(@m, key)");
    if (target->kind == E_ELEMENT && target->operands.count)
        PUSH(checker->arena, call->operands, operand(target, 0));
    return check_keyed(checker, call);
}

static Value emit_delete(Gen *gen, const Expr *call)
{
    Key key = map_key(gen, map_of(call), key_of(call), call->span);
    return in_register(map_erase(gen, &key), &type_bool);
}

static Expr *check_find(Checker *checker, Expr *call)
{
    call = check_keyed(checker, call);
    const Type *type = is_poison(call) ? NULL : readable_type(checker, map_of(call), call->span);
    if (!type || !widen_variable(checker, operand(call, 2)->variable, type, call->span))
        return poison(checker, call->span);
    call->data = type;
    return call;
}

static Value emit_find(Gen *gen, const Expr *call)
{
    Key key = map_key(gen, map_of(call), key_of(call), call->span);
    Ref found = map_find(gen, &key), is_there = ir_word(gen, ir_nonzero(gen, found));
    if (call->operands.count > 2) {
        const Variable *result = operand(call, 2)->variable;
        Ref value = gen_temporary(gen, call->data);
        Block after = ir_if(gen, ir_nonzero(gen, found));
        map_read_into(gen, value, key.map, found);
        gen_convert_into(gen, variable_address(gen, result), in_slot(value, call->data),
                         result->type, call->span);
        ir_end(gen, after);
    }
    return in_register(is_there, &type_bool);
}

static Expr *check_len(Checker *checker, Expr *call)
{
    const Expr *subject = operand(call, 0);
    if (subject->type->kind == TY_STACK && !subject->type->is_unwound)
        return call;
    if (subject->kind != E_MAP || (subject->map->shape_is_known && !subject->map->is_keyed))
        return fail(checker, subject->span, "len() takes a map with keys, kstack or ustack");
    return note_use(checker, call, USE_COUNT | USE_READ);
}

static void count_entry(Gen *gen, Ref key UNUSED, Ref value UNUSED, const void *home)
{
    Ref count = home_address(gen, home);
    ir_store(gen, count, 0, ir_opn(gen, LLVMAdd, ir_load(gen, count, 0), 1));
}

static Value emit_len(Gen *gen, const Expr *call)
{
    if (!map_of(call))
        return in_register(
            ir_opn(gen, LLVMLShr, ir_load_sized(gen, gen_slot(gen, operand(call, 0)), 0, 4), 3),
            &type_int64);
    const MapPlan *plan = map_plan(gen, map_of(call));
    if (plan->is_counted)
        return in_register(
            ir_load_shared(gen, map_count_cell(gen, plan, map_generation(gen, plan)), 0, 8),
            &type_int64);
    Home *count = gen_home(gen, 8, false); // an LRU map loses keys unseen
    ir_store(gen, home_address(gen, count), 0, word(gen, 0));
    gen_each_entry(gen, map_of(call), map_generation(gen, plan), count_entry, count);
    return in_register(ir_load(gen, home_address(gen, count), 0), &type_int64);
}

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

static Expr *check_clear(Checker *checker, Expr *call)
{
    return note_use(checker, call, call->builtin->data);
}

static Value emit_clear(Gen *gen, const Expr *call)
{
    bool zeroes = call->builtin->data == USE_ZERO;
    Ref was_done =
        call->variable ? variable_address(gen, call->variable) : ir_cell(gen, word(gen, 0));
    Block after = ir_if(gen, ir_not(gen, ir_load(gen, was_done, 0)));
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

Expr *check_print_map(Checker *checker, Expr *call)
{
    return note_use(checker, call, USE_PRINT);
}

// The record is reserved first: a generation ends only when it is sure to be printed.
static void print_and_clear(Gen *gen, const Expr *call, const Ref limits[2])
{
    Record record = record_begin(
        gen, map_action(gen, call, "print_map",
                        call->absorbs == USE_ZERO ? PRINT_THEN_ZERO : PRINT_THEN_CLEAR));
    const MapPlan *plan = record.action->map;
    Block put_off = ir_block(gen), done = ir_block(gen);
    ir_store(gen, variable_address(gen, call->variable), 0, word(gen, 1));
    Ref waiting =
        ir_op(gen, LLVMSub, map_generation(gen, plan),
              ir_load_shared(gen, map_header(gen, plan, offsetof(MapHeader, reaped)), 0, 8));
    Ref is_large = ir_nonzero(
        gen, ir_load_shared(gen, map_header(gen, plan, offsetof(MapHeader, spilled)), 0, 8));
    ir_goto_if(gen,
               ir_is(gen, LLVMIntSGE, waiting,
                     ir_choose(gen, is_large, word(gen, MOST_WAITING_WHEN_LARGE),
                               word(gen, MOST_WAITING))),
               put_off);
    record.memory = ir_pointer(gen, HELPER(gen, ringbuf_reserve, storage_map(gen, STORAGE_RING),
                                           record.size, word(gen, 0)));
    ir_goto_if(gen, ir_not(gen, record.memory), put_off);
    Ref ended = next_generation(gen, plan);
    put_map_fields(gen, &record, ended, limits);
    HELPER(gen, ringbuf_submit, record.memory, gen_wakeup_flags(gen));
    if (call->absorbs == USE_ZERO)
        carry_keys(gen, call, ended);
    ir_goto(gen, done);
    ir_end(gen, put_off);
    gen_count(gen, (Counter){"merged_prints", plan->name,
                             "a print was merged into the next one, because output had fallen "
                             "behind; nothing was lost",
                             call->span});
    ir_end(gen, done);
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
        print_and_clear(gen, call, limits);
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

static const Builtin rows[] = {
    {"delete", "delete(@map[, key])",
     "Removes a key, and says whether it was there. `delete(@map[key])` works too.", "M?v",
     &type_bool, .check = check_delete, .emit = emit_delete, .data = USE_DELETE},
    {"has_key", "has_key(@map, key)", "Whether the key is there.", "mv", &type_bool,
     .check = check_keyed, .emit = emit_find},
    {"find", "find(@map, key, $value)",
     "Whether the key is there; if so, sets the variable to its value.", "mv$", &type_bool,
     .check = check_find, .emit = emit_find},
    {"len", "len(@map) or len(stack)", "The number of keys, or of frames.", "M", &type_int64,
     .check = check_len, .emit = emit_len},
    {"clear", "clear(@map)", "Removes all keys.", "m", .check = check_clear, .emit = emit_clear,
     .data = USE_CLEAR},
    {"zero", "zero(@map)", "Sets the value of every key to zero.", "m", .check = check_clear,
     .emit = emit_clear, .data = USE_ZERO},
};

FAMILY(map, "Maps", rows);

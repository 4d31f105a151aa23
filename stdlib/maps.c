// The functions of maps.
#include "stdlib/stdlib.h"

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

static Expr *check_clear(Checker *checker, Expr *call)
{
    return note_use(checker, call, call->builtin->data);
}

Expr *check_print_map(Checker *checker, Expr *call)
{
    return note_use(checker, call, USE_PRINT);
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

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
    Ref value = call->operands.count > 2 ? gen_temporary(gen, call->data) : NULL;
    Key key = map_key(gen, map_of(call), key_of(call), call->span);
    Ref is_there = map_read_element(gen, &key, value, map_copy_readable);
    if (value) {
        const Variable *result = operand(call, 2)->variable;
        Block after = ir_if(gen, is_there);
        gen_convert_into(gen, variable_address(gen, result), in_slot(value, call->data),
                         result->type, call->span);
        ir_end(gen, after);
    }
    return in_register(ir_word(gen, is_there), &type_bool);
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

static Ref count_keys(Gen *gen, const Map *map)
{
    const MapPlan *plan = map_plan(gen, map);
    Ref generation = ir_wrap(gen, map_generation(gen, map), 32, false);
    Ref index = ir_opn(gen, LLVMAnd, generation, COUNTED_GENERATIONS - 1);
    Ref counts = map_header(gen, plan, offsetof(MapHeader, counts));
    Ref count = ir_load_shared(gen, ir_index(gen, counts, ir_opn(gen, LLVMShl, index, 3)), 0, 8);

    Ref is_current = ir_is(gen, LLVMIntEQ, ir_opn(gen, LLVMLShr, count, 32), generation);
    return ir_choose(gen, is_current, ir_wrap(gen, count, 32, false), word(gen, 0));
}

static Value emit_len(Gen *gen, const Expr *call)
{
    if (map_of(call))
        return in_register(count_keys(gen, map_of(call)), &type_int64);

    Ref bytes = ir_load_sized(gen, gen_slot(gen, operand(call, 0)), 0, 4);
    return in_register(ir_opn(gen, LLVMLShr, bytes, 3), &type_int64);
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

// The action of a clause that has none: a line for each hit, with its fetches.
#include "stdlib/stdlib.h"

static Expr *as_symbol(Checker *checker, Expr *address)
{
    const Builtin *symbolizer =
        find_builtin(checker->workspace, checker->site->binary ? "usym" : "ksym", &(uint64_t){0});
    Expr *call = expr_of(checker, E_CALL, NULL, address->span, address, NULL);
    call->builtin = symbolizer;
    return symbolizer->check(checker, call);
}

static Expr *as_shown(Checker *checker, const Fetch *fetch, Span span)
{
    Expr *value = expr_variable(checker, fetch->variable, span);
    const Type *type = value->type;
    if (fetch->show == SHOW_ABSENT)
        return fetch->value;
    if (fetch->show == SHOW_SYMBOL ||
        (type->kind == TY_POINTER && type->target->kind == TY_FUNCTION))
        return as_symbol(checker, value);
    if (fetch->show == SHOW_HEX)
        return convert(checker, value, type_pointer(checker->arena, &type_void, SPACE_ANY));
    if ((type->kind == TY_POINTER || type->kind == TY_ARRAY) && type->target->is_char)
        return read_string(checker, value,
                           (type->count ? type->count : checker->config->max_strlen) + 1);
    return value;
}

static Expr *check(Checker *checker, Expr *call)
{
    EACH (fetch, checker->instance->fetches)
        PUSH(checker->arena, call->operands, as_shown(checker, fetch, call->span));
    return call;
}

static Value emit(Gen *gen, const Expr *call)
{
    const Type *comm = type_string(gen->arena, 16);
    Action *action = gen_action(gen, "event", call->span);
    for (int field = 0; field < EVENT_FETCHES; field++)
        record_declare(gen, action, field == EVENT_COMM ? comm : &type_uint64, NULL, NULL);
    for (size_t i = 0; i < call->operands.count; i++) {
        const Fetch *fetch = &gen->instance->fetches.at[i];
        const char *absence = fetch->show == SHOW_ABSENT ? fetch->value->text : NULL;
        record_declare(gen, action, operand(call, i)->type, absence, fetch->name);
    }
    Record record = record_begin(gen, action);
    Ref faults = word(gen, 0);
    for (size_t i = 0; i < call->operands.count; i++) {
        gen->fault = gen->instance->fetches.at[i].faulted;
        record_put(gen, &record, EVENT_FETCHES + i, operand(call, i));
        faults = ir_op(gen, LLVMOr, faults,
                       ir_opn(gen, LLVMShl, ir_load(gen, variable_address(gen, gen->fault), 0), i));
    }
    gen->fault = NULL;
    Ref start = ir_load(gen, gen_state(gen, offsetof(State, start_time)), 0);
    record_put_word(gen, &record, EVENT_FAULTS, faults);
    record_put_word(gen, &record, EVENT_TIME,
                    ir_op(gen, LLVMSub, HELPER0(gen, ktime_get_boot_ns), start));
    record_put_word(gen, &record, EVENT_PID, gen_task_id(gen, NULL, true));
    record_put_word(gen, &record, EVENT_TID, gen_task_id(gen, NULL, false));
    record_put_word(gen, &record, EVENT_NAME, gen_site_name(gen, true));
    HELPER(gen, get_current_comm, ir_at(gen, record.memory, action->fields.at[EVENT_COMM].offset),
           word(gen, comm->size));
    record_send(gen, &record);
    return NO_VALUE;
}

static const Builtin rows[] = {
    {"(event)", "", "", "", .flags = BUILTIN_HIDDEN, .check = check, .emit = emit}};

FAMILY(event, NULL, rows);

// Calls into BPF code that was written in C: imported functions, and the programs of an object.
#include "stdlib/stdlib.h"

enum { MOST_ARGUMENTS = 5, MOST_OBJECT_FETCHES = 3 };

static Expr *check_imported(Checker *checker, Expr *call)
{
    const Type *prototype = checker->workspace->definitions.foreign.at[call->number].prototype;
    if (prototype->fields.count != call->operands.count || call->operands.count > MOST_ARGUMENTS)
        return fail(checker, call->span, "%s() takes %zu arguments, and BPF allows at most %d",
                    call->text, prototype->fields.count, MOST_ARGUMENTS);
    for (size_t i = 0; i < call->operands.count; i++) {
        const Type *wanted = prototype->fields.at[i].type, *given = operand(call, i)->type;
        if (!type_is_scalar(wanted) || (type_is_integral(wanted) && !type_is_integral(given)) ||
            given->kind == TY_NAME)
            return fail(checker, operand(call, i)->span, "%s() takes %s here, not %s", call->text,
                        describe(checker, wanted), describe(checker, given));
    }
    if (!type_is_scalar(prototype->target) && prototype->target->kind != TY_VOID)
        return fail(checker, call->span, "%s() returns %s, which BPF cannot", call->text,
                    describe(checker, prototype->target));
    return with_type(call, prototype->target);
}

// The verifier lets C code use the script's own memory only through a pointer that it can follow.
static Ref gen_argument(Gen *gen, const Expr *value)
{
    const Expr *inner = value;
    while (inner->kind == E_CONVERT && inner->type->kind == TY_POINTER)
        inner = operand(inner, 0);
    if (inner->kind == E_ADDRESS)
        return gen_expr(gen, operand(inner, 0)).ref;
    return type_is_scalar(value->type) ? gen_word(gen, value) : gen_slot(gen, value);
}

static Value emit_imported(Gen *gen, const Expr *call)
{
    Ref arguments[MOST_ARGUMENTS];
    for (size_t i = 0; i < call->operands.count; i++)
        arguments[i] = gen_argument(gen, operand(call, i));
    Ref result = ir_call(gen, ir_function(gen, call->text, call->operands.count),
                         call->operands.count, arguments);
    if (call->type->kind == TY_VOID)
        return NO_VALUE;
    return in_register(ir_wrap(gen, ir_as_number(gen, result), 8 * (size_t)call->type->size,
                               call->type->is_signed),
                       call->type);
}

static Expr *check_program(Checker *checker, Expr *call)
{
    const Instance *instance = checker->instance;
    call->number =
        child(instance->clause, CLAUSE_FETCHES)->children.count ? instance->fetches.count : 0;
    if (call->number > MOST_OBJECT_FETCHES)
        return fail(checker, instance->fetches.at[MOST_OBJECT_FETCHES].value->span,
                    "a program can be passed at most three fetches, after ctx and err");
    for (size_t i = 0; i < call->number; i++)
        if (!type_is_scalar(instance->fetches.at[i].value->type))
            return fail(checker, instance->fetches.at[i].value->span,
                        "a program can be passed only integers and pointers");
    return call;
}

// As perf called it: f(ctx, err, a, b, c), with zeros for all three after any fault.
static Value emit_program(Gen *gen, const Expr *call)
{
    Ref arguments[MOST_ARGUMENTS] = {gen->frame->context, word(gen, 0), word(gen, 0), word(gen, 0),
                                     word(gen, 0)};
    for (size_t i = 0; i < call->number; i++)
        arguments[1] =
            ir_op(gen, LLVMOr, arguments[1],
                  ir_load(gen, variable_address(gen, gen->instance->fetches.at[i].faulted), 0));
    for (size_t i = 0; i < call->number; i++)
        arguments[2 + i] =
            ir_op(gen, LLVMAnd,
                  ir_load(gen, variable_address(gen, gen->instance->fetches.at[i].variable), 0),
                  ir_opn(gen, LLVMSub, arguments[1], 1));
    Ref result = ir_call(gen, ir_function(gen, operand(call, 0)->text, MOST_ARGUMENTS),
                         MOST_ARGUMENTS, arguments);
    return in_register(ir_wrap(gen, result, 32, true), call->type);
}

static const Builtin rows[] = {
    {"(imported)", "", "", "?v*", .flags = BUILTIN_HIDDEN, .check = check_imported,
     .emit = emit_imported},
    {"__object_program", "", "", "S", &type_int32, BUILTIN_HIDDEN, NEED_CONTEXT, check_program,
     emit_program},
};

FAMILY(foreign, NULL, rows);

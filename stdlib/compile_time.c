// Builtins that are worked out while the script is compiled.
#include <strings.h>

#include "stdlib/stdlib.h"
#include "system/btf.h"
#include "system/features.h"

static void declare_option(Checker *checker, const Expr *call)
{
    Workspace *workspace = checker->workspace;
    const char *name = operand(call, 0)->text;
    EACH (known, workspace->options_declared)
        if (same(*known, name))
            return;
    bool described = call->operands.count > 2;
    PUSH(checker->arena, workspace->options_declared, name);
    PUSH(checker->arena, workspace->option_help,
         arena_printf(checker->arena, "  --%s%s%s", name, described ? ": " : "",
                      described ? operand(call, 2)->text : ""));
}

static Expr *option_value(Checker *checker, const NamedOption *option, const Expr *fallback,
                          Span span)
{
    const char *text = option->value;
    uint64_t number;
    bool negative;
    if (fallback->type->kind == TY_BOOL) {
        bool yes = !text || !strcasecmp(text, "true") || same(text, "1");
        if (yes || !strcasecmp(text, "false") || same(text, "0"))
            return expr_constant(checker, &type_bool, yes, span);
        return fail(checker, span, "--%s is true or false, not '%s'", option->name, text);
    }
    if (!text)
        return fail(checker, span, "--%s needs a value, as in --%s=...", option->name,
                    option->name);
    if (fallback->kind == E_STRING)
        return expr_string(checker, text, span);
    if (!parse_signed_number(text, &number, &negative))
        return fail(checker, span, "--%s takes an integer, not '%s'", option->name, text);
    return expr_literal(checker, number, negative && number, span);
}

static Expr *check_getopt(Checker *checker, Expr *call)
{
    Expr *fallback = call->operands.count > 1
                         ? operand(call, 1)
                         : expr_constant(checker, &type_bool, false, call->span);
    if (fallback->kind != E_CONSTANT && fallback->kind != E_STRING)
        return fail(checker, fallback->span, "the default of an option must be a constant");
    declare_option(checker, call);
    Expr *value = fallback;
    EACH (option, checker->workspace->invocation->named)
        if (same(option->name, operand(call, 0)->text))
            value = option_value(checker, option, fallback, call->span);
    return value;
}

static Expr *check_fail(Checker *checker, Expr *call)
{
    Format format = {0};
    const char *problem = format_parse(checker->arena, operand(call, 0)->text, &format);
    if (problem || format_argument_count(&format) + 1 != call->operands.count)
        return fail(checker, call->span, "%s",
                    problem ? problem : "the format and its arguments differ in number");
    Text message = {0};
    for (size_t i = 0; i < format.count; i++) {
        const Expr *value = format.at[i].conversion ? operand(call, i + 1) : NULL;
        text_add(&message, format.at[i].literal);
        if (value && value->kind == E_CONSTANT)
            text_integer(&message, value->number, value->type->is_signed);
        else if (value)
            text_add(&message, value->kind == E_STRING ? value->text : "(not constant)");
    }
    const char *text = text_finish(&message, checker->arena);
    return checker->dead ? expr_new(checker, E_BLOCK, &type_void, call->span)
                         : fail(checker, call->span, "%s", text);
}

enum { IS_ARRAY, IS_INTEGER, IS_LITERAL, IS_POINTER, IS_STRING, IS_UNSIGNED };

static Expr *check_is(Checker *checker, Expr *call)
{
    const Expr *value = operand(call, 0);
    const Type *type = value->type;
    const bool answers[] = {
        [IS_ARRAY] = type->kind == TY_ARRAY,
        [IS_INTEGER] = type->kind == TY_INT,
        [IS_LITERAL] = value->kind == E_CONSTANT || value->kind == E_STRING,
        [IS_POINTER] = type->kind == TY_POINTER,
        [IS_STRING] = type_is_text(type),
        [IS_UNSIGNED] = type->kind == TY_INT && !type->is_signed,
    };
    return expr_constant(checker, &type_bool, answers[call->builtin->data], call->span);
}

static Expr *check_kfunc(Checker *checker, Expr *call)
{
    const char *name = operand(call, 0)->text;
    bool answer = call->builtin->data ? kfunc_is_allowed(checker->system, name,
                                                         checker->site->mechanism->program_type)
                                      : kernel_function_id(checker->system, name) != 0;
    return expr_constant(checker, &type_bool, answer, call->span);
}

static Expr *check_default_str_length(Checker *checker, Expr *call)
{
    return expr_literal(checker, checker->config->max_strlen, false, call->span);
}

static const Builtin rows[] = {
    {"getopt", "getopt(name[, default[, help]])",
     "The value of `--name=value`, given after `--`. The default sets its type.", "S?vS",
     .check = check_getopt},
    {"fail", "fail(format, ...)", "Refuses to compile, with a message made of constants.", "S?v*",
     .check = check_fail},
    {"is_array", "is_array(value)", "Whether the value is an array.", "v", .check = check_is,
     .data = IS_ARRAY},
    {"is_integer", "is_integer(value)", "Whether the value is an integer.", "v", .check = check_is,
     .data = IS_INTEGER},
    {"is_unsigned_integer", "is_unsigned_integer(value)",
     "Whether the value is an unsigned integer.", "v", .check = check_is, .data = IS_UNSIGNED},
    {"is_literal", "is_literal(value)", "Whether the value is a constant.", "v", .check = check_is,
     .data = IS_LITERAL},
    {"is_ptr", "is_ptr(value)", "Whether the value is a pointer.", "v", .check = check_is,
     .data = IS_POINTER},
    {"is_str", "is_str(value)", "Whether the value is a string.", "v", .check = check_is,
     .data = IS_STRING},
    {"kfunc_exist", "kfunc_exist(name)", "Whether the kernel's BTF has this function.", "S",
     .check = check_kfunc},
    {"kfunc_allowed", "kfunc_allowed(name)", "Whether this kind of probe may call the kfunc.", "S",
     .check = check_kfunc, .data = 1},
    {"default_str_length", "default_str_length()", "The setting `max_strlen`.", "",
     .check = check_default_str_length},
};

FAMILY(compile_time, "At compile time", rows);

// Argument expressions: the values that a clause's prologue reads before its predicate runs.
#include <stdlib.h>

#include "sema/checker.h"

static const char *last_identifier(const Node *node)
{
    if (!node || node->kind >= N_TYPE_NAME)
        return NULL;
    if (node->text && (node->kind == N_NAME || node->kind == N_MEMBER))
        return node->text;
    if (node->kind == N_REGISTER || node->kind == N_VARIABLE)
        return node->text + 1;
    for (size_t i = node->children.count; i--;) {
        const char *name = last_identifier(child(node, i));
        if (name)
            return name;
    }
    return node->kind == N_CALL ? node->text : NULL;
}

static Expr *format_as_string(Checker *checker, Expr *value, Space space)
{
    if (type_is_text(value->type))
        return value;
    if (value->type->kind == TY_ARRAY)
        return read_string(checker, value, value->type->size + 1);
    return read_string(checker,
                       convert(checker, value, type_pointer(checker->arena, &type_int8, space)),
                       checker->config->max_strlen + 1);
}

static Expr *apply_format(Checker *checker, Fetch *fetch, Expr *value, const Node *format)
{
    const char *name = format->text;
    bool is_string = is_word_in(name, "string ustring");
    if (!is_string && !is_word_in(name, "u8 u16 u32 u64 s8 s16 s32 s64 x8 x16 x32 x64 symbol"))
        return fail(checker, format->span,
                    "'%s' is not a format; they are u8 to u64, s8 to s64, x8 to x64, string, "
                    "ustring and symbol",
                    name);
    bool is_number = type_is_integral(value->type) || value->type->kind == TY_POINTER;
    if (!is_number && !(is_string && (type_is_text(value->type) || value->type->kind == TY_ARRAY)))
        return fail(checker, format->span, "%s cannot be read as %s",
                    describe(checker, value->type), name);
    if (is_string)
        return format_as_string(checker, value, *name == 'u' ? SPACE_USER : value->type->space);
    if (same(name, "symbol")) {
        fetch->show = SHOW_SYMBOL;
        return convert(checker, value, &type_uint64);
    }
    fetch->show = *name == 'x' ? SHOW_HEX : SHOW_PLAIN;
    return convert(checker, value, type_integer(strtoul(name + 1, NULL, 10) / 8, *name == 's'));
}

static bool add_fetch(Checker *checker, Fetch fetch, Span span)
{
    if (is_poison(fetch.value))
        return false;
    if (!fetch.name)
        return diag_error(checker->diagnostics, span, "this fetch needs a name, as in name=%s",
                          span_text(checker->arena, span));
    if (find_fetch(checker, fetch.name))
        return diag_error(
            checker->diagnostics, span,
            "two fetches are called '%s'; give one another name with name=", fetch.name);
    fetch.variable = hidden_variable(checker, fetch.value->type);
    fetch.variable->only_value = fetch.value;
    fetch.faulted = hidden_variable(checker, &type_bool);
    PUSH(checker->arena, checker->instance->fetches, fetch);
    return true;
}

static bool add_listed(Checker *checker, const Parameter *parameter, const char *name, Span span)
{
    Fetch fetch = {.name = name, .value = expr_listed_parameter(checker, parameter, span)};
    if (fetch.value->kind == E_STRING)
        fetch.show = SHOW_ABSENT;
    return add_fetch(checker, fetch, span);
}

// One that has no name, or that of an earlier one as in a C++ pack, goes by its position.
static const char *listed_name(Checker *checker, const Parameters *parameters, size_t index)
{
    const char *name = parameters->at[index].name;
    if (*name && parameter_find(parameters, name) == &parameters->at[index])
        return name;
    return arena_printf(checker->arena, "%s%zu", *name ? name : "_", index);
}

// With `required` false, a site whose parameters are unknown simply has none.
static bool add_parameters(Checker *checker, Span span, bool required)
{
    ask_site(checker, ASK_ALL, NULL, 0);
    const Signature *signature = site_signature(checker->system, checker->arena, checker->site);
    if (signature->problem && required)
        return !is_poison(no_such_argument(checker, "$params", span));

    for (size_t i = 0; i < signature->parameters.count; i++) {
        const char *name = listed_name(checker, &signature->parameters, i);
        if (same(name, "__syscall_nr") || find_fetch(checker, name))
            continue;
        if (!add_listed(checker, &signature->parameters.at[i], name, span))
            return false;
    }
    return true;
}

static bool check_fetch(Checker *checker, const Node *node)
{
    const Node *source = child(node, 0), *format = child(node, 1);
    if (source->kind == N_VARIABLE && same(source->text, "$params") && !node->text && !format)
        return add_parameters(checker, node->span, true);
    Fetch fetch = {.name = node->text ? node->text : last_identifier(source)};
    fetch.value = check_value(checker, source);
    if (format && !is_poison(fetch.value)) {
        const Builtin *origin = fetch.value->builtin;
        fetch.value = apply_format(checker, &fetch, fetch.value, format);
        fetch.value->builtin = fetch.value->builtin ? fetch.value->builtin : origin;
    }
    return add_fetch(checker, fetch, node->span);
}

static bool add_default_fetches(Checker *checker, Span span)
{
    if (!add_parameters(checker, span, false))
        return false;
    const Parameter *result = ask_site(checker, ASK_RESULT, NULL, 0);
    return !result || add_listed(checker, result, result->name, span);
}

bool check_fetches(Checker *checker, const Node *clause)
{
    const Node *fetches = child(clause, CLAUSE_FETCHES);
    bool resolved = true;
    checker->in_fetch = true;
    EACH (fetch, fetches->children)
        resolved = resolved && check_fetch(checker, *fetch);
    if (!fetches->children.count && !child(clause, CLAUSE_ACTION))
        resolved = add_default_fetches(checker, child(clause, CLAUSE_PROBES)->span);
    checker->in_fetch = false;
    return resolved;
}

Expr *check_fault(Checker *checker, Span span)
{
    if (!child(checker->instance->clause, CLAUSE_FETCHES)->children.count)
        return fail(checker, span, "'fault' exists only in a clause that has fetches");
    Expr *any = expr_constant(checker, &type_bool, false, span);
    EACH (fetch, checker->instance->fetches)
        any = make_binary(checker, OP_BIT_OR, any, expr_variable(checker, fetch->faulted, span),
                          span);
    return any;
}

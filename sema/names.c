// What a bare name means.
#include <stdlib.h>

#include "sema/checker.h"
#include "system/btf.h"

static const Builtin *value_builtin(const Checker *checker, const char *name, uint64_t *number)
{
    const Builtin *builtin = find_builtin(checker->workspace, name, number);
    return builtin && builtin->flags & BUILTIN_VALUE ? builtin : NULL;
}

bool names_value(Checker *checker, const char *name)
{
    return macro_argument(checker->expansion, name) || find_fetch(checker, name) ||
           same(name, "args") || value_builtin(checker, name, &(uint64_t){0});
}

static Expr *check_fetch_name(Checker *checker, const Fetch *fetch, const Node *node)
{
    Span span = span_of(checker, node);
    const Builtin *builtin = value_builtin(checker, node->text, &(uint64_t){0});
    if (builtin && fetch->value->builtin != builtin && !checker->in_fetch) {
        Expr *failure = fail(checker, span, "'%s' is both a fetch and a builtin", node->text);
        diag_hint(checker->diagnostics, "write args.%s for the fetch, or %s() for the builtin",
                  node->text, node->text);
        return failure;
    }
    return expr_variable(checker, fetch->variable, span);
}

// Every node of a C macro's text is placed where the script uses the macro.
static void relocate(Node *node, Span span)
{
    if (!node)
        return;
    node->span = span;
    EACH (each, node->children)
        relocate(*each, span);
}

static Expr *check_c_macro(Checker *checker, const char *text, const Node *node)
{
    Diagnostics ignored = {.arena = checker->arena};
    Node *body = parse(checker->arena, source_new(checker->arena, node->text, text, strlen(text)),
                       SYNTAX_STATEMENTS, workspace_oracle(checker->workspace), &ignored);
    if (!body || body->children.count != 1)
        return fail(checker, span_of(checker, node),
                    "the C macro %s stands for '%s', which is not an expression here", node->text,
                    text);
    relocate(body, node->span);
    return check_node(checker, child(body, 0), false);
}

static Expr *find_constant(Checker *checker, const Node *node)
{
    const CDefinitions *c = checker->workspace->definitions.c;
    uint64_t value = 0;
    const Type *type = c ? debug_find_enumerator(c->types, node->text, &value) : NULL;
    if (type)
        return expr_constant(checker, type, value, span_of(checker, node));
    const char *text = c ? table_get(&c->macros, node->text) : NULL;
    return text && !same(text, node->text) ? check_c_macro(checker, text, node) : NULL;
}

static Expr *find_enumerator(Checker *checker, const Node *node)
{
    uint64_t value = 0;
    Binary *binary = checker->site->binary;
    ask_site(checker, binary ? ASK_BINARY : ASK_MODULE, NULL, 0);
    const Type *type = binary && debug_info(binary)
                           ? debug_find_enumerator(debug_info(binary), node->text, &value)
                           : NULL;
    if (!type)
        type = kernel_enumerator(checker->system, checker->site->module, node->text, &value);
    if (!type)
        return NULL;
    Type *wide = type_copy(checker->arena, type); // as bpftrace has it
    wide->size = 8;
    return expr_constant(checker, wide, type_wrap(type, value), span_of(checker, node));
}

static Expr *find_parameter(Checker *checker, const Node *node)
{
    const Parameter *parameter =
        checker->expansion ? NULL : ask_site(checker, ASK_NAMED, node->text, 0);
    return parameter ? expr_parameter(checker, parameter, span_of(checker, node)) : NULL;
}

static Expr *find_error_number(Checker *checker, const Node *node)
{
    for (int number = 1; number < 256; number++)
        if (same(strerrorname_np(number), node->text))
            return expr_literal(checker, number, false, span_of(checker, node));
    return NULL;
}

static Expr *unknown_name(Checker *checker, const Node *node)
{
    Span span = span_of(checker, node);
    if (checker->in_fetch)
        return no_such_argument(checker, node->text, span);
    Nearest nearest = {.wanted = node->text};
    EACH (builtin, checker->workspace->library->builtins)
        nearest_consider(&nearest, (*builtin)->name);
    EACH (macro, checker->workspace->definitions.macros)
        nearest_consider(&nearest, macro->node->text);
    EACH (fetch, checker->instance->fetches)
        nearest_consider(&nearest, fetch->name);
    EACH (parameter, site_signature(checker->system, checker->arena, checker->site)->parameters)
        nearest_consider(&nearest, parameter->name);
    Expr *failure = fail(checker, span, "nothing here is called '%s'", node->text);
    diag_suggest(checker->diagnostics, &nearest);
    return failure;
}

Expr *check_name(Checker *checker, const Node *node, bool discarded)
{
    const Node *argument = macro_argument(checker->expansion, node->text);
    if (argument)
        return check_macro_argument(checker, argument, discarded);
    Expr *expr = checker->in_fetch ? find_parameter(checker, node) : NULL;
    if (expr)
        return expr;
    const Fetch *fetch = checker->expansion ? NULL : find_fetch(checker, node->text);
    if (fetch)
        return check_fetch_name(checker, fetch, node);
    const Macro *macro = find_macro(checker, node);
    if (macro)
        return expand_macro(checker, macro, node, discarded);
    uint64_t number = 0;
    const Builtin *builtin = find_builtin(checker->workspace, node->text, &number);
    if (builtin && builtin->flags & BUILTIN_VALUE)
        return call_builtin(checker, builtin, node, number);
    if (same(node->text, "args"))
        return check_all_arguments(checker, span_of(checker, node));
    if (same(node->text, "fault"))
        return check_fault(checker, span_of(checker, node));
    if ((expr = find_constant(checker, node)) ||
        (!builtin && (expr = find_enumerator(checker, node))) ||
        (expr = find_parameter(checker, node)) || (expr = find_error_number(checker, node)))
        return expr;
    bool takes_nothing =
        builtin && !checker->in_fetch && (!*builtin->takes || *builtin->takes == '?');
    return takes_nothing ? call_builtin(checker, builtin, node, number)
                         : unknown_name(checker, node);
}

// The text is kept beside a number, so that str($1) can give it back.
Expr *check_positional(Checker *checker, const Node *node)
{
    Span span = span_of(checker, node);
    const Strings *given = &checker->workspace->invocation->positional;
    if (same(node->text, "$#"))
        return expr_literal(checker, given->count, false, span);
    size_t index = strtoul(node->text + 1, NULL, 10);
    if (!index)
        return fail(checker, span, "positional parameters start at $1");
    const char *text = index <= given->count ? given->at[index - 1] : "";
    uint64_t number = 0;
    bool negative = false;
    if (index <= given->count && !parse_signed_number(text, &number, &negative))
        return expr_string(checker, text, span);
    Expr *expr = expr_literal(checker, number, negative && number, span);
    expr->text = text;
    return expr;
}

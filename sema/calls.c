// Calls: of macros, which are expanded in place, of builtins, and of imported C functions.
#include <stdlib.h>

#include "sema/checker.h"

enum { DEEPEST_MACRO = 64 };

const Builtin *find_builtin(const Workspace *workspace, const char *name, uint64_t *number)
{
    const Table *table = &workspace->library->by_name;
    const Builtin *builtin = table_get(table, name);
    if (builtin)
        return builtin->flags & BUILTIN_NUMBERED ? NULL : builtin;
    size_t stem = strcspn(name, "0123456789");
    builtin = table_get_bytes(table, name, stem);
    char *end;
    *number = strtoul(name + stem, &end, 10);
    return builtin && builtin->flags & BUILTIN_NUMBERED && !*end && *number < 64 ? builtin : NULL;
}

bool is_macro_or_builtin(const Workspace *workspace, const char *name)
{
    EACH (macro, workspace->definitions.macros)
        if (same(macro->node->text, name))
            return true;
    return find_builtin(workspace, name, &(uint64_t){0});
}

const Node *macro_argument(const Expansion *expansion, const char *name)
{
    const Node *parameters = expansion ? child(expansion->macro->node, 0) : NULL;
    for (size_t i = 0; parameters && i < parameters->children.count; i++)
        if (same(child(parameters, i)->text, name))
            return child(expansion->call, i);
    return NULL;
}

// How well the arguments suit the macro: -1 for not at all, and higher for each variable or map.
static int suitability(const Macro *macro, const Node *call)
{
    const Node *parameters = child(macro->node, 0);
    int score = 0;
    if (parameters->children.count != call->children.count)
        return -1;
    for (size_t i = 0; i < call->children.count; i++) {
        NodeKind wanted = child(parameters, i)->kind;
        if (wanted != N_NAME && wanted != child(call, i)->kind)
            return -1;
        score += wanted != N_NAME;
    }
    return score;
}

// A script's macro replaces a standard one of the same shape, except inside standard macros.
const Macro *find_macro(const Checker *checker, const Node *call)
{
    bool standard_only = checker->expansion && checker->expansion->macro->is_standard;
    const Macro *best = NULL;
    EACH (macro, checker->workspace->definitions.macros)
        if (same(macro->node->text, call->text) && (macro->is_standard || !standard_only) &&
            suitability(macro, call) >= (best ? suitability(best, call) : 0))
            best = macro;
    return best;
}

static bool bind_variables(Checker *checker, const Macro *macro, const Node *call,
                           const Binding **bound)
{
    const Node *parameters = child(macro->node, 0);
    for (size_t i = 0; i < call->children.count; i++) {
        if (child(parameters, i)->kind != N_VARIABLE)
            continue;
        Variable *variable = find_variable(checker, child(call, i)->text);
        if (!variable)
            return diag_error(checker->diagnostics, span_of(checker, child(call, i)),
                              "there is no variable %s here", child(call, i)->text);
        *bound = NEW(checker->arena, Binding, child(parameters, i)->text, variable, *bound);
    }
    return true;
}

Expr *expand_macro(Checker *checker, const Macro *macro, const Node *call, bool discarded)
{
    Span span = span_of(checker, call);
    Expansion expansion = {macro,
                           call,
                           arena_copy(checker->arena, &span, sizeof span),
                           checker->expansion,
                           checker->variables,
                           remember(checker, call, 1),
                           checker->expansion ? checker->expansion->depth + 1 : 1};
    const Binding *bound = NULL;
    if (expansion.depth > DEEPEST_MACRO) {
        checker->work = SIZE_MAX / 2; // a macro that calls itself twice would take for ever to fail
        return fail(checker, span,
                    "macros nest more than %d deep here; a macro cannot call itself without end",
                    DEEPEST_MACRO);
    }
    if (!bind_variables(checker, macro, call, &bound))
        return poison(checker, span);
    checker->expansion = &expansion;
    checker->variables = bound;
    Expr *expr = check_node(checker, child(macro->node, 1), discarded);
    checker->expansion = expansion.caller;
    checker->variables = expansion.caller_variables;
    return expr;
}

Expr *check_macro_argument(Checker *checker, const Node *argument, bool discarded)
{
    const Expansion *expansion = checker->expansion;
    const Binding *variables = checker->variables;
    checker->expansion = expansion->caller;
    checker->variables = expansion->caller_variables;
    Expr *expr = check_node(checker, argument, discarded);
    checker->expansion = expansion;
    checker->variables = variables;
    return expr;
}

static Expr *check_whole_map(Checker *checker, const Node *node)
{
    Expr *expr = expr_new(checker, E_MAP, &type_void, span_of(checker, node));
    expr->map = check_map_name(checker, node);
    return expr->map ? expr : poison(checker, expr->span);
}

static Expr *check_any(Checker *checker, char letter, const Node *node)
{
    Span span = span_of(checker, node);
    if ((letter == 'm' || letter == 'M') && node->kind == N_MAP)
        return check_whole_map(checker, node);
    if (letter == 'M' && is_element(checker, node))
        return check_element(checker, node);
    if (letter == 'w' && node->kind == N_NAME && !names_value(checker, node->text) &&
        !find_macro(checker, node))
        return NEW(checker->arena, Expr, .kind = E_WORD, .type = &type_void, .span = span,
                   .text = node->text);
    Variable *variable =
        letter == '$' && node->kind == N_VARIABLE ? find_variable(checker, node->text) : NULL;
    if (variable)
        return NEW(checker->arena, Expr, .kind = E_VARIABLE, .type = &type_void, .span = span,
                   .variable = variable);
    Expr *expr = letter == 'r' ? check_raw(checker, node) : check_value(checker, node);
    if ((letter == 's' || letter == 'S') && expr->kind == E_CONSTANT && expr->text)
        return expr_string(checker, expr->text, span); // a positional parameter
    bool points_to_text = (expr->type->kind == TY_POINTER || expr->type->kind == TY_ARRAY) &&
                          expr->type->target->size == 1;
    if (letter == 's' && points_to_text)
        return read_string(checker, expr,
                           expr->type->count ? expr->type->count + 1 : checker->config->max_strlen);
    return expr;
}

// What the argument should have been, or NULL if it is fine.
static const char *mismatch(char letter, const Expr *expr)
{
    bool is_integer = type_is_integral(expr->type) || expr->type->acts_as_integer;
    switch (letter) {
    case 'i':
        return is_integer ? NULL : "an integer";
    case 'I':
        return is_integer && expr->kind == E_CONSTANT ? NULL : "a constant integer";
    case 'p':
        return is_integer || expr->type->kind == TY_POINTER ? NULL : "a pointer or an integer";
    case 's':
        return type_is_text(expr->type) ? NULL : "a string";
    case 'S':
        return expr->kind == E_STRING ? NULL : "a constant string";
    case 'm':
        return expr->kind == E_MAP ? NULL : "a map";
    case '$':
        return expr->kind == E_VARIABLE ? NULL : "a variable";
    default:
        return NULL;
    }
}

static Expr *misused(Checker *checker, const Builtin *builtin, Span span, const char *problem)
{
    Expr *failure = fail(checker, span, "%s() %s", builtin->name, problem);
    diag_hint(checker->diagnostics, "it is called as %s", builtin->signature);
    return failure;
}

static Expr *check_arguments(Checker *checker, Expr *call, const Node *node)
{
    const char *letters = call->builtin->takes;
    bool optional = false, poisoned = false;
    EACH (argument, node->children) {
        optional |= *letters == '?';
        letters += *letters == '?';
        if (!*letters)
            return misused(checker, call->builtin, span_of(checker, *argument),
                           "has too many arguments");
        char letter = *letters;
        letters += letters[1] != '*';
        Expr *expr = check_any(checker, letter, *argument);
        const char *wanted = is_poison(expr) ? NULL : mismatch(letter, expr);
        if (wanted)
            expr = misused(checker, call->builtin, expr->span,
                           arena_printf(checker->arena, "needs %s here, not %s", wanted,
                                        describe(checker, expr->type)));
        poisoned |= is_poison(expr);
        PUSH(checker->arena, call->operands, expr);
    }
    if (*letters && *letters != '?' && !optional)
        return misused(checker, call->builtin, call->span, "has too few arguments");
    return poisoned ? poison(checker, call->span) : call;
}

Expr *call_builtin(Checker *checker, const Builtin *builtin, const Node *node, uint64_t number)
{
    Expr *call =
        NEW(checker->arena, Expr, .kind = E_CALL,
            .type = builtin->result ? builtin->result : &type_void, .span = span_of(checker, node),
            .builtin = builtin, .number = number, .text = node->text);
    if (builtin->flags & BUILTIN_UNSAFE && !checker->workspace->invocation->unsafe)
        return fail(checker, call->span, "%s() can harm the system, so it needs --unsafe",
                    builtin->name);
    checker->instance->needs |= builtin->needs;
    call = check_arguments(checker, call, node);
    return builtin->check && !is_poison(call) ? builtin->check(checker, call) : call;
}

bool allow_unstable(Checker *checker, const Expr *call, uint64_t setting)
{
    const char *name = call->builtin->name;
    if (setting == UNSTABLE_WARN)
        diag_warning(checker->diagnostics, call->span,
                     "unstable_%s asks for a warning when %s() is used", name, name);
    return setting != UNSTABLE_ERROR ||
           diag_error(checker->diagnostics, call->span, "unstable_%s forbids %s()", name, name);
}

static Expr *unknown_function(Checker *checker, const Node *node)
{
    Span span = span_of(checker, node);
    Nearest nearest = {.wanted = node->text};
    EACH (macro, checker->workspace->definitions.macros) {
        nearest_consider(&nearest, macro->node->text);
        if (same(macro->node->text, node->text))
            return fail(checker, span, "these arguments do not suit the macro %s%s", node->text,
                        span_text(checker->arena,
                                  span_join((Span){macro->node->span.source, macro->node->span.end,
                                                   0, NULL},
                                            (Span){macro->node->span.source, 0,
                                                   child(macro->node, 1)->span.start, NULL})));
    }
    EACH (builtin, checker->workspace->library->builtins)
        nearest_consider(&nearest, (*builtin)->name);
    Expr *failure = fail(checker, span, "there is no function '%s'", node->text);
    diag_suggest(checker->diagnostics, &nearest);
    return failure;
}

Expr *check_call(Checker *checker, const Node *node, bool discarded)
{
    const Macro *macro = find_macro(checker, node);
    if (macro)
        return expand_macro(checker, macro, node, discarded);
    uint64_t number = 0;
    const Builtin *builtin = find_builtin(checker->workspace, node->text, &number);
    if (builtin)
        return call_builtin(checker, builtin, node, number);
    const Definitions *definitions = &checker->workspace->definitions;
    EACH (foreign, definitions->foreign)
        if (same(foreign->name, node->text))
            return call_builtin(checker, checker->workspace->library->foreign_call, node,
                                foreign - definitions->foreign.at);
    return unknown_function(checker, node);
}

// Scratch variables: their scopes, and types that widen to hold all that is assigned to them.
#include "sema/checker.h"

void *remember(Checker *checker, const void *place, size_t size)
{
    const void *key[] = {place, checker->site,
                         checker->expansion ? checker->expansion->identity : NULL};
    void *record = table_get_bytes(&checker->remembered, (const void *)key, sizeof key);
    if (!record) {
        record = arena_alloc(checker->arena, size);
        *table_place_bytes(checker->arena, &checker->remembered,
                           arena_copy(checker->arena, (const void *)key, sizeof key), sizeof key) =
            record;
    }
    return record;
}

Variable *find_variable(const Checker *checker, const char *name)
{
    for (const Binding *binding = checker->variables; binding; binding = binding->outer)
        if (same(binding->name, name))
            return binding->variable;
    return NULL;
}

Variable *declare_variable(Checker *checker, const Node *place, const char *name)
{
    Variable *variable = remember(checker, place, sizeof *variable);
    variable->name = name;
    variable->assignments = 0;
    if (!variable->type)
        variable->span = span_of(checker, place);
    checker->variables = NEW(checker->arena, Binding, name, variable, checker->variables);
    PUSH(checker->arena, checker->instance->variables, variable);
    return variable;
}

Variable *hidden_variable(Checker *checker, const Type *type)
{
    Variable *variable = NEW(checker->arena, Variable, .name = "", .type = type);
    PUSH(checker->arena, checker->instance->variables, variable);
    return variable;
}

static Nodes *implied_lets(Checker *checker)
{
    return remember(checker, checker->instance->clause, sizeof(Nodes));
}

// Before bpftrace 0.22 a variable lasted to the end of its clause. One that is used after its block
// gets a `let` at the top, from the next pass on.
static bool imply_let(Checker *checker, const Node *use)
{
    bool was_assigned = false;
    EACH (variable, checker->instance->variables)
        was_assigned |= (*variable)->may_outlive_block && same((*variable)->name, use->text);
    if (!was_assigned || checker->expansion)
        return false;
    Nodes *lets = implied_lets(checker);
    EACH (let, *lets)
        if (same((*let)->text, use->text))
            return checker->changed; // or else the use is outside the action
    Node *let = NEW(checker->arena, Node, .kind = N_LET, .span = use->span, .text = use->text);
    PUSH(checker->arena, let->children, NULL);
    PUSH(checker->arena, let->children, NULL);
    PUSH(checker->arena, *lets, let);
    return checker->changed = true;
}

Expr *check_implied_lets(Checker *checker)
{
    Expr *block = expr_new(checker, E_BLOCK, &type_void, NOWHERE);
    EACH (let, *implied_lets(checker))
        PUSH(checker->arena, block->operands, check_let(checker, *let));
    return block;
}

Expr *check_variable(Checker *checker, const Node *node)
{
    Span span = span_of(checker, node);
    Variable *variable = find_variable(checker, node->text);
    if (variable && variable->type)
        return expr_variable(checker, variable, span);
    if (variable && checker->diagnostics->errors)
        return poison(checker, span);
    if (variable)
        return not_yet(checker, span, "%s is never given a value", node->text);
    if (imply_let(checker, node))
        return poison(checker, span);
    if (checker->in_fetch && same(node->text, "$retval"))
        return check_name(
            checker,
            NEW(checker->arena, Node, .kind = N_NAME, .span = node->span, .text = node->text + 1),
            false);
    Nearest nearest = {.wanted = node->text};
    for (const Binding *binding = checker->variables; binding; binding = binding->outer)
        nearest_consider(&nearest, binding->name);
    Expr *failure = fail(checker, span, "there is no variable %s here", node->text);
    if (checker->expansion)
        diag_hint(checker->diagnostics,
                  "a macro sees only its own variables and those that it is passed");
    diag_suggest(checker->diagnostics, &nearest);
    return failure;
}

bool widen_variable(Checker *checker, Variable *variable, const Type *type, Span span)
{
    const Type *wider = variable->type ? type_join(checker->arena, variable->type, type) : type;
    if (!wider) {
        diag_error(checker->diagnostics, span, "%s holds %s, so it cannot take %s", variable->name,
                   describe(checker, variable->type), describe(checker, type));
        diag_note(checker->diagnostics, variable->span, "%s got its type here", variable->name);
        return false;
    }
    if (variable->is_declared && !type_is_integral(type) && wider->size > variable->type->size)
        return diag_error(checker->diagnostics, span,
                          "%s is declared as %s, which is too small for %s", variable->name,
                          describe(checker, variable->type), describe(checker, type));
    if (!variable->is_declared && (!variable->type || !type_equal(wider, variable->type))) {
        variable->type = wider;
        checker->changed = true;
    }
    return true;
}

static bool literal_fits(const Expr *literal, const Type *type)
{
    bool negative = literal->type->is_signed && (int64_t)literal->number < 0;
    return type_wrap(type, literal->number) == literal->number &&
           negative == (type->is_signed && (int64_t)literal->number < 0);
}

Expr *assign_variable(Checker *checker, Variable *variable, Expr *value, Span span)
{
    if (is_poison(value) || !widen_variable(checker, variable, value->type, span))
        return poison(checker, span);
    if (variable->is_declared && value->is_literal && !literal_fits(value, variable->type))
        return fail(checker, value->span,
                    "this does not fit %s, which is declared as %s; a cast would make it wrap",
                    variable->name, describe(checker, variable->type));
    variable->only_value = variable->assignments++ ? NULL : value;
    return expr_of(checker, E_ASSIGN, &type_void, span, expr_variable(checker, variable, span),
                   convert(checker, value, variable->type));
}

Expr *check_let(Checker *checker, const Node *node)
{
    Span span = span_of(checker, node);
    const Type *type = child(node, 0) ? check_type(checker, child(node, 0)) : NULL;
    Expr *value = child(node, 1) ? check_value(checker, child(node, 1)) : NULL;
    if (find_variable(checker, node->text))
        return fail(checker, span, "there already is a variable %s here", node->text);
    Variable *variable = declare_variable(checker, node, node->text);
    if (type && type->kind == TY_POISON)
        return poison(checker, span);
    if (type && (type->kind == TY_VOID || type->kind == TY_FLOAT || type->kind == TY_AGGREGATE))
        return fail(checker, span, "a variable cannot be %s", describe(checker, type));
    // A string without a size takes the size of what is assigned to it.
    if (type && !(type->kind == TY_STRING && child(node, 0)->kind == N_TYPE_NAME)) {
        variable->type = type_is_text(type) ? type_string(checker->arena, type->size) : type;
        variable->is_declared = true;
    } else if (type) {
        widen_variable(checker, variable, expr_string(checker, "", span)->type, span);
    }
    if (!value && !variable->type)
        return expr_new(checker, E_BLOCK, &type_void, span);
    return assign_variable(checker, variable,
                           value ? value : expr_new(checker, E_ZERO, variable->type, span), span);
}

// Storing to variables and maps: `=`, compound assignment, `++` and `--`.
#include "sema/checker.h"

// `@m = { ...; count() }` becomes `{ ...; @m = count() }`.
static Expr *assign_element(Checker *checker, Expr *element, Expr *value, Span span)
{
    if (value->type->kind == TY_AGGREGATE && value->kind == E_BLOCK) {
        LAST(value->operands) = assign_element(checker, element, LAST(value->operands), span);
        value->type = &type_void;
        return value;
    }
    bool aggregates = value->type->kind == TY_AGGREGATE;
    if (!aggregates)
        value = decay(checker, value);
    if (element->map)
        element->map->is_assigned = true;
    if (!element->map || is_poison(value) ||
        !widen_map(checker, element->map, value->type, value->span) || is_poison(element))
        return poison(checker, span);
    if (aggregates)
        element->map->aggregation = value->builtin;
    else
        element->map->is_overwritten = true;
    element->type = element->map->value;
    use_map(checker, element->map, aggregates ? USE_WRITE | USE_UPDATE : USE_WRITE, element);
    return expr_of(checker, E_ASSIGN, &type_void, span, element,
                   aggregates ? value : convert(checker, value, element->type));
}

static bool is_prompt_variable(const Checker *checker, const Node *target)
{
    // Depth 2 is a statement of the block that the prompt's input became.
    return target->kind == N_VARIABLE && checker->instance->clause->number && checker->depth == 2;
}

static Expr *check_plain_assignment(Checker *checker, const Node *node)
{
    Span span = span_of(checker, node);
    const Node *target = child(node, 0);
    if (target->kind == N_NAME && same(target->text, "_"))
        return expr_of(checker, E_BLOCK, &type_void, span,
                       check_node(checker, child(node, 1), false), NULL);
    bool shadows = target->kind == N_VARIABLE && !checker->instance->clause->number;
    if ((is_element(checker, target) && !shadows) || is_prompt_variable(checker, target)) {
        Expr *value = check_raw(checker, child(node, 1));
        return assign_element(checker, check_element(checker, target), value, span);
    }
    if (target->kind != N_VARIABLE)
        return fail(checker, span_of(checker, target),
                    "only a variable or a map can be assigned to");
    Expr *value = check_value(checker, child(node, 1));
    Variable *variable = find_variable(checker, target->text);
    if (!variable) {
        variable = declare_variable(checker, target, target->text);
        variable->may_outlive_block = !checker->expansion;
    }
    return assign_variable(checker, variable, value, span);
}

static Expr *check_updated_element(Checker *checker, const Node *node, bool discarded)
{
    Expr *element = check_element(checker, node);
    if (is_poison(element))
        return element;
    Map *map = element->map;
    if (map->value && map->value->kind == TY_AGGREGATE)
        return fail(checker, element->span, "%s holds %s, which only %s() can change", map->name,
                    describe(checker, map->value), map->value->name);
    // It starts from zero, but a later statement may yet show that it is a pointer.
    map->is_assigned = true;
    if (!map->value && !checker->strict)
        return not_yet(checker, element->span, "%s has no type", map->name);
    element->type = map->value ? map->value : type_of_literal(0, false);
    use_map(checker, map, USE_WRITE | USE_UPDATE | (discarded ? 0 : USE_READ), element);
    return element;
}

static Expr *check_update(Checker *checker, const Node *node, Expr *amount, bool discarded)
{
    Span span = span_of(checker, node);
    const Node *place = child(node, 0);
    while (place->kind == N_GROUP)
        place = child(place, 0);
    if (!is_element(checker, place) && place->kind != N_VARIABLE)
        return fail(checker, span_of(checker, place), "only a variable or a map can be changed");
    Expr *target = is_element(checker, place) ? check_updated_element(checker, place, discarded)
                                              : check_variable(checker, place);
    Expr *result = make_binary(checker, node->op, target, amount, span);
    if (is_poison(result))
        return result;
    if (target->map ? !widen_map(checker, target->map, result->type, span)
                    : !widen_variable(checker, target->variable, result->type, span))
        return poison(checker, span);
    target->type = target->map ? target->map->value : target->variable->type;
    // For a pointer, the amount has been scaled.
    Expr *update = expr_of(checker, E_UPDATE, discarded ? &type_void : target->type, span, target,
                           operand(result, 1));
    if (target->map && node->op != OP_ADD && node->op != OP_SUBTRACT)
        target->map->is_overwritten = true;
    update->op = node->op;
    update->is_signed = result->is_signed;
    update->number = node->kind == N_STEP && node->number;
    return update;
}

Expr *check_assignment(Checker *checker, const Node *node)
{
    return node->op ? check_update(checker, node, check_value(checker, child(node, 1)), true)
                    : check_plain_assignment(checker, node);
}

Expr *check_step(Checker *checker, const Node *node, bool discarded)
{
    return check_update(checker, node, expr_literal(checker, 1, false, span_of(checker, node)),
                        discarded);
}

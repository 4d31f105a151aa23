// Blocks, conditions, loops and jumps.
#include "sema/checker.h"

// Each loop is a BPF function. The kernel allows eight frames, and an update of a map takes two.
enum { DEEPEST_LOOP = 5, MOST_UNROLLED = 100 };

static bool diverges(const Expr *expr)
{
    return expr->kind == E_RETURN || expr->kind == E_BREAK || expr->kind == E_CONTINUE ||
           (expr->kind == E_CALL && expr->builtin->flags & BUILTIN_DIVERGES);
}

static void warn_if_pointless(Checker *checker, const Expr *statement)
{
    bool is_pure = statement->kind == E_BINARY || statement->kind == E_ELEMENT ||
                   statement->kind == E_VARIABLE;
    if (is_pure && !checker->expansion)
        diag_warning(checker->diagnostics, statement->span, "this value is not used");
}

Expr *check_block(Checker *checker, const Node *node, bool discarded)
{
    Expr *block = expr_new(checker, E_BLOCK, &type_void, span_of(checker, node));
    const Binding *outside = checker->variables;
    bool has_value = !discarded && node->number;
    EACH (each, node->children) {
        bool gives_value = has_value && each == &LAST(node->children);
        Expr *statement = check_node(checker, *each, !gives_value);
        if (block->operands.count && diverges(LAST(block->operands)) && !checker->expansion)
            diag_warning(checker->diagnostics, statement->span, "this statement can never run");
        if (gives_value)
            block->type = statement->type;
        else
            warn_if_pointless(checker, statement);
        PUSH(checker->arena, block->operands, statement);
    }
    checker->variables = outside;
    // So that a macro can stand for a constant.
    return has_value && block->operands.count == 1 ? operand(block, 0) : block;
}

static Expr *check_branch(Checker *checker, const Node *node, bool discarded, bool is_dead)
{
    if (!node)
        return expr_new(checker, E_BLOCK, &type_void, NOWHERE);
    const Branch *outside = checker->branch;
    checker->branch = NEW(checker->arena, Branch, outside, outside->outermost_loop);
    checker->dead += is_dead;
    Expr *expr = check_node(checker, node, discarded);
    checker->dead -= is_dead;
    checker->branch = outside;
    return discarded || expr->type->kind == TY_VOID ? expr : decay(checker, expr);
}

static Expr *join_branches(Checker *checker, Expr *choice)
{
    Expr **then = &choice->operands.at[1], **otherwise = &choice->operands.at[2];
    if (is_poison(*then) || is_poison(*otherwise))
        return poison(checker, choice->span);
    if ((*then)->type->kind == TY_VOID || (*otherwise)->type->kind == TY_VOID)
        return choice;
    choice->type = type_join(checker->arena, (*then)->type, (*otherwise)->type);
    if (!choice->type)
        return fail(checker, choice->span, "one branch gives %s and the other %s",
                    describe(checker, (*then)->type), describe(checker, (*otherwise)->type));
    *then = convert(checker, *then, choice->type);
    *otherwise = convert(checker, *otherwise, choice->type);
    if (operand(choice, 0)->kind == E_CONSTANT)
        return operand(choice, 0)->number ? *then : *otherwise;
    return choice;
}

// `a ?: b` evaluates `a` once.
static Expr *check_fallback(Checker *checker, const Node *node)
{
    Span span = span_of(checker, node);
    Expr *value = check_value(checker, child(node, 0));
    if (is_poison(value))
        return value;
    Expr *held = expr_variable(checker, hidden_variable(checker, value->type), span);
    Expr *choice = expr_of(checker, E_IF, &type_void, span, as_condition(checker, held), held);
    PUSH(checker->arena, choice->operands, check_branch(checker, child(node, 2), false, false));
    choice = join_branches(checker, choice);
    return expr_of(checker, E_BLOCK, choice->type, span,
                   expr_of(checker, E_ASSIGN, &type_void, span, held, value), choice);
}

static bool is_comptime(const Node *node)
{
    return node->kind == N_COMPTIME ||
           ((node->kind == N_GROUP || node->kind == N_UNARY) && is_comptime(child(node, 0)));
}

Expr *check_if(Checker *checker, const Node *node, bool discarded)
{
    if (!child(node, 1))
        return check_fallback(checker, node);
    Expr *condition = check_condition(checker, child(node, 0));
    bool known = condition->kind == E_CONSTANT;
    if (is_comptime(child(node, 0)))
        return known
                   ? check_branch(checker, child(node, condition->number ? 1 : 2), discarded, false)
                   : condition;
    Expr *choice =
        expr_of(checker, E_IF, &type_void, span_of(checker, node), condition,
                check_branch(checker, child(node, 1), discarded, known && !condition->number));
    PUSH(checker->arena, choice->operands,
         check_branch(checker, child(node, 2), discarded, known && condition->number));
    return discarded ? choice : join_branches(checker, choice);
}

static const Type *check_range(Checker *checker, const Node *node, Expr *loop)
{
    for (int i = 0; i < 2; i++) {
        Expr *bound = check_value(checker, child(node, i));
        if (!is_poison(bound) && bound->type->kind != TY_INT)
            bound = fail(checker, bound->span, "a range runs between integers, not %s",
                         describe(checker, bound->type));
        PUSH(checker->arena, loop->operands, bound);
    }
    if (is_poison(operand(loop, 0)) || is_poison(operand(loop, 1)))
        return NULL;
    const Type *type = type_join(checker->arena, operand(loop, 0)->type, operand(loop, 1)->type);
    loop->is_signed = type->is_signed;
    return type_integer(type->size, type->is_signed);
}

static const Type *check_iterated_map(Checker *checker, const Node *node, Expr *loop)
{
    if (node->kind != N_MAP) {
        fail(checker, span_of(checker, node),
             "a for loop runs over a map, or a range such as 0..10");
        return NULL;
    }
    loop->kind = E_FOR_MAP;
    loop->map = check_map_name(checker, node);
    const Type *value = loop->map ? readable_type(checker, loop->map, loop->span) : NULL;
    if (!value)
        return NULL;
    if (!loop->map->key) {
        not_yet(checker, loop->span, "%s has no keys to loop over", loop->map->name);
        return NULL;
    }
    use_map(checker, loop->map, USE_READ, loop);
    Fields pair = {0};
    PUSH(checker->arena, pair, {.type = loop->map->key});
    PUSH(checker->arena, pair, {.type = value});
    return type_tuple(checker->arena, pair);
}

static void check_for_head(Checker *checker, const Node *node, Expr *loop)
{
    const Type *type = child(node, 1) ? check_range(checker, node, loop)
                                      : check_iterated_map(checker, child(node, 0), loop);
    if (find_variable(checker, node->text))
        fail(checker, loop->span, "there already is a variable %s here", node->text);
    loop->variable = declare_variable(checker, node, node->text);
    loop->variable->type = type ? type : &type_poison;
    loop->variable->is_declared = true;
}

static bool check_unroll_count(Checker *checker, const Node *node, Expr *loop)
{
    Expr *count = check_value(checker, node);
    loop->kind = E_UNROLL;
    loop->number = count->number;
    if (count->kind == E_CONSTANT && count->number >= 1 && count->number <= MOST_UNROLLED)
        return true;
    return !is_poison(count) && diag_error(checker->diagnostics, count->span,
                                           "unroll takes a constant from 1 to %d", MOST_UNROLLED);
}

Expr *check_loop(Checker *checker, const Node *node)
{
    Expr *loop = expr_new(checker, E_FOR_RANGE, &type_void, span_of(checker, node));
    Checker outside = *checker;
    if (node->kind == N_UNROLL && !check_unroll_count(checker, child(node, 0), loop))
        return poison(checker, loop->span);
    if (node->kind != N_UNROLL && checker->loops == DEEPEST_LOOP)
        return fail(checker, loop->span, "loops cannot nest more than %d deep", DEEPEST_LOOP);
    if (node->kind == N_FOR)
        check_for_head(checker, node, loop);
    Branch *body = NEW(checker->arena, Branch, checker->branch, checker->branch->outermost_loop);
    if (!body->outermost_loop)
        body->outermost_loop = body;
    checker->branch = body;
    checker->loops += node->kind != N_UNROLL;
    checker->instance->has_loops |= node->kind != N_UNROLL;
    if (node->kind == N_UNROLL && checker->copies < UINT32_MAX)
        checker->copies *= loop->number;
    if (node->kind == N_WHILE) {
        loop->kind = E_WHILE;
        PUSH(checker->arena, loop->operands, check_condition(checker, child(node, 0)));
    }
    PUSH(checker->arena, loop->operands, check_node(checker, LAST(node->children), true));
    checker->variables = outside.variables;
    checker->branch = outside.branch;
    checker->loops = outside.loops;
    checker->copies = outside.copies;
    return loop;
}

Expr *check_jump(Checker *checker, const Node *node)
{
    Span span = span_of(checker, node);
    if (node->kind != N_RETURN && !checker->loops)
        return fail(checker, span, "this is not inside a loop");
    if (node->kind != N_RETURN)
        return expr_new(checker, node->kind == N_BREAK ? E_BREAK : E_CONTINUE, &type_void, span);
    if (!child(node, 0))
        return expr_new(checker, E_RETURN, &type_void, span);
    Expr *value = check_value(checker, child(node, 0));
    if (!is_poison(value) && !type_is_integral(value->type))
        return fail(checker, value->span, "a probe can return only an integer");
    return expr_of(checker, E_RETURN, &type_void, span, value, NULL);
}

// The dispatch over syntax, and the constructors that the rest of the checker shares.
#include "sema/checker.h"

enum { DEEPEST_EXPANSION = 2 * DEEPEST_NESTING, LARGEST_VALUE = 1 << 20 };

Span span_of(const Checker *checker, const Node *node)
{
    const Expansion *expansion = checker->expansion;
    // People want to see their own call, not the inside of the standard library.
    if (expansion && expansion->macro->is_standard)
        return *expansion->span;
    Span span = node->span;
    span.expanded_from = expansion ? expansion->span : NULL;
    return span;
}

Expr *expr_new(Checker *checker, ExprKind kind, const Type *type, Span span)
{
    return NEW(checker->arena, Expr, .kind = kind, .type = type, .span = span);
}

Expr *expr_of(Checker *checker, ExprKind kind, const Type *type, Span span, Expr *first,
              Expr *second)
{
    Expr *expr = expr_new(checker, kind, type, span);
    PUSH(checker->arena, expr->operands, first);
    if (second)
        PUSH(checker->arena, expr->operands, second);
    return expr;
}

Expr *expr_constant(Checker *checker, const Type *type, uint64_t number, Span span)
{
    return NEW(checker->arena, Expr, .kind = E_CONSTANT, .type = type, .span = span,
               .number = number);
}

Expr *expr_literal(Checker *checker, uint64_t number, bool negative, Span span)
{
    Expr *expr = expr_constant(checker, type_of_literal(number, negative), number, span);
    expr->is_literal = true;
    return expr;
}

static Expr *string_of_length(Checker *checker, const char *text, size_t length, Span span)
{
    if (length >= LONGEST_STRING)
        return fail(checker, span, "a string cannot be longer than %d bytes", LONGEST_STRING - 1);
    Type *type = type_string(checker->arena, length + 1);
    type->from_script = true;
    return NEW(checker->arena, Expr, .kind = E_STRING, .type = type, .span = span, .text = text,
               .number = length);
}

Expr *expr_string(Checker *checker, const char *text, Span span)
{
    return string_of_length(checker, text, strlen(text), span);
}

Expr *expr_variable(Checker *checker, Variable *variable, Span span)
{
    return NEW(checker->arena, Expr, .kind = E_VARIABLE, .type = variable->type, .span = span,
               .variable = variable);
}

Expr *expr_tuple(Checker *checker, Span span, Expr *const *elements, const char *const *names,
                 size_t count)
{
    Expr *tuple = expr_new(checker, E_TUPLE, NULL, span);
    Fields fields = {0};
    for (size_t i = 0; i < count; i++) {
        if (is_poison(elements[i]))
            return elements[i];
        PUSH(checker->arena, fields, {.name = names ? names[i] : NULL, .type = elements[i]->type});
        PUSH(checker->arena, tuple->operands, elements[i]);
    }
    tuple->type = type_tuple(checker->arena, fields);
    checker->work += tuple->type->size / 64; // a tuple of tuples can double with each line
    return tuple;
}

Expr *poison(Checker *checker, Span span)
{
    return expr_new(checker, E_ZERO, &type_poison, span);
}

Expr *fail(Checker *checker, Span span, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    diag_vreport(checker->diagnostics, SEVERITY_ERROR, span, format, arguments);
    va_end(arguments);
    return poison(checker, span);
}

Expr *not_yet(Checker *checker, Span span, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (checker->strict)
        diag_vreport(checker->diagnostics, SEVERITY_ERROR, span, format, arguments);
    va_end(arguments);
    checker->lacks_types = true;
    return poison(checker, span);
}

const char *describe(const Checker *checker, const Type *type)
{
    return type_describe(checker->arena, type);
}

static Expr *check_tuple(Checker *checker, const Node *node)
{
    VEC(Expr *) elements = {0};
    Strings names = {0};
    Table seen = {0};
    EACH (each, node->children) {
        bool labelled = (*each)->kind == N_LABELLED;
        if (labelled && !table_add(checker->arena, &seen, (*each)->text))
            return fail(checker, span_of(checker, *each), "this record already has a field '%s'",
                        (*each)->text);
        if (labelled)
            PUSH(checker->arena, names, (*each)->text);
        PUSH(checker->arena, elements, check_value(checker, labelled ? child(*each, 0) : *each));
    }
    return expr_tuple(checker, span_of(checker, node), elements.at, names.at, elements.count);
}

static Expr *check_comptime(Checker *checker, const Node *node)
{
    Expr *value = check_value(checker, child(node, 0));
    if (is_poison(value) || value->kind == E_CONSTANT || value->kind == E_STRING)
        return value;
    return fail(checker, value->span, "this is not known at compile time");
}

static Expr *check_binary(Checker *checker, const Node *node)
{
    Expr *left = check_value(checker, child(node, 0));
    Branch branch = {checker->branch, checker->branch->outermost_loop};
    if (node->op == OP_AND || node->op == OP_OR)
        checker->branch = arena_copy(checker->arena, &branch, sizeof branch);
    Expr *right = check_value(checker, child(node, 1));
    checker->branch = branch.outer;
    return make_binary(checker, node->op, left, right, span_of(checker, node));
}

static Expr *dispatch(Checker *checker, const Node *node, bool discarded)
{
    Span span = span_of(checker, node);
    if (is_element(checker, node))
        return read_element(checker, check_element(checker, node));
    switch (node->kind) {
    case N_INTEGER:
        return expr_literal(checker, node->number, false, span);
    case N_BOOLEAN:
        return expr_constant(checker, &type_bool, node->number, span);
    case N_STRING:
        return string_of_length(checker, node->text, node->number, span);
    case N_NAME:
        return check_name(checker, node, discarded);
    case N_VARIABLE:
        return check_variable(checker, node);
    case N_POSITIONAL:
        return check_positional(checker, node);
    case N_REGISTER:
        return check_register(checker, node->text + 1, span);
    case N_GROUP:
        return check_node(checker, child(node, 0), discarded);
    case N_TUPLE:
        return check_tuple(checker, node);
    case N_CALL:
        return check_call(checker, node, discarded);
    case N_MEMBER:
        return check_member(checker, node);
    case N_INDEX:
        return check_index(checker, node);
    case N_UNARY:
        return check_unary(checker, node);
    case N_STEP:
        return check_step(checker, node, discarded);
    case N_BINARY:
        return check_binary(checker, node);
    case N_CAST:
        return check_cast(checker, node);
    case N_COMPTIME:
        return check_comptime(checker, node);
    case N_SIZEOF:
    case N_OFFSETOF:
    case N_TYPEINFO:
        return check_type_query(checker, node);
    case N_BLOCK:
        return check_block(checker, node, discarded);
    case N_IF:
        return check_if(checker, node, discarded);
    case N_LET:
        return check_let(checker, node);
    case N_ASSIGN:
        return check_assignment(checker, node);
    case N_WHILE:
    case N_FOR:
    case N_UNROLL:
        return check_loop(checker, node);
    default:
        return check_jump(checker, node);
    }
}

Expr *check_node(Checker *checker, const Node *node, bool discarded)
{
    if (checker->work > MOST_WORK)
        return poison(checker, node->span);
    checker->depth++;
    Expr *expr =
        checker->depth > DEEPEST_EXPANSION
            ? fail(checker, span_of(checker, node),
                   "with its macros expanded, this nests more than %d deep", DEEPEST_EXPANSION)
            : dispatch(checker, node, discarded);
    checker->depth--;
    checker->work += checker->copies;
    if (checker->work > MOST_WORK && !checker->diagnostics->errors)
        return fail(
            checker, expr->span,
            "with macros, unroll and wildcards expanded, the script has more than %d expressions",
            MOST_WORK);
    return expr;
}

Expr *check_raw(Checker *checker, const Node *node)
{
    Expr *expr = check_node(checker, node, false);
    if (expr->type->kind == TY_VOID)
        return fail(checker, expr->span, "this has no value");
    return expr;
}

Expr *decay(Checker *checker, Expr *expr)
{
    const Type *type = expr->type;
    if (type->kind == TY_AGGREGATE)
        return fail(checker, expr->span, "%s() can only be assigned to a map", type->name);
    if (type->kind == TY_FLOAT)
        return fail(checker, expr->span, "BPF has no floating-point numbers");
    if (type->size > LARGEST_VALUE)
        return fail(checker, expr->span, "this value has %u bytes, and the limit is %d", type->size,
                    LARGEST_VALUE);
    bool is_text = type->kind == TY_ARRAY && type->target->is_char &&
                   !same(type->target->name, "unsigned char");
    if (is_text && expr->kind != E_CONVERT)
        return read_string(checker, expr,
                           (type->count ? type->count : checker->config->max_strlen) + 1);
    return expr;
}

Expr *check_value(Checker *checker, const Node *node)
{
    return decay(checker, check_raw(checker, node));
}

Expr *check_condition(Checker *checker, const Node *node)
{
    return as_condition(checker, check_value(checker, node));
}

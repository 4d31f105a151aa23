// The types of operators, and their values when the operands are constants.
//
// As in bpftrace, arithmetic is done in 64 bits, a difference is signed, and >> shifts in zeros.
#include "sema/checker.h"

static bool is_comparison(Operator op)
{
    return op >= OP_EQUAL && op <= OP_GREATER_EQUAL;
}

static bool holds(Operator op, int order)
{
    static const bool outcomes[][3] = {{0, 1, 0}, {1, 0, 1}, {1, 0, 0},
                                       {1, 1, 0}, {0, 0, 1}, {0, 1, 1}};
    return outcomes[op - OP_EQUAL][order + 1];
}

static __int128 exact_value(const Expr *constant, bool is_signed)
{
    return is_signed ? (__int128)(int64_t)constant->number : (__int128)constant->number;
}

static __int128 evaluate(Operator op, __int128 a, __int128 b)
{
    switch (op) {
    case OP_ADD:
        return a + b;
    case OP_SUBTRACT:
        return a - b;
    case OP_MULTIPLY:
        return (__int128)((unsigned __int128)a * (unsigned __int128)b);
    case OP_DIVIDE:
        return a / b;
    case OP_MODULO:
        return a % b;
    case OP_BIT_AND:
        return a & b;
    case OP_BIT_OR:
        return a | b;
    case OP_BIT_XOR:
        return a ^ b;
    case OP_SHIFT_LEFT:
        return (__int128)((unsigned __int128)a << (b & 63));
    case OP_SHIFT_RIGHT:
        return b & 63 ? (uint64_t)a >> (b & 63) : a;
    default:
        return holds(op, ORDER(a, b));
    }
}

// Two literals are taken at their face values, so that `0 - 1` is negative and `1 << 63` is not.
static Expr *fold(Checker *checker, const Expr *expr)
{
    const Expr *left = operand(expr, 0), *right = operand(expr, 1);
    bool literal = left->is_literal && right->is_literal;
    __int128 value =
        evaluate(expr->op, exact_value(left, literal ? left->type->is_signed : expr->is_signed),
                 exact_value(right, literal ? right->type->is_signed : expr->is_signed));
    if (literal && expr->type->kind == TY_INT)
        return expr_literal(checker, (uint64_t)value, value < 0 && (int64_t)value < 0, expr->span);
    return expr_constant(checker, expr->type, (uint64_t)value, expr->span);
}

static const Type *as_number(const Type *type)
{
    if (type->kind == TY_INT)
        return type;
    return type->kind == TY_BOOL ? type_of_literal(1, false) : &type_uint64;
}

static Expr *numeric(Checker *checker, Operator op, Expr *left, Expr *right, Span span)
{
    bool is_signed =
        type_join(checker->arena, as_number(left->type), as_number(right->type))->is_signed;
    const Type *type =
        is_comparison(op) ? &type_bool : type_integer(8, is_signed || op == OP_SUBTRACT);
    if (left->type->kind == TY_BOOL && right->type->kind == TY_BOOL && op >= OP_BIT_AND &&
        op <= OP_BIT_XOR)
        type = &type_bool;
    if ((op == OP_DIVIDE || op == OP_MODULO) && right->kind == E_CONSTANT && !right->number &&
        !checker->dead)
        return fail(checker, span, "this divides by zero");
    Expr *expr = expr_of(checker, E_BINARY, type, span, left, right);
    expr->op = op;
    expr->is_signed = is_signed;
    bool divides_by_zero = (op == OP_DIVIDE || op == OP_MODULO) && !right->number;
    return left->kind == E_CONSTANT && right->kind == E_CONSTANT && !divides_by_zero
               ? fold(checker, expr)
               : expr;
}

static Expr *element_size(Checker *checker, const Expr *pointer)
{
    size_t size = pointer->type->target->size;
    return expr_literal(checker, size ? size : 1, false, pointer->span);
}

// Returns NULL if the operator does not work on pointers.
static Expr *pointer_arithmetic(Checker *checker, Operator op, Expr *left, Expr *right, Span span)
{
    bool left_points = left->type->kind == TY_POINTER,
         right_points = right->type->kind == TY_POINTER;
    if (left_points && right_points && op == OP_SUBTRACT)
        return numeric(checker, OP_DIVIDE, numeric(checker, op, left, right, span),
                       element_size(checker, left), span);
    if (left_points == right_points || (op != OP_ADD && (op != OP_SUBTRACT || right_points)))
        return NULL;
    Expr *pointer = left_points ? left : right;
    Expr *distance = numeric(checker, OP_MULTIPLY, left_points ? right : left,
                             element_size(checker, pointer), span);
    Expr *sum =
        numeric(checker, op, left_points ? left : distance, left_points ? distance : right, span);
    sum->type = pointer->type;
    return sum;
}

static Expr *logical(Checker *checker, Operator op, Expr *left, Expr *right, Span span)
{
    left = as_condition(checker, left);
    right = as_condition(checker, right);
    if (is_poison(left) || is_poison(right))
        return poison(checker, span);
    if (left->kind == E_CONSTANT)
        return left->number == (op == OP_OR) ? left : right;
    Expr *settled = expr_constant(checker, &type_bool, op == OP_OR, span);
    Expr *choice = expr_of(checker, E_IF, &type_bool, span, left, op == OP_OR ? settled : right);
    PUSH(checker->arena, choice->operands, op == OP_OR ? right : settled);
    return choice;
}

// Returns NULL if the two cannot be compared.
static Expr *equality(Checker *checker, Operator op, Expr *left, Expr *right, Span span)
{
    const Type *common = type_join(checker->arena, left->type, right->type);
    if (!common || (op != OP_EQUAL && op != OP_NOT_EQUAL))
        return NULL;
    if (left->kind == E_STRING && right->kind == E_STRING)
        return expr_constant(checker, &type_bool, holds(op, !same(left->text, right->text)), span);
    if (!type_is_text(common)) {
        left = convert(checker, left, common);
        right = convert(checker, right, common);
    }
    Expr *expr = expr_of(checker, E_BINARY, &type_bool, span, left, right);
    expr->op = op;
    return expr;
}

static Expr *shed_pointer(Checker *checker, Expr *expr)
{
    return expr->type->acts_as_integer ? convert(checker, expr, &type_uint64) : expr;
}

static Expr *try_binary(Checker *checker, Operator op, Expr *left, Expr *right, Span span)
{
    // `str($1 + 1)` skips a character of a positional parameter.
    if (op == OP_ADD && left->kind == E_STRING && right->is_literal &&
        right->number <= strlen(left->text))
        return expr_string(checker, left->text + right->number, span);
    // Argument expressions reach strings through pointers, so `filename == "a"` reads one.
    for (Expr **side = &left, *other = right; side;
         other = left, side = side == &left ? &right : NULL)
        if ((*side)->type->kind == TY_POINTER && (*side)->type->target->is_char &&
            type_is_text(other->type))
            *side = read_string(checker, *side, other->type->size + 1);
    bool are_numbers = true, has_pointer = false;
    for (int i = 0; i < 2; i++) {
        const Type *type = i ? right->type : left->type;
        has_pointer |= type->kind == TY_POINTER;
        are_numbers &= type->kind == TY_POINTER || type_is_integral(type);
    }
    if (!are_numbers)
        return equality(checker, op, left, right, span);
    if (has_pointer && !is_comparison(op) && (op < OP_BIT_AND || op > OP_SHIFT_RIGHT))
        return pointer_arithmetic(checker, op, left, right, span);
    return numeric(checker, op, left, right, span);
}

Expr *make_binary(Checker *checker, Operator op, Expr *left, Expr *right, Span span)
{
    if (is_poison(left) || is_poison(right))
        return poison(checker, span);
    if (op == OP_AND || op == OP_OR)
        return logical(checker, op, left, right, span);
    if (op == OP_LESS && left->type->kind == TY_POINTER && right->is_literal && !right->number) {
        diag_warning(checker->diagnostics, span, "a pointer is never less than 0");
        diag_hint(checker->diagnostics, "is_err() tells whether it stands for an error number");
    }
    Expr *expr =
        try_binary(checker, op, shed_pointer(checker, left), shed_pointer(checker, right), span);
    return expr ? expr
                : fail(checker, span, "'%s' does not work on %s and %s", operator_spelling(op),
                       describe(checker, left->type), describe(checker, right->type));
}

static Expr *address_of(Checker *checker, Expr *value, Span span)
{
    Expr *root = value;
    while (root->kind == E_FIELD || root->kind == E_INDEX)
        root = operand(root, 0);
    if (root->kind == E_VARIABLE)
        root->variable->is_addressed = true;
    bool has_address =
        root->kind == E_VARIABLE || root->kind == E_DEREFERENCE || root->kind == E_ELEMENT;
    if (!has_address || (value->kind == E_FIELD && value->field.bit_width))
        return fail(checker, span, "this has no address");
    Space space = root->kind == E_DEREFERENCE ? operand(root, 0)->type->space : SPACE_KERNEL;
    return expr_of(checker, E_ADDRESS, type_pointer(checker->arena, value->type, space), span,
                   value, NULL);
}

// On an unsigned operand, - and ~ wrap at its own width.
static Expr *invert(Checker *checker, Operator op, Expr *value, Span span)
{
    const Type *type = value->type->kind == TY_BOOL ? &type_int8 : value->type;
    uint64_t number = op == OP_NEGATE ? -value->number : ~value->number;
    if (value->is_literal) {
        bool was_negative = type->is_signed && (int64_t)value->number < 0;
        return expr_literal(checker, number,
                            op == OP_NEGATE && !was_negative && (int64_t)number < 0, span);
    }
    Expr *expr = value->kind == E_CONSTANT
                     ? expr_constant(checker, &type_int64, number, span)
                     : expr_of(checker, E_UNARY, &type_int64, span, value, NULL);
    expr->op = op;
    return type->is_signed
               ? expr
               : convert(checker, convert(checker, expr, type_integer(type->size, false)),
                         &type_uint64);
}

Expr *check_unary(Checker *checker, const Node *node)
{
    Span span = span_of(checker, node);
    Expr *value = check_raw(checker, child(node, 0));
    if (is_poison(value))
        return value;
    if (node->op == OP_ADDRESS)
        return address_of(checker, value, span);
    if (node->op == OP_DEREFERENCE)
        return make_dereference(checker, value, span);
    if (node->op == OP_NOT)
        return make_binary(checker, OP_EQUAL, as_condition(checker, decay(checker, value)),
                           expr_constant(checker, &type_bool, 0, span), span);
    value = shed_pointer(checker, value);
    if (!type_is_integral(value->type))
        return fail(checker, span, "'%s' does not work on %s", operator_spelling(node->op),
                    describe(checker, value->type));
    return invert(checker, node->op, value, span);
}

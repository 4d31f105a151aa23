// Expressions.
#include <sys/param.h>

#include "codegen/gen.h"

Ref gen_word(Gen *gen, const Expr *expr)
{
    return value_load(gen, gen_expr(gen, expr), expr->span);
}

Ref gen_slot(Gen *gen, const Expr *expr)
{
    return value_slot(gen, gen_expr(gen, expr), expr->span);
}

static void store_literal(Gen *gen, Ref destination, const Expr *literal, const Type *type)
{
    size_t length = MIN(strlen(literal->text), type->size - 1);
    size_t size = type_is_wide(type) ? length + 1 : type->size;
    for (size_t at = 0; at < size; at += 8) {
        uint64_t bytes = 0;
        if (at < length)
            memcpy(&bytes, literal->text + at, MIN(8, length - at));
        ir_store(gen, destination, at, word(gen, bytes));
    }
}

static void gen_into_as(Gen *gen, Ref destination, const Expr *expr, const Type *type)
{
    if (expr->kind == E_STRING && type->kind == TY_STRING) {
        store_literal(gen, destination, expr, type);
    } else if (expr->kind == E_TUPLE) {
        for (size_t i = 0; i < expr->operands.count; i++) {
            Field field = type->fields.at[i];
            if (field.name)
                type_find_field(type, expr->type->fields.at[i].name, &field);
            gen_into_as(gen, ir_at(gen, destination, field.offset), operand(expr, i), field.type);
        }
    } else if (expr->kind == E_ZERO) {
        gen_zero(gen, destination, type);
    } else if (expr->kind == E_CONVERT && !type_is_scalar(type) && type_equal(expr->type, type)) {
        gen_into_as(gen, destination, operand(expr, 0), type);
    } else if (expr->kind == E_CALL && expr->builtin->emit_into && type_equal(expr->type, type)) {
        expr->builtin->emit_into(gen, destination, expr);
    } else {
        gen_convert_into(gen, destination, gen_expr(gen, expr), type, expr->span);
    }
}

// Builds the value in place, so the expression must not read what `destination` holds.
void gen_into(Gen *gen, Ref destination, const Expr *expr)
{
    gen_into_as(gen, destination, expr, expr->type);
}

static Value gen_built(Gen *gen, const Expr *expr)
{
    Ref memory = gen_temporary(gen, expr->type);
    gen_into(gen, memory, expr);
    return in_slot(memory, expr->type);
}

static Ref negate_if(Gen *gen, Ref value, Ref sign)
{
    return ir_op(gen, LLVMSub, ir_op(gen, LLVMXor, value, sign), sign);
}

// BPF divides only unsigned numbers before its version 4.
static Ref divide(Gen *gen, const Expr *expr, Ref left, Ref right)
{
    Ref left_sign = expr->is_signed ? ir_opn(gen, LLVMAShr, left, 63) : word(gen, 0);
    Ref right_sign = expr->is_signed ? ir_opn(gen, LLVMAShr, right, 63) : word(gen, 0);
    Ref result = ir_cell(gen, word(gen, 1));
    Block after = ir_if(gen, ir_nonzero(gen, right));
    Ref magnitude = ir_op(gen, expr->op == OP_DIVIDE ? LLVMUDiv : LLVMURem,
                          negate_if(gen, left, left_sign), negate_if(gen, right, right_sign));
    ir_store(
        gen, result, 0,
        negate_if(gen, magnitude,
                  expr->op == OP_DIVIDE ? ir_op(gen, LLVMXor, left_sign, right_sign) : left_sign));
    after = ir_else(gen, after);
    if (!LLVMIsAConstantInt(right) || LLVMIsNull(right))
        gen_count(gen, (Counter){"division_by_zero", gen->site->probe,
                                 "this divided by zero, and gave 1", expr->span});
    ir_end(gen, after);
    return ir_load(gen, result, 0);
}

Ref gen_arithmetic(Gen *gen, const Expr *expr, Ref left, Ref right)
{
    static const LLVMOpcode opcodes[] = {
        [OP_ADD] = LLVMAdd,        [OP_SUBTRACT] = LLVMSub,     [OP_MULTIPLY] = LLVMMul,
        [OP_BIT_AND] = LLVMAnd,    [OP_BIT_OR] = LLVMOr,        [OP_BIT_XOR] = LLVMXor,
        [OP_SHIFT_LEFT] = LLVMShl, [OP_SHIFT_RIGHT] = LLVMLShr,
    };
    static const LLVMIntPredicate relations[][2] = {
        {LLVMIntEQ, LLVMIntEQ},   {LLVMIntNE, LLVMIntNE},   {LLVMIntULT, LLVMIntSLT},
        {LLVMIntULE, LLVMIntSLE}, {LLVMIntUGT, LLVMIntSGT}, {LLVMIntUGE, LLVMIntSGE},
    };
    if (expr->op >= OP_EQUAL)
        return ir_word(gen,
                       ir_is(gen, relations[expr->op - OP_EQUAL][expr->is_signed], left, right));
    if (expr->op == OP_DIVIDE || expr->op == OP_MODULO)
        return divide(gen, expr, left, right);
    return ir_op(gen, opcodes[expr->op], left,
                 expr->op >= OP_SHIFT_LEFT ? ir_opn(gen, LLVMAnd, right, 63) : right);
}

static Ref gen_binary(Gen *gen, const Expr *expr)
{
    const Type *type = operand(expr, 0)->type;
    if (!type_is_scalar(type) || type_is_text(type)) {
        Ref equal = gen_equal(gen, operand(expr, 0), operand(expr, 1));
        return ir_word(gen, expr->op == OP_EQUAL ? equal : ir_not(gen, equal));
    }
    Ref left = gen_word(gen, operand(expr, 0));
    return gen_arithmetic(gen, expr, left, gen_word(gen, operand(expr, 1)));
}

static Value part_of(Gen *gen, Value owner, const Type *type, Ref offset)
{
    Value part = {
        .type = type, .place = owner.place, .space = owner.space, .pointer = owner.pointer};
    part.ref = owner.place == IN_TRACED ? ir_op(gen, LLVMAdd, owner.ref, offset)
                                        : ir_index(gen, owner.ref, offset);
    if (owner.place == IN_SLOT && owner.type->kind != TY_TUPLE)
        part.place = IN_STRUCT;
    return part;
}

static Value gen_field(Gen *gen, const Expr *expr)
{
    Value owner = gen_expr(gen, operand(expr, 0));
    if (owner.place == IN_TRACED && owner.type->kind == TY_TUPLE)
        owner = in_slot(value_slot(gen, owner, expr->span), owner.type);
    Value field = part_of(gen, owner, expr->type, word(gen, expr->field.offset));
    field.bit_offset = expr->field.bit_offset;
    field.bit_width = expr->field.bit_width;
    return field;
}

static Value gen_index(Gen *gen, const Expr *expr)
{
    Value owner = gen_expr(gen, operand(expr, 0));
    Ref index = gen_word(gen, operand(expr, 1));
    if (expr->number && !LLVMIsAConstantInt(index)) {
        gen_count_if(gen, ir_isn(gen, LLVMIntUGE, index, expr->number),
                     (Counter){"out_of_bounds", gen->site->probe,
                               "this index was past the end, so the last element was read",
                               expr->span});
        index = ir_bounded(gen, index, expr->number - 1);
    } else if (owner.place != IN_TRACED && !expr->number) { // a flexible member of a copied struct
        owner = (Value){value_address(gen, owner, expr->span), owner.type, IN_TRACED, SPACE_KERNEL};
    }
    return part_of(gen, owner, expr->type, ir_opn(gen, LLVMMul, index, expr->type->size));
}

Value gen_expr(Gen *gen, const Expr *expr)
{
    const Type *type = expr->type;
    switch (expr->kind) {
    case E_CONSTANT:
        return in_register(word(gen, expr->number), type);
    case E_ZERO:
        return type_is_scalar(type) ? in_register(word(gen, 0), type) : gen_built(gen, expr);
    case E_STRING:
    case E_TUPLE:
        return gen_built(gen, expr);
    case E_VARIABLE:
        return in_slot(variable_address(gen, expr->variable), type);
    case E_ELEMENT:
        return gen_element(gen, expr);
    case E_PARAMETER:
        return gen_parameter(gen, expr->parameter, expr->span);
    case E_CALL:
        return expr->builtin->emit ? expr->builtin->emit(gen, expr) : gen_built(gen, expr);
    case E_FIELD:
        return gen_field(gen, expr);
    case E_INDEX:
        return gen_index(gen, expr);
    case E_DEREFERENCE:
        return (Value){gen_word(gen, operand(expr, 0)), type, IN_TRACED,
                       operand(expr, 0)->type->space, .pointer = &expr->span};
    case E_ADDRESS:
        return in_register(value_address(gen, gen_expr(gen, operand(expr, 0)), expr->span), type);
    case E_UNARY:
        return in_register(ir_op(gen, LLVMSub, word(gen, expr->op == OP_NEGATE ? 0 : -1),
                                 gen_word(gen, operand(expr, 0))),
                           type);
    case E_BINARY:
        return in_register(gen_binary(gen, expr), type);
    case E_CONVERT:
        return type_is_scalar(type)
                   ? gen_convert(gen, gen_expr(gen, operand(expr, 0)), type, expr->span)
                   : gen_built(gen, expr);
    default:
        return gen_control(gen, expr);
    }
}

static Ref typed_address(Gen *gen, const Expr *expr)
{
    if (expr->kind == E_DEREFERENCE)
        return gen_typed_pointer(gen, operand(expr, 0));
    Ref owner = expr->kind == E_FIELD ? typed_address(gen, operand(expr, 0)) : NULL;
    return owner ? ir_at(gen, owner, expr->field.offset) : NULL;
}

Ref gen_typed_pointer(Gen *gen, const Expr *expr)
{
    if (expr->type->kind == TY_STRUCT)
        return typed_address(gen, expr);
    if (expr->kind == E_ADDRESS)
        return typed_address(gen, operand(expr, 0));
    if (expr->kind == E_CONVERT)
        return gen_typed_pointer(gen, operand(expr, 0));
    if (expr->kind == E_PARAMETER && gen->site->mechanism->has_typed_context)
        return ir_pointer(
            gen, gen_context_word(gen, expr->parameter->pieces.at[0].steps.at[0].operand, 8));
    if (expr->kind == E_CALL && expr->builtin->flags & BUILTIN_TYPED)
        return ir_pointer(gen, HELPER0(gen, get_current_task_btf));
    if (expr->kind == E_VARIABLE && expr->variable->only_value)
        return gen_typed_pointer(gen, expr->variable->only_value);
    Ref address = typed_address(gen, expr);
    return address ? ir_pointer(gen, ir_load_shared(gen, address, 0, 8)) : NULL;
}

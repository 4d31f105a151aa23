// Equality and digests of values in memory. Both look only at the bytes that are in use, a word
// at a time, so a short string in a large buffer costs little.
#include <sys/param.h>

#include "codegen/gen.h"

// Non-zero if the word holds a NUL; its lowest set bit is in the first one.
static Ref nul_bits(Gen *gen, Ref bytes)
{
    Ref borrowed = ir_opn(gen, LLVMSub, bytes, 0x0101010101010101);
    return ir_opn(gen, LLVMAnd, ir_op(gen, LLVMAnd, borrowed, ir_opn(gen, LLVMXor, bytes, -1)),
                  0x8080808080808080);
}

static Ref through_first_nul(Gen *gen, Ref bytes, Ref nuls)
{
    return ir_op(gen, LLVMAnd, bytes, ir_op(gen, LLVMXor, nuls, ir_opn(gen, LLVMSub, nuls, 1)));
}

static Ref word_at(Gen *gen, Ref base, const Loop *loop)
{
    return ir_load(gen, ir_index(gen, base, ir_opn(gen, LLVMShl, loop->index, 3)), 0);
}

static Ref words_differ(Gen *gen, Ref a, Ref b, size_t size)
{
    Ref difference = word(gen, 0);
    if (size <= NARROW_SIZE) {
        for (size_t at = 0; at < size; at += 8)
            difference = ir_op(gen, LLVMOr, difference,
                               ir_op(gen, LLVMXor, ir_load(gen, a, at), ir_load(gen, b, at)));
        return difference;
    }
    Ref sum = ir_cell(gen, difference);
    Loop loop = ir_loop(gen, round_up(size, 8) / 8);
    ir_store(gen, sum, 0,
             ir_op(gen, LLVMOr, ir_load(gen, sum, 0),
                   ir_op(gen, LLVMXor, word_at(gen, a, &loop), word_at(gen, b, &loop))));
    ir_end_loop(gen, &loop);
    return ir_load(gen, sum, 0);
}

// Ones in the first `count` bytes of a word, for a count below 8.
static Ref first_bytes(Gen *gen, Ref count)
{
    Ref bits = ir_opn(gen, LLVMShl, ir_opn(gen, LLVMAnd, count, 7), 3);
    return ir_opn(gen, LLVMSub, ir_op(gen, LLVMShl, word(gen, 1), bits), 1);
}

// In their first `count` bytes, unless that is NULL.
static Ref strings_differ(Gen *gen, Value a, Value b, Ref count)
{
    size_t size = MIN(a.type->size, b.type->size);
    if (!count && !type_is_wide(a.type) && !type_is_wide(b.type))
        return words_differ(gen, a.ref, b.ref, size);
    Ref difference = ir_cell(gen, word(gen, 0));
    Loop loop = ir_loop(gen, round_up(size, 8) / 8);
    Ref ours = word_at(gen, a.ref, &loop), nuls = nul_bits(gen, ours);
    Ref here = through_first_nul(gen, ir_op(gen, LLVMXor, ours, word_at(gen, b.ref, &loop)), nuls);
    if (count) {
        Block more = ir_if(gen, ir_is(gen, LLVMIntEQ, ir_opn(gen, LLVMLShr, count, 3), loop.index));
        ir_store(gen, difference, 0, ir_op(gen, LLVMAnd, here, first_bytes(gen, count)));
        ir_goto(gen, loop.done);
        ir_end(gen, more);
    }
    ir_store(gen, difference, 0, here);
    ir_goto_if(gen, ir_nonzero(gen, ir_op(gen, LLVMOr, here, nuls)), loop.done);
    ir_end_loop(gen, &loop);
    return ir_load(gen, difference, 0);
}

static Ref values_differ(Gen *gen, Ref a, Ref b, const Type *type)
{
    if (type->kind == TY_STRING)
        return strings_differ(gen, in_slot(a, type), in_slot(b, type), NULL);
    if (type->kind == TY_TUPLE) {
        Ref difference = word(gen, 0);
        EACH (field, type->fields)
            difference = ir_op(gen, LLVMOr, difference,
                               values_differ(gen, ir_at(gen, a, field->offset),
                                             ir_at(gen, b, field->offset), field->type));
        return difference;
    }
    if (!type_is_wide(type))
        return words_differ(gen, a, b, type_slot_size(type));
    Ref digests = gen_bytes(gen, 32);
    gen_digest(gen, digests, a, type);
    gen_digest(gen, ir_at(gen, digests, 16), b, type);
    return words_differ(gen, digests, ir_at(gen, digests, 16), 16);
}

Value gen_text(Gen *gen, const Expr *expr)
{
    Value value = gen_expr(gen, expr);
    if (value.type->kind == TY_NAME || value.place != IN_SLOT)
        return gen_convert(gen, value, type_string(gen->arena, value.type->size), expr->span);
    return value;
}

static bool assigns(const Expr *expr)
{
    if (!expr)
        return false;
    EACH (each, expr->operands)
        if (assigns(*each))
            return true;
    return expr->kind == E_ASSIGN;
}

// A variable is compared where it lies, unless the other side can change it first.
static Value held(Gen *gen, Value value, const Expr *other)
{
    return assigns(other) ? gen_convert(gen, value, value.type, other->span) : value;
}

Ref gen_texts_differ(Gen *gen, const Expr *left, const Expr *right, const Expr *count)
{
    Value first = held(gen, gen_text(gen, left), right), second = gen_text(gen, right);
    return ir_nonzero(gen, strings_differ(gen, first, second, count ? gen_word(gen, count) : NULL));
}

Ref gen_equal(Gen *gen, const Expr *left, const Expr *right)
{
    if (left->kind == E_STRING)
        return gen_equal(gen, right, left);
    if (left->type->kind == TY_NAME && (right->kind == E_STRING || right->type->kind == TY_NAME)) {
        Ref name = gen_word(gen, left);
        return ir_is(gen, LLVMIntEQ, name,
                     right->kind == E_STRING ? gen_name(gen, right->text) : gen_word(gen, right));
    }
    if (type_is_text(left->type))
        return ir_not(gen, gen_texts_differ(gen, left, right, NULL));
    Ref first = held(gen, in_slot(gen_slot(gen, left), left->type), right).ref;
    return ir_not(gen, values_differ(gen, first, gen_slot(gen, right), left->type));
}

// Two lanes with secret seeds. Each step is one-to-one, and the lanes take a word's bytes in
// opposite orders, so no difference in the input can cancel in both.
static void absorb(Gen *gen, const Ref lanes[2], Ref bytes)
{
    static const uint64_t multipliers[] = {0x9e3779b97f4a7c15, 0xd6e8feb86659fd93};
    for (int i = 0; i < 2; i++) {
        Ref input = i ? ir_intrinsic(gen, "llvm.bswap", bytes) : bytes;
        Ref mixed = ir_opn(gen, LLVMMul,
                           ir_op(gen, i ? LLVMAdd : LLVMXor, ir_load(gen, lanes[i], 0), input),
                           multipliers[i]);
        ir_store(gen, lanes[i], 0,
                 ir_op(gen, LLVMXor, mixed, ir_opn(gen, LLVMLShr, mixed, 29 + 3 * i)));
    }
}

static void absorb_string(Gen *gen, const Ref lanes[2], Ref text, const Type *type)
{
    Loop loop = ir_loop(gen, type_slot_size(type) / 8);
    Ref bytes = word_at(gen, text, &loop), nuls = nul_bits(gen, bytes);
    absorb(gen, lanes, through_first_nul(gen, bytes, nuls));
    ir_goto_if(gen, ir_nonzero(gen, nuls), loop.done);
    ir_end_loop(gen, &loop);
}

static void absorb_value(Gen *gen, const Ref lanes[2], Ref value, const Type *type)
{
    if (type->kind == TY_TUPLE) {
        EACH (field, type->fields)
            absorb_value(gen, lanes, ir_at(gen, value, field->offset), field->type);
    } else if (type->kind == TY_STRING) {
        absorb_string(gen, lanes, value, type);
    } else if (type_slot_size(type) == 8) {
        absorb(gen, lanes, ir_load(gen, value, 0));
    } else {
        size_t header = type->kind == TY_STACK ? sizeof(StackHeader) : 8;
        Ref size = type_is_wide(type)
                       ? ir_opn(gen, LLVMAdd, ir_load_sized(gen, value, 0, 4), header)
                       : word(gen, type_slot_size(type));
        Loop loop = ir_loop(gen, type_slot_size(type) / 8);
        Ref bytes = word_at(gen, value, &loop),
            left = ir_op(gen, LLVMSub, size, ir_opn(gen, LLVMShl, loop.index, 3));
        Block more = ir_if(gen, ir_isn(gen, LLVMIntSLE, left, 8));
        absorb(
            gen, lanes,
            ir_op(gen, LLVMShl, bytes, ir_opn(gen, LLVMAnd, ir_opn(gen, LLVMMul, left, -8), 63)));
        ir_goto(gen, loop.done);
        ir_end(gen, more);
        absorb(gen, lanes, bytes);
        ir_end_loop(gen, &loop);
    }
}

void gen_digest(Gen *gen, Ref destination, Ref value, const Type *type)
{
    uint64_t seed = gen->options->seed;
    const Ref lanes[] = {ir_cell(gen, word(gen, seed)),
                         ir_cell(gen, word(gen, __builtin_bswap64(seed) * 31))};
    absorb_value(gen, lanes, value, type);
    ir_store(gen, destination, 0, ir_load(gen, lanes[0], 0));
    ir_store(gen, destination, 8, ir_load(gen, lanes[1], 0));
}

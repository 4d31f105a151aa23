#include "system/location.h"

#include <sys/param.h>

#include "base/text.h"

const Absence absent_optimized_out = {
    .brief = "(optimized out)",
    .reason = "is optimized out here",
};
const Absence absent_floating_point = {
    .brief = "(floating point)",
    .reason = "is in a floating-point register, which BPF cannot read",
};
const Absence absent_too_complex = {
    .brief = "(unknown)",
    .reason = "has a DWARF location that sonde cannot evaluate",
};
const Absence absent_convention = {
    .brief = "(unknown)",
    .reason = "is passed in a way that the debug information does not describe",
};
const Absence absent_32_bit = {
    .brief = "(32-bit)",
    .reason = "is in a 32-bit program, whose calling conventions sonde does not know",
};

void piece_add(Arena *arena, Piece *piece, StepKind kind, int64_t operand)
{
    PUSH(arena, piece->steps, {kind, 8, operand});
}

void piece_add_offset(Arena *arena, Piece *piece, int64_t offset)
{
    piece_add(arena, piece, STEP_CONSTANT, offset);
    piece_add(arena, piece, STEP_ADD, 0);
}

Piece piece_of_context(Arena *arena, int offset, size_t size)
{
    Piece piece = {0};
    PUSH(arena, piece.steps, {STEP_CONTEXT, size, offset});
    return piece;
}

Piece piece_in_memory(Arena *arena, int register_offset, int64_t offset, size_t size)
{
    Piece piece = piece_of_context(arena, register_offset, 8);
    piece_add_offset(arena, &piece, offset);
    piece.in_memory = true;
    piece.size = size;
    return piece;
}

void parameter_add_padding(Arena *arena, Parameter *parameter, size_t size)
{
    for (size_t done = 0; done < size; done += 8) {
        Piece piece = {.size = MIN(8, size - done)};
        piece_add(arena, &piece, STEP_CONSTANT, 0);
        PUSH(arena, parameter->pieces, piece);
    }
}

Parameter parameter_of(Arena *arena, const char *name, const Type *type, Piece piece)
{
    Parameter parameter = {.name = name, .type = type};
    PUSH(arena, parameter.pieces, piece);
    return parameter;
}

const Parameter *parameter_find(const Parameters *parameters, const char *name)
{
    EACH (parameter, *parameters)
        if (same(parameter->name, name))
            return parameter;
    return NULL;
}

static bool same_piece(const Piece *a, const Piece *b)
{
    return a->in_memory == b->in_memory && a->size == b->size && a->steps.count == b->steps.count &&
           !memcmp(a->steps.at, b->steps.at, a->steps.count * sizeof(Step));
}

// Typedefs and characters change what a member or a default line means, though not the type.
static bool same_meaning(const Type *a, const Type *b)
{
    if (a->is_char != b->is_char || same(a->alias, "ktime_t") != same(b->alias, "ktime_t"))
        return false;
    return a->kind != TY_POINTER || same_meaning(a->target, b->target);
}

bool parameter_same_layout(const Parameter *a, const Parameter *b)
{
    if (!a || !b)
        return a == b;
    if (a->absence || b->absence)
        return a->absence == b->absence;
    if (a->pieces.count != b->pieces.count || a->saved_at_entry != b->saved_at_entry ||
        !type_equal(a->type, b->type) || !same_meaning(a->type, b->type))
        return false;
    for (size_t i = 0; i < a->pieces.count; i++)
        if (!same_piece(&a->pieces.at[i], &b->pieces.at[i]))
            return false;
    return true;
}

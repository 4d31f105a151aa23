#include "system/location.h"

#include "base/text.h"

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
    if (!a || !b || a->problem || b->problem)
        return a == b || (a && b && same(a->problem, b->problem));
    if (a->pieces.count != b->pieces.count || a->saved_at_entry != b->saved_at_entry ||
        !type_equal(a->type, b->type) || !same_meaning(a->type, b->type))
        return false;
    for (size_t i = 0; i < a->pieces.count; i++)
        if (!same_piece(&a->pieces.at[i], &b->pieces.at[i]))
            return false;
    return true;
}

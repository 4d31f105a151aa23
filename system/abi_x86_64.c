// The calling conventions of x86-64: System V's for C and C++, and Go's internal one.
#include <asm/ptrace.h>
#include <sys/param.h>

#include "base/text.h"
#include "system/arch.h"

enum { WORD = 8, VECTOR_ARGUMENTS = 8, GO_VECTOR_ARGUMENTS = 15, DEEPEST_TYPE = 16 };

// Of two that share a word, the later one here wins.
typedef enum {
    CLASS_PADDING,
    CLASS_VECTOR_REST, // the upper half of a vector register
    CLASS_VECTOR,
    CLASS_INTEGER,
    CLASS_X87,
    CLASS_MEMORY,
    CLASS_UNKNOWN,
} Class;

typedef struct {
    Class words[2];
} Classes;

// What the values so far have taken.
typedef struct {
    size_t integers, vectors, stack;
} Taken;

static size_t alignment_of(const Type *type, int depth)
{
    if (!depth)
        return 1;
    if (type->kind == TY_ARRAY && !type->is_vector)
        return MAX(type->alignment, alignment_of(type->target, depth - 1));
    if (type->kind != TY_STRUCT)
        return MAX(type->size / (type->is_complex ? 2 : 1), 1);

    size_t natural = 1;
    bool is_packed = false;
    EACH (field, *type_fields(type)) {
        size_t alignment = alignment_of(field->type, depth - 1);
        is_packed |= !field->bit_width && (field->offset % alignment || type->size % alignment);
        natural = MAX(natural, alignment);
    }
    return MAX(type->alignment, is_packed ? 1 : natural);
}

static void mark(Classes *classes, size_t offset, size_t size, Class class)
{
    for (size_t word = offset / WORD; word < 2 && word * WORD < offset + size; word++)
        classes->words[word] = MAX(classes->words[word], class);
}

static void classify_at(const Type *type, size_t offset, Classes *classes, int depth)
{
    if (!type->size)
        return;

    if (!depth) {
        mark(classes, 0, WORD, CLASS_UNKNOWN);
    } else if (type->kind == TY_STRUCT) {
        EACH (field, *type_fields(type)) {
            size_t bytes = (field->bit_offset + field->bit_width + 7) / 8;
            if (field->bit_width)
                mark(classes, offset + field->offset, bytes, CLASS_INTEGER);
            else
                classify_at(field->type, offset + field->offset, classes, depth - 1);
        }
    } else if (offset % alignment_of(type, depth)) {
        mark(classes, 0, WORD, CLASS_MEMORY);
    } else if (type->kind == TY_ARRAY && !type->is_vector) {
        for (size_t i = 0; i < MIN(type->count, 2 * WORD); i++)
            classify_at(type->target, offset + i * type->target->size, classes, depth - 1);
    } else if (type->kind != TY_FLOAT && !type->is_vector) {
        mark(classes, offset, type->size, CLASS_INTEGER);
    } else if (type->size <= WORD || type->is_complex) {
        mark(classes, offset, type->size, CLASS_VECTOR);
    } else if (same(type->name, "long double") || same(type->name, "_Float64x")) {
        mark(classes, offset, type->size, CLASS_X87);
    } else {
        mark(classes, offset, WORD, CLASS_VECTOR);
        mark(classes, offset + WORD, WORD, CLASS_VECTOR_REST);
    }
}

// A wide vector is in a register or in memory, as the compiler's options have it.
static bool is_one_vector(const Type *type, int depth)
{
    if (type->kind == TY_STRUCT && type_fields(type)->count == 1 && depth)
        return is_one_vector(type->fields.at[0].type, depth - 1);
    return type->is_vector;
}

static Classes classify(const Type *type)
{
    Classes classes = {0};
    type_fields(type);
    if (type->passing == PASS_UNKNOWN || (type->size > 2 * WORD && is_one_vector(type, WORD)))
        classes.words[0] = CLASS_UNKNOWN;
    else if (type->size > 2 * WORD)
        classes.words[0] = CLASS_MEMORY;
    else
        classify_at(type, 0, &classes, DEEPEST_TYPE);

    if (classes.words[1] == CLASS_VECTOR_REST && classes.words[0] != CLASS_VECTOR)
        classes.words[1] = CLASS_VECTOR;
    return classes;
}

static size_t count_class(Classes classes, Class class)
{
    return (classes.words[0] == class) + (classes.words[1] == class);
}

static Piece stack_piece(Arena *arena, size_t offset)
{
    return piece_in_memory(arena, host_arch.stack_pointer,
                           host_arch.return_address_size + (int64_t)offset, 0);
}

static void place_in_registers(Arena *arena, Parameter *value, Classes classes,
                               const int *registers, size_t *taken)
{
    if (count_class(classes, CLASS_VECTOR))
        value->absence = &absent_floating_point;

    for (size_t word = 0; word * WORD < value->type->size; word++) {
        size_t size = MIN(WORD, value->type->size - word * WORD);
        if (classes.words[word] != CLASS_INTEGER) {
            parameter_add_padding(arena, value, size);
            continue;
        }
        Piece piece = piece_of_context(arena, registers[(*taken)++], WORD);
        piece.size = size;
        PUSH(arena, value->pieces, piece);
    }
}

static void place_value(Arena *arena, Parameter *parameter, Classes classes, Taken *taken)
{
    size_t integers = taken->integers + count_class(classes, CLASS_INTEGER);
    size_t vectors = taken->vectors + count_class(classes, CLASS_VECTOR);
    bool may_be_in_registers = MAX(classes.words[0], classes.words[1]) < CLASS_X87;
    if (may_be_in_registers && integers <= host_arch.argument_count &&
        vectors <= VECTOR_ARGUMENTS) {
        taken->vectors = vectors;
        place_in_registers(arena, parameter, classes, host_arch.arguments, &taken->integers);
        return;
    }

    taken->stack = round_up(taken->stack, MAX(alignment_of(parameter->type, DEEPEST_TYPE), WORD));
    PUSH(arena, parameter->pieces, stack_piece(arena, taken->stack));
    taken->stack += parameter->type->size;
}

static void place_by_reference(Arena *arena, Parameter *parameter, Taken *taken)
{
    Parameter pointer = {.type = &type_uint64};
    place_value(arena, &pointer, classify(pointer.type), taken);

    Piece piece = pointer.pieces.at[0];
    if (piece.in_memory)
        piece_add(arena, &piece, STEP_LOAD, 0);
    piece.in_memory = true;
    piece.size = 0;
    PUSH(arena, parameter->pieces, piece);
}

// Returns whether the caller passes the place for it, which then comes back in ax.
static bool place_result(Arena *arena, Parameter *result)
{
    static const int registers[] = {offsetof(struct pt_regs, rax), offsetof(struct pt_regs, rdx)};
    const Type *type = result->type;
    Classes classes = classify(type);

    if (count_class(classes, CLASS_UNKNOWN)) {
        result->absence = &absent_convention;
        return false;
    }
    bool is_x87_pair = type->is_complex && strstr(type->name, "long double");
    if (type->passing == PASS_BY_REFERENCE ||
        (count_class(classes, CLASS_MEMORY) && !is_x87_pair)) {
        PUSH(arena, result->pieces, piece_in_memory(arena, host_arch.result, 0, 0));
        return true;
    }
    if (count_class(classes, CLASS_X87) || is_x87_pair)
        result->absence = type->is_union ? &absent_convention : &absent_floating_point;
    else
        place_in_registers(arena, result, classes, registers, &(size_t){0});
    return false;
}

Placement x86_64_place(Arena *arena, const Type *function, Space space)
{
    Placement placement = {.result = {.name = "retval", .type = function->target, .space = space}};
    Taken taken = {.integers = place_result(arena, &placement.result)};

    // Nothing can be said of what follows a value whose own place is unknown.
    bool is_lost = placement.result.absence == &absent_convention;
    EACH (field, function->fields) {
        Parameter parameter = {.name = field->name, .type = field->type, .space = space};
        Classes classes = classify(field->type);
        is_lost |= count_class(classes, CLASS_UNKNOWN) || field->type->kind == TY_VOID;
        // Compilers disagree on a 128-bit integer that does not find two registers.
        is_lost |= field->type->kind == TY_ARRAY && field->type->alignment > WORD &&
                   taken.integers + 2 > host_arch.argument_count;
        if (is_lost)
            parameter.absence = &absent_convention;
        else if (field->type->passing == PASS_BY_REFERENCE)
            place_by_reference(arena, &parameter, &taken);
        else
            place_value(arena, &parameter, classes, &taken);
        PUSH(arena, placement.parameters, parameter);
    }
    return placement;
}

// Go gives each scalar of a value a register, or else puts all of the value on the stack.
typedef struct {
    Arena *arena;
    Parameter *value;
    Taken taken;
    size_t covered; // bytes of the value
} GoValue;

static bool assign_go_registers(GoValue *go, const Type *type, size_t offset, int depth)
{
    if (!depth || (type->kind == TY_ARRAY && type->count > 1))
        return false;
    if (type->kind == TY_ARRAY)
        return !type->count || assign_go_registers(go, type->target, offset, depth - 1);
    if (type->kind == TY_STRUCT) {
        EACH (field, *type_fields(type))
            if (!assign_go_registers(go, field->type, offset + field->offset, depth - 1))
                return false;
        return true;
    }
    if (type->kind == TY_FLOAT) {
        go->value->absence = &absent_floating_point;
        go->taken.vectors += type->is_complex ? 2 : 1;
        return go->taken.vectors <= GO_VECTOR_ARGUMENTS;
    }
    if (go->taken.integers == host_arch.go_argument_count || offset < go->covered)
        return false;

    Piece piece = piece_of_context(go->arena, host_arch.go_arguments[go->taken.integers++], WORD);
    piece.size = type->size;
    parameter_add_padding(go->arena, go->value, offset - go->covered);
    PUSH(go->arena, go->value->pieces, piece);
    go->covered = offset + type->size;
    return true;
}

// Returns whether it is in registers.
static bool place_go_value(Arena *arena, Parameter *value, Taken *taken)
{
    const Type *type = value->type;
    Parameter trial = *value;
    GoValue go = {.arena = arena, .value = &trial, .taken = *taken};
    if (type->size && assign_go_registers(&go, type, 0, DEEPEST_TYPE) && go.covered <= type->size) {
        parameter_add_padding(arena, &trial, type->size - go.covered);
        *value = trial;
        *taken = go.taken;
        return true;
    }

    taken->stack = round_up(taken->stack, alignment_of(type, DEEPEST_TYPE));
    if (type->size)
        PUSH(arena, value->pieces, stack_piece(arena, taken->stack));
    taken->stack += type->size;
    return false;
}

// Several results are the members of one struct.
static Parameter join_go_results(Arena *arena, const Parameters *results)
{
    if (results->count == 1)
        return results->at[0];

    Type *type = NEW(arena, Type, .kind = TY_STRUCT, .name = "struct {...}");
    Parameter joined = {.type = results->count ? type : &type_void, .space = SPACE_USER};
    EACH (result, *results) {
        size_t offset = round_up(type->size, WORD);
        parameter_add_padding(arena, &joined, offset - type->size);
        EACH (piece, result->pieces) {
            PUSH(arena, joined.pieces, *piece);
            if (!piece->size)
                LAST(joined.pieces).size = result->type->size;
        }

        const char *name = result->name + (*result->name == '~'); // `~r0` has none in the source
        PUSH(arena, type->fields, {.name = name, .type = result->type, .offset = offset});
        type->size = offset + result->type->size;
        if (result->absence)
            joined.absence = result->absence;
    }
    return joined;
}

Placement x86_64_place_go(Arena *arena, const Fields *parameters, const Fields *results)
{
    Placement placement = {0};
    Taken taken = {0};
    size_t spilled = 0; // the caller also leaves room for what it passes in registers
    EACH (field, *parameters) {
        Parameter parameter = {.name = field->name, .type = field->type, .space = SPACE_USER};
        if (place_go_value(arena, &parameter, &taken))
            spilled =
                round_up(spilled, alignment_of(field->type, DEEPEST_TYPE)) + field->type->size;
        PUSH(arena, placement.parameters, parameter);
    }

    Parameters placed = {0};
    taken = (Taken){.stack = round_up(taken.stack, WORD)};
    EACH (field, *results) {
        Parameter result = {.name = field->name, .type = field->type, .space = SPACE_USER};
        place_go_value(arena, &result, &taken);
        PUSH(arena, placed, result);
    }

    placement.result = join_go_results(arena, &placed);
    placement.result.name = "retval";
    placement.stack_bytes = round_up(taken.stack, WORD) + round_up(spilled, WORD);
    return placement;
}

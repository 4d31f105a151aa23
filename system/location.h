// Where a probe's argument lives, as a program for a tiny stack machine. Calling conventions,
// tracepoint fields, USDT operands and DWARF all come down to this, and codegen runs only this.
#pragma once

#include "base/type.h"

typedef enum {
    STEP_CONTEXT,         // push `size` bytes of the probe's context, at offset `operand`
    STEP_CONTEXT_ADDRESS, // push the address of the context
    STEP_CONSTANT,        // push `operand`
    STEP_LOAD,            // replace an address with the `size` bytes there
    STEP_AFTER_RETURN,    // replace the register at `operand` with what a return makes of it
    STEP_ADD,             // the rest replace two values with one
    STEP_SUBTRACT,
    STEP_MULTIPLY,
    STEP_AND,
    STEP_OR,
    STEP_SHIFT_LEFT,
    STEP_SHIFT_RIGHT,
    STEP_SHIFT_RIGHT_SIGNED,
} StepKind;

typedef struct {
    StepKind kind;
    uint32_t size;
    int64_t operand;
} Step;

typedef struct {
    VEC(Step) steps;
    bool in_memory; // the steps give the piece's address, not its value
    uint32_t size;  // of a piece that is only a part of the value
} Piece;

// Why a value cannot be had.
typedef struct {
    const char *brief;  // what a default line shows in its place
    const char *reason; // follows the value's name in an error
} Absence;

extern const Absence absent_optimized_out, absent_floating_point, absent_too_complex,
    absent_convention, absent_32_bit;

typedef struct {
    const char *name;
    const Type *type;
    VEC(Piece) pieces;
    Space space;             // of the memory that the pieces refer to
    bool saved_at_entry;     // read when the function was entered, and kept until it returns
    const Absence *absence;  // in place of pieces
    const char *declaration; // how `-lv` shows it, if not by type and name
} Parameter;

typedef VEC(Parameter) Parameters;

void piece_add(Arena *arena, Piece *piece, StepKind kind, int64_t operand);
void piece_add_offset(Arena *arena, Piece *piece, int64_t offset);
Piece piece_of_context(Arena *arena, int offset, size_t size);
// The memory at `offset` from the address in a register.
Piece piece_in_memory(Arena *arena, int register_offset, int64_t offset, size_t size);
// Zeros, for the bytes between a struct's members.
void parameter_add_padding(Arena *arena, Parameter *parameter, size_t size);
Parameter parameter_of(Arena *arena, const char *name, const Type *type, Piece piece);
const Parameter *parameter_find(const Parameters *parameters, const char *name);
// Whether code compiled for one reads the other correctly.
bool parameter_same_layout(const Parameter *a, const Parameter *b);

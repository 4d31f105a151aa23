// A machine instruction, reduced to what probing asks of it: where control goes next, whether a
// breakpoint may replace it, and how it moves values about. Registers have their DWARF numbers.
#pragma once

#include "base/arena.h"

enum { NO_REGISTER = -1, MOST_TRACKED_REGISTERS = 64 };

typedef enum {
    FLOW_NEXT,
    FLOW_CALL,
    FLOW_RETURN,
    FLOW_JUMP,
    FLOW_BRANCH, // a jump on a condition
    FLOW_STOP,   // a trap
} Flow;

typedef enum {
    EFFECT_OTHER, // only `written` and `to` say what it changes
    EFFECT_NONE,
    EFFECT_COPY,    // the low bytes of `from` to `to`
    EFFECT_ADDRESS, // the address of `from` to `to`
    EFFECT_ADD,     // `from` to `to`
    EFFECT_MASK,    // `to` with the constant `from`
    EFFECT_PUSH,    // `from`
} Effect;

typedef enum { OPERAND_NONE, OPERAND_REGISTER, OPERAND_MEMORY, OPERAND_CONSTANT } OperandKind;

typedef struct {
    OperandKind kind;
    int base;      // the register itself, or that of an address; may be NO_REGISTER
    bool is_plain; // an address is just `base` plus `value`
    int64_t value;
    size_t size;
} Operand;

typedef struct {
    uint64_t address, end;
    Flow flow;
    uint64_t target;    // of a jump or call; 0 if it goes through a register or memory
    uint64_t reference; // an address that it spells out, or 0

    Effect effect;
    Operand to, from;
    uint64_t read, written; // a bit for each register

    bool is_unprobeable;     // the kernel refuses a uprobe here, or would run it wrongly
    bool changes_no_integer; // nothing that a probe can see: at most vector registers
} Instruction;

typedef VEC(Instruction) Instructions;
typedef struct Decoder Decoder;

// NULL if the library cannot be loaded, and then `*problem` says why.
Decoder *decoder_new(Arena *arena, const char **problem);
// Returns false if the bytes are no instruction.
bool decode(const Decoder *decoder, bool is_32_bit, const void *bytes, size_t size,
            uint64_t address, Instruction *instruction);

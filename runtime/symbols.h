// From addresses to names, and from stacks to frames.
#pragma once

#include "base/config.h"
#include "runtime/kernel_symbols.h"
#include "runtime/spaces.h"

typedef struct {
    uint64_t address, offset;
    const char *name;   // NULL if it is not known
    const char *module; // the file, for a user address
    const char *file;   // of the source; may be NULL
    int line;
    bool is_inlined;
} StackFrame;

typedef VEC(StackFrame) StackFrames;

typedef struct {
    System *system;
    Spaces *spaces;
    KernelSymbols *kernel;
    uint64_t clock_offsets[16]; // from each clock to the time of day
} Symbolizer;

Symbolizer *symbolizer_new(System *system);
// Appends the frames at an address, innermost first.
void symbolize(Symbolizer *symbolizer, const Config *config, const StackHeader *owner,
               uint64_t address, bool is_return_address, Arena *arena, StackFrames *frames);

typedef VEC(uint64_t) ReturnAddresses;

ReturnAddresses stack_addresses(Symbolizer *symbolizer, Arena *arena, const Type *type,
                                const void *stack);
StackFrames stack_frames(Symbolizer *symbolizer, const Config *config, Arena *arena,
                         const Type *type, const void *stack);
// Replaces the raw memory in a dw_ustack value by its return addresses, so that equal stacks are
// equal bytes.
void stack_unwind_in_place(Symbolizer *symbolizer, const Type *type, void *stack);

// unwind.c: `raw` is a struct pt_regs, and then a copy of the stack from its pointer up.
ReturnAddresses unwind(Symbolizer *symbolizer, Arena *arena, const StackHeader *raw, size_t most);

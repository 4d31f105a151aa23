// The machine code of a user program: where its functions lie, and which addresses are safe to
// probe. A breakpoint anywhere but at the start of an instruction changes what the program
// computes.
#pragma once

#include "system/binary.h"
#include "system/instruction.h"

// A function, or a part of one that lies by itself.
typedef struct {
    uint64_t start, end;
} Extent;

// Returns why no code can be decoded on this machine, or NULL.
const char *code_problem(System *system);
// By its symbol, or in a stripped file by its unwind information.
bool code_extent_at(Binary *binary, uint64_t address, Extent *extent);
bool code_instruction_at(Binary *binary, uint64_t address, Instruction *instruction);
// Returns false if some of the bytes are no instructions. Those before them are still listed.
bool code_decode(Binary *binary, Arena *arena, Extent extent, Instructions *instructions);

// The call frame information for an address, which the caller frees; or NULL.
Dwarf_Frame *code_frame_at(Binary *binary, uint64_t address);
// Whether that information says that more than a return address is on the stack.
bool code_has_frame_at(Binary *binary, uint64_t address);

// The first instruction of a function that runs once for each call, with the arguments and the
// stack as they came. Go runs its check of the stack again after the stack has grown.
uint64_t code_entry(Binary *binary, uint64_t start);
// Registers whose values at `address` the code is seen to use, a bit for each. There may be more.
uint64_t code_live_registers(Binary *binary, uint64_t address);
// Moves a probe past instructions that the kernel mishandles, where that changes nothing that the
// probe can see. Returns false if there is no such place.
bool code_settle(Binary *binary, uint64_t *address);
// The functions among which an IFUNC chooses; none if they are not in the file.
Addresses code_implementations(Binary *binary, Arena *arena, uint64_t resolver);

// The address of a variable, as the code at `place` finds it. Returns why there is none, or NULL.
const char *code_variable(Binary *binary, Arena *arena, const char *name, uint64_t place,
                          const Symbol **symbol, Piece *address);

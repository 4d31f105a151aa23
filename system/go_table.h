// The table of functions that Go's runtime keeps for itself, and that stripping leaves in place.
// It is read in the layouts of Go 1.18 and later.
#pragma once

#include "system/binary.h"

typedef struct {
    const char *name;
    uint64_t start, end;
    uint32_t argument_bytes; // that its caller sets aside on the stack
    bool is_assembly;
} GoFunction;

// NULL if the program has none.
const struct GoTable *go_table(Binary *binary);
// Whether Go's linker made the program, even one too old for its table to be read.
bool binary_is_go(Binary *binary);
bool go_function_at(Binary *binary, uint64_t address, GoFunction *function);
void go_add_symbols(Binary *binary);

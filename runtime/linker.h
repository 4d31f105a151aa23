// Links one BPF program out of a program's objects.
//
// libbpf's own object loader reads the kernel's BTF and probes the kernel's features for every
// object, which alone takes longer than all the rest of sonde's start-up; and it loads each
// program once, where fentry needs a copy for each function.
#pragma once

#include "runtime/program.h"

typedef struct Linker Linker;

// An instruction that loads something which is known only when the program is loaded.
typedef struct {
    size_t instruction;
    int storage; // or NO_STORAGE for the site's cookie
} Patch;

typedef struct {
    VEC(struct bpf_insn) instructions;
    VEC(uint32_t) function_starts;
    VEC(uint32_t) operation_starts; // those of them that are a table's, in order
    VEC(Patch) patches;
} Linked;

// The data sections of imported objects become further storages of the program.
Linker *linker_new(System *system, Arena *arena, Program *program);
// The program runs each of the functions in turn.
bool link_program(Linker *linker, Strings functions, Linked *linked, Diagnostics *diagnostics);

// prune.c
// Returns the new count. `notes` has an element for each instruction, which moves with it.
size_t prune_function(struct bpf_insn *code, const void **notes, size_t count);

// guard.c
void drop_guard_if_stack_is_small(System *system, Linked *linked);

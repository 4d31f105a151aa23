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
    VEC(Patch) patches;
} Linked;

// The data sections of imported objects become further storages of the program.
Linker *linker_new(System *system, Arena *arena, Program *program);
bool link_program(Linker *linker, const char *function, Linked *linked, Diagnostics *diagnostics);

// guard.c
void drop_guard_if_stack_is_small(System *system, Linked *linked);

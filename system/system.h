// What this machine has. Each part is read on first use, because most runs need few of them.
#pragma once

#include <sys/types.h>

#include "base/table.h"
#include "system/arch.h"

typedef struct {
    Arena *arena;
    const Arch *arch;

    Strings debug_folders;
    const char *function_list; // a file that replaces the kernel's list of traceable functions
    bool only_lists;           // so the list of functions can do without their addresses
    uint32_t features_known, features_present;

    struct KernelTypes *kernel_types;
    const struct Kallsyms *kallsyms;
    int describer; // a program that names kernel addresses
    struct KernelFunctions *kernel_functions;
    struct Tracefs *tracefs;
    struct Decoder *decoder;
    Table binaries;
    int cpus;
} System;

System *system_new(Arena *arena);
// One more than the highest number that a CPU can have.
int system_cpus(System *system);
// The inode of sonde's PID namespace, or 0 in the initial one.
uint64_t system_pid_namespace(void);
uint64_t system_clock(clockid_t clock);

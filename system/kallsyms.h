// The kernel's symbols, and which of its functions can be probed.
#pragma once

#include "system/system.h"

typedef struct {
    uint64_t address;
    const char *name;
    const char *module; // NULL in the kernel itself
} KernelSymbol;

typedef struct Kallsyms Kallsyms;

// The symbols as they are at this moment. With `only_modules`, those that can come and go.
const Kallsyms *kallsyms_read(Arena *arena, bool only_modules);
// The symbol that `address` lies in, or NULL.
const KernelSymbol *kallsyms_search(const Kallsyms *table, uint64_t address);

// These use one reading, which is made on first use.
// Why the symbols have no addresses, or NULL.
const char *kallsyms_problem(System *system);
// The first symbol of that name after `after`. `module` and `after` may be NULL.
const KernelSymbol *kallsyms_find(System *system, const char *module, const char *name,
                                  const KernelSymbol *after);
const KernelSymbol *kallsyms_at(System *system, uint64_t address);

// An address here is that of the function's ftrace call, which can be a little past its symbol,
// or 0 where the kernel is too old to say.
typedef struct KernelFunctions {
    KernelSymbol *at;
    size_t count, capacity;
} KernelFunctions;

const KernelFunctions *kernel_functions(System *system);
// kernel_lookup.c: these are quick for a few names. An address is 0 if the kernel does not tell it.
void kernel_addresses(const char *const *names, size_t count, uint64_t *addresses);
// Has the kernel name an address, which it does even when it hides the addresses of its symbols.
bool kernel_symbol_at(System *system, Arena *arena, uint64_t address, KernelSymbol *symbol);
// The address of a function outside the modules, if no other symbol has its name.
uint64_t kernel_sole_function(System *system, const char *name);

// What is wrong with naming this module in a probe, or NULL.
const char *kernel_module_problem(Arena *arena, const char *module);
// Whether a wildcard must pass the function by, because BPF or ftrace itself runs through it.
bool kernel_function_is_unsafe(const char *name);

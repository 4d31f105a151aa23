// The names of kernel addresses, as they were when an address was recorded.
//
// Within one epoch (base/type.h) no address belongs to two modules, so any reading of the kernel's
// symbols from that epoch can name it. The symbols are read again after a module has been loaded.
#pragma once

#include "runtime/program.h"
#include "system/kallsyms.h"

typedef struct KernelSymbols KernelSymbols;

KernelSymbols *kernel_symbols_new(System *system);
// From now on, `machine` tells of modules that come and go.
void kernel_symbols_watch(KernelSymbols *symbols, const MachineState *machine);
// Reads the symbols of modules that are new, before they can be unloaded.
void kernel_symbols_update(KernelSymbols *symbols);
bool kernel_symbols_find(KernelSymbols *symbols, Arena *arena, uint16_t epoch, uint64_t address,
                         KernelSymbol *found);

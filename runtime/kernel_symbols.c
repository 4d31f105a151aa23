#include "runtime/kernel_symbols.h"

// Of the modules alone. The addresses of older epochs stay numbers.
enum { MOST_READINGS = 16 };

typedef struct {
    Arena *arena;
    const Kallsyms *table;
    uint16_t epoch;
    bool is_sound; // the epoch did not change while it was made
} Reading;

struct KernelSymbols {
    System *system;
    const MachineState *machine;
    Reading whole, modules[MOST_READINGS];
    size_t module_readings;
    uint64_t loads_seen;
};

static void release(void *resource)
{
    KernelSymbols *symbols = resource;
    for (size_t i = 0; i < MOST_READINGS; i++)
        if (symbols->modules[i].arena)
            arena_free(symbols->modules[i].arena);
}

KernelSymbols *kernel_symbols_new(System *system)
{
    static const MachineState no_modules;
    KernelSymbols *symbols =
        NEW(system->arena, KernelSymbols, .system = system, .machine = &no_modules);
    arena_defer(system->arena, release, symbols);
    return symbols;
}

void kernel_symbols_watch(KernelSymbols *symbols, const MachineState *machine)
{
    symbols->machine = machine;
}

static uint16_t current_epoch(const KernelSymbols *symbols)
{
    return __atomic_load_n(&symbols->machine->module_epoch, __ATOMIC_ACQUIRE);
}

static Reading read_symbols(KernelSymbols *symbols, Arena *arena, bool only_modules)
{
    symbols->loads_seen = __atomic_load_n(&symbols->machine->module_loads, __ATOMIC_ACQUIRE);
    Reading reading = {.arena = arena, .epoch = current_epoch(symbols)};
    reading.table = kallsyms_read(arena, only_modules);
    reading.is_sound = reading.epoch == current_epoch(symbols);
    return reading;
}

void kernel_symbols_update(KernelSymbols *symbols)
{
    if (!symbols->whole.table)
        symbols->whole = read_symbols(symbols, symbols->system->arena, false);
    if (symbols->loads_seen == __atomic_load_n(&symbols->machine->module_loads, __ATOMIC_ACQUIRE))
        return;

    Reading *oldest = &symbols->modules[symbols->module_readings++ % MOST_READINGS];
    if (oldest->arena)
        arena_free(oldest->arena);
    *oldest = read_symbols(symbols, arena_new(), true);
}

static void consider(const Reading *reading, uint16_t epoch, uint64_t address,
                     const KernelSymbol **best)
{
    const KernelSymbol *symbol = reading->table ? kallsyms_search(reading->table, address) : NULL;
    if (!symbol || (symbol->module && (!reading->is_sound || reading->epoch != epoch)))
        return;
    if (!*best || symbol->address > (*best)->address)
        *best = symbol;
}

bool kernel_symbols_find(KernelSymbols *symbols, Arena *arena, uint16_t epoch, uint64_t address,
                         KernelSymbol *found)
{
    kernel_symbols_update(symbols);
    const KernelSymbol *best = NULL;
    consider(&symbols->whole, epoch, address, &best);
    for (size_t i = 0; i < MOST_READINGS && (!best || best->module); i++)
        consider(&symbols->modules[i], epoch, address, &best);
    if (best) {
        *found = *best;
        return true;
    }

    // The list may hide its addresses.
    return (int64_t)address < 0 && kernel_symbol_at(symbols->system, arena, address, found) &&
           (!found->module || epoch == current_epoch(symbols));
}

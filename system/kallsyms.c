#include "system/kallsyms.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "system/tracefs.h"

// The kernel's own symbols come sorted. Only those after them, of modules and BPF, need sorting.
struct Kallsyms {
    VEC(KernelSymbol) symbols;
    size_t sorted_prefix;
};

// The list gives no sizes. A module's last symbol must not claim the module that comes next.
enum { LARGEST_LIST = 1 << 30, LARGEST_SYMBOL = 1 << 24, LARGEST_MODULE_SYMBOL = 1 << 16 };

// Three times as fast as strtoull, over some 200,000 lines.
static uint64_t take_address(char **line)
{
    uint64_t address = 0;
    char *at = *line;
    for (; *at > ' '; at++)
        address = address << 4 | ((*at & 15) + (*at > '9' ? 9 : 0));
    *line = at + (*at == ' ');
    return address;
}

// Parses `name` or `name [module]`.
static KernelSymbol take_name(char *line, uint64_t address)
{
    KernelSymbol symbol = {.address = address, .name = line};
    char *bracket = strchr(line, '[');
    if (bracket && bracket > line) {
        bracket[-1] = '\0';
        bracket[strcspn(bracket, "]")] = '\0';
        symbol.module = bracket + 1;
    }
    return symbol;
}

static int by_address(const void *a, const void *b)
{
    return ORDER(((const KernelSymbol *)a)->address, ((const KernelSymbol *)b)->address);
}

const Kallsyms *kallsyms_read(Arena *arena, bool only_modules)
{
    Kallsyms *table = arena_alloc(arena, sizeof *table);
    Arena *scratch = arena_new();
    char *cursor = read_file(only_modules ? scratch : arena, "/proc/kallsyms", LARGEST_LIST, NULL);
    if (cursor && only_modules) {
        const char *first_module = strchrnul(cursor, '[');
        const char *before = memrchr(cursor, '\n', first_module - cursor);
        cursor = arena_strdup(arena, before ? before + 1 : cursor);
    }
    arena_free(scratch);

    for (char *line; (line = next_line(&cursor));) {
        uint64_t address = take_address(&line);
        if (!line[0] || !line[1] || starts_with(line + 2, "__pfx_"))
            continue;
        bool in_order = !table->symbols.count || LAST(table->symbols).address <= address;
        table->sorted_prefix += in_order && table->sorted_prefix == table->symbols.count;
        PUSH(arena, table->symbols, take_name(line + 2, address));
    }

    if (table->sorted_prefix < table->symbols.count)
        qsort(table->symbols.at + table->sorted_prefix, table->symbols.count - table->sorted_prefix,
              sizeof(KernelSymbol), by_address);
    return table;
}

static const Kallsyms *kallsyms(System *system)
{
    if (!system->kallsyms)
        system->kallsyms = kallsyms_read(system->arena, false);
    return system->kallsyms;
}

const char *kallsyms_problem(System *system)
{
    const Kallsyms *table = kallsyms(system);
    if (table->symbols.count && LAST(table->symbols).address)
        return NULL;
    return "the kernel hides its addresses; that takes kernel.kptr_restrict below 2, and "
           "CAP_SYSLOG "
           "to undo";
}

const KernelSymbol *kallsyms_find(System *system, const char *module, const char *name,
                                  const KernelSymbol *after)
{
    EACH (symbol, kallsyms(system)->symbols)
        if ((!after || symbol > after) && same(symbol->name, name) &&
            (!module || same(symbol->module ? symbol->module : "vmlinux", module)))
            return symbol;
    return NULL;
}

static const KernelSymbol *last_at_or_before(const KernelSymbol *symbols, size_t low, size_t high,
                                             uint64_t address)
{
    size_t first = low;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (symbols[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low > first ? &symbols[low - 1] : NULL;
}

const KernelSymbol *kallsyms_search(const Kallsyms *table, uint64_t address)
{
    const KernelSymbol *symbols = table->symbols.at;
    const KernelSymbol *best = last_at_or_before(symbols, 0, table->sorted_prefix, address);
    const KernelSymbol *other =
        last_at_or_before(symbols, table->sorted_prefix, table->symbols.count, address);
    if (!best || (other && other->address > best->address))
        best = other;
    if (!best || (int64_t)best->address >= 0)
        return NULL;
    uint64_t largest = best->module ? LARGEST_MODULE_SYMBOL : LARGEST_SYMBOL;
    return address - best->address < largest ? best : NULL;
}

const KernelSymbol *kallsyms_at(System *system, uint64_t address)
{
    return kallsyms_search(kallsyms(system), address);
}

const char *kernel_module_problem(Arena *arena, const char *module)
{
    if (has_wildcard(module) || same(module, "vmlinux"))
        return NULL;
    if (!access(JOIN(arena, "/sys/module/", module, "/initstate"), F_OK))
        return NULL;
    if (!access(JOIN(arena, "/sys/module/", module), F_OK))
        return arena_printf(arena, "'%s' is built into this kernel, so leave the module out",
                            module);
    return arena_printf(arena, "the module '%s' is not loaded", module);
}

const KernelFunctions *kernel_functions(System *system)
{
    if (system->kernel_functions)
        return system->kernel_functions;
    Arena *arena = system->arena;
    KernelFunctions *functions = system->kernel_functions = arena_alloc(arena, sizeof *functions);
    char *cursor = NULL;
    if (!system->function_list && !system->only_lists)
        cursor = tracefs_read(system, arena, "available_filter_functions_addrs");
    bool has_addresses = cursor;
    if (system->function_list)
        cursor = read_file(arena, system->function_list, LARGEST_LIST, NULL);
    else if (!cursor)
        cursor = tracefs_read(system, arena, "available_filter_functions");
    for (char *line; (line = next_line(&cursor));) {
        uint64_t address = has_addresses ? take_address(&line) : 0;
        if (*line && !starts_with(line, "__ftrace_invalid_address__"))
            PUSH(arena, *functions, take_name(line, address));
    }
    return functions;
}

bool kernel_function_is_unsafe(const char *name)
{
    static const char *const patterns[] = {
        "rcu_*",
        "__rcu_*",
        "migrate_disable",
        "migrate_enable",
        "preempt_count_*",
        "__bpf_prog_e*",
        "bpf_prog_inc_misses_counter",
        "__bpf_tramp_e*",
        "bpf_dispatcher_*",
        "bpf_get_func_ip_*",
        "bpf_get_attach_cookie_*",
        "bpf_session_*",
        "kprobe_multi_link_*",
        "trace_call_bpf",
        "fprobe_*",
        "ftrace_ops_*",
        "default_idle*",
    };
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (*patterns[i] == *name && wildcard_match(patterns[i], name))
            return true;
    return strstr(name, "rethook_") || ends_with(name, "_cpu_idle") ||
           ends_with(name, "_safe_halt");
}

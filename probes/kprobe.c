// kprobe and kretprobe: finds kernel functions, and says where their values are.
#include "probes/attach.h"
#include "system/btf.h"
#include "system/kallsyms.h"

static bool is_return_probe(const Finder *finder)
{
    return finder->provider->result;
}

static const Mechanism *choose_mechanism(Finder *finder, bool anywhere)
{
    bool is_return = is_return_probe(finder);
    if (finder->listing)
        return kprobe_listing_mechanism(is_return);
    const Mechanism *mechanism = kprobe_mechanism(finder->system, is_return, anywhere);
    if (mechanism)
        return mechanism;

    finder->error =
        anywhere
            ? "this kernel has no kprobes, which an offset or address needs"
            : "this kernel cannot probe its functions: it has no kprobes, and it refuses fentry";
    finder->hint = "tracepoint, rawtracepoint, uprobe, usdt, profile and software probes need "
                   "neither; `sonde -l` lists them";
    return NULL;
}

static Site *add_function(Finder *finder, const Mechanism *mechanism, const KernelSymbol *function,
                          const char *suffix)
{
    const char *module = function->module ? function->module : "vmlinux";
    bool qualified = finder->parts.count > 1;
    Site *site =
        finder_add_named(finder, mechanism, function->name,
                         JOIN(finder->arena, finder->provider->name, ":", qualified ? module : "",
                              qualified ? ":" : "", function->name, suffix));
    site->module = function->module;
    site->address = function->address;
    return site;
}

static void find_address(Finder *finder, uint64_t address)
{
    const Mechanism *mechanism = choose_mechanism(finder, true);
    const KernelSymbol *symbol = kallsyms_at(finder->system, address);
    if (mechanism && !finder->unsafe)
        finder->error = "probing a bare address needs --unsafe";
    if (finder->error)
        return;
    Site *site = finder_add(finder, mechanism, symbol ? symbol->name : NULL, ":0x%lx", address);
    site->number = site->address = address;
    site->name_is_shared = true;
}

static void add_matches(Finder *finder, const Mechanism *mechanism, const char *pattern,
                        const char *suffix)
{
    System *system = finder->system;
    const char *module = finder->parts.count > 1 ? finder_part(finder, 0) : "*";
    KernelSymbol sole = {.name = pattern};
    if (finder->is_exact && !finder->listing && mechanism->has_registers &&
        !system->kernel_functions && !system->function_list)
        sole.address = kernel_sole_function(system, pattern);
    KernelFunctions candidates =
        sole.address ? (KernelFunctions){&sole, 1} : *kernel_functions(system);
    EACH (function, candidates) {
        if (!wildcard_match(pattern, function->name) ||
            !wildcard_match(module, function->module ? function->module : "vmlinux"))
            continue;
        if (!kernel_function_is_unsafe(function->name) || (finder->is_exact && finder->unsafe))
            add_function(finder, mechanism, function, suffix);
        else
            finder->missing = "BPF itself runs through that, so probing it can hang the machine; "
                              "name it exactly, with --unsafe";
    }
}

static void find(Finder *finder)
{
    const char *pattern = finder_part(finder, -1);
    uint64_t offset = 0, address;
    if (parse_number(pattern, &address)) {
        find_address(finder, address);
        return;
    }
    const char *suffix = finder_take_offset(finder, &pattern, &offset);
    const Mechanism *mechanism = finder->error ? NULL : choose_mechanism(finder, offset);
    if (!mechanism)
        return;
    add_matches(finder, mechanism, pattern, suffix);
    if (!finder->sites.count && !finder->missing && !finder->listing) {
        explain_missing_function(finder, finder->parts.count > 1 ? finder_part(finder, 0) : "*",
                                 pattern);
        if (finder->is_exact && finder->unsafe && !finder->error &&
            (mechanism = choose_mechanism(finder, true))) {
            finder->warning = finder->missing;
            add_function(finder, mechanism, &(KernelSymbol){.name = pattern}, suffix);
        }
    }
    EACH (site, finder->sites)
        (*site)->offset = offset;
    if (!finder->listing)
        mark_shared_names(finder);
}

static const char *why_no_prototype(Arena *arena, const Site *site)
{
    if (site->offset || site->number)
        return "arguments have names only at a function's first instruction";
    if (strstr(site->function, ".isra") || strstr(site->function, ".constprop") ||
        strstr(site->function, ".part"))
        return arena_printf(arena,
                            "the compiler changed how '%s' is called, and BTF does not say how",
                            site->function);
    if (site->name_is_shared)
        return arena_printf(
            arena, "several functions are called '%s', and BTF does not say which it describes",
            site->function);
    return arena_printf(arena, "BTF does not describe '%s'", site->function);
}

const Type *kernel_function_prototype(System *system, const Site *site)
{
    if (site->name_is_shared || site->number || site->offset || strchr(site->function, '.'))
        return NULL;
    return btf_function(kernel_btf(system, site->module), site->function);
}

void kernel_function_describe(System *system, Arena *arena, const Site *site, Signature *signature)
{
    const Type *prototype = kernel_function_prototype(system, site);
    if (starts_with(site->function, system->arch->syscall_prefix))
        signature->advice =
            arena_printf(arena,
                         "this function only unpacks registers; tracepoint:syscalls:sys_enter_%s "
                         "has the syscall's arguments",
                         site->function + strlen(system->arch->syscall_prefix));
    if (!prototype) {
        signature->problem = why_no_prototype(arena, site);
    } else if (site->mechanism->has_registers) {
        signature->parameters = system->arch->place(arena, prototype, SPACE_KERNEL).parameters;
        save_at_entry(site, &signature->parameters);
    } else {
        signature->parameters = trampoline_parameters(arena, prototype, 0);
    }
}

Parameter kernel_function_argument(System *system, Arena *arena, const Site *site, size_t index)
{
    if (site->mechanism->has_registers)
        return register_argument(system, arena, site, index);

    if (index >= FIRST_STACK_ARGUMENT)
        index -= FIRST_STACK_ARGUMENT - system->arch->argument_count;
    const Type *prototype = kernel_function_prototype(system, site);
    if (!prototype || index >= trampoline_words(prototype))
        return (Parameter){0};
    return parameter_of(arena, NULL, &type_int64, piece_of_context(arena, 8 * (int)index, 8));
}

Parameter kernel_function_result(System *system, Arena *arena, const Site *site)
{
    const Type *prototype = kernel_function_prototype(system, site);
    if (!site->mechanism->has_registers)
        return prototype ? trampoline_result(arena, prototype) : (Parameter){0};
    if (!prototype)
        return register_result(system, arena);
    return system->arch->place(arena, prototype, SPACE_KERNEL).result;
}

const Provider kprobe_provider = {
    "kprobe",
    "k",
    "kprobe:[MODULE:]FUNCTION[+OFFSET] or kprobe:ADDRESS",
    1,
    2,
    .is_listed = true,
    .has_function = true,
    .find = find,
    .describe = kernel_function_describe,
    .argument = kernel_function_argument,
};

const Provider kretprobe_provider = {
    "kretprobe",
    "kr",
    "kretprobe:[MODULE:]FUNCTION",
    1,
    2,
    .has_function = true,
    .has_integer_result = true,
    .find = find,
    .describe = kernel_function_describe,
    .argument = kernel_function_argument,
    .result = kernel_function_result,
};

// kprobe and kretprobe: kernel functions, by multi link where the kernel has it, else one by one,
// else through fentry.
#include <bpf/bpf.h>
#include <errno.h>
#include <sys/param.h>

#include "probes/attach.h"
#include "system/btf.h"
#include "system/features.h"
#include "system/kallsyms.h"

enum {
    PENDING_RETURNS = 8192, // calls that can be waiting to return, in the functions of one link
    LONGEST_LANDING_PAD = 5,
    MOST_ASKED_SINGLY = 2000, // past this, reading all of kallsyms is quicker
};

// The kernel finds a cookie by the function's own address, which with IBT is not its ftrace call's.
// `guess` is that of some symbol of this name, or 0.
static uint64_t link_address(Attacher *attacher, const Site *site, uint64_t guess)
{
    const KernelSymbol *symbol = NULL;
    if (!site->address)
        symbol = kallsyms_find(attacher->system, site->module, site->function, NULL);
    else if (site->address - guess < LONGEST_LANDING_PAD)
        return guess;
    else if (attacher->needs_cookies)
        symbol = kallsyms_at(attacher->system, site->address);
    return symbol ? symbol->address : site->address;
}

static uint64_t *find_addresses(Attacher *attacher, Site *const *sites, size_t count, size_t room)
{
    uint64_t *addresses = arena_alloc(attacher->arena, room * sizeof *addresses);
    Strings names = {0};
    for (size_t i = 0; i < count; i++)
        PUSH(attacher->arena, names, sites[i]->function);
    if (attacher->needs_cookies && count <= MOST_ASKED_SINGLY)
        kernel_addresses(names.at, count, addresses);
    for (size_t i = 0; i < room; i++)
        addresses[i] = i < count ? link_address(attacher, sites[i], addresses[i]) : addresses[0];
    return addresses;
}

static const char *why_untraceable(System *system, Arena *arena, const char *name)
{
    return arena_printf(arena, "'%s' is not a kernel function that can be traced; %s", name,
                        kallsyms_find(system, NULL, name, NULL)
                            ? "it is there, but closed to tracing"
                            : "if it is in the source, it may have been inlined");
}

// A function that was named exactly has not been looked for in the list of traceable ones.
static int explain_refusal(Attacher *attacher, const Site *site, int error)
{
    if (!error || !site->is_exact || site->number)
        return error;
    EACH (function, *kernel_functions(attacher->system))
        if (same(function->name, site->function))
            return error;
    attacher->failure = why_untraceable(attacher->system, attacher->arena, site->function);
    return error;
}

// Before "fprobe: Rewrite fprobe on function-graph tracer", a link has room for two pending
// returns per CPU for each address that it is given. Repeating an address enlarges that pool.
static size_t addresses_for_returns(System *system, size_t count)
{
    if (kernel_offset(system, "struct fprobe", "rethook") < 0)
        return count;
    return MAX(count, PENDING_RETURNS / 2 / (size_t)system_cpus(system));
}

static int link_multi(Attacher *attacher, int program, Site *const *sites, size_t count,
                      int attach_type, bool is_return)
{
    bool waits = is_return || attach_type == ATTACH_KPROBE_SESSION;
    size_t total = waits ? addresses_for_returns(attacher->system, count) : count;
    const uint64_t *addresses = find_addresses(attacher, sites, count, total);
    uint64_t *cookies = arena_alloc(attacher->arena, total * sizeof *cookies);
    for (size_t i = 0; i < total; i++)
        cookies[i] = sites[i < count ? i : 0]->cookie;
    // libbpf 1.1 passes these options on for one attach type only, so the call is made directly.
    union bpf_attr request;
    memset(&request, 0, sizeof request);
    request.link_create.prog_fd = program;
    request.link_create.attach_type = attach_type;
    request.link_create.kprobe_multi.flags = is_return ? BPF_F_KPROBE_MULTI_RETURN : 0;
    request.link_create.kprobe_multi.cnt = total;
    request.link_create.kprobe_multi.addrs = (uintptr_t)addresses;
    request.link_create.kprobe_multi.cookies = attacher->needs_cookies ? (uintptr_t)cookies : 0;
    return explain_refusal(attacher, sites[0],
                           attacher_keep(attacher, link_create(&request, sizeof request)));
}

static int attach_multi(Attacher *attacher, int program, Site *const *sites, size_t count)
{
    return link_multi(attacher, program, sites, count, BPF_TRACE_KPROBE_MULTI, false);
}

static int attach_multi_return(Attacher *attacher, int program, Site *const *sites, size_t count)
{
    return link_multi(attacher, program, sites, count, BPF_TRACE_KPROBE_MULTI, true);
}

static int attach_session(Attacher *attacher, int program, Site *const *sites, size_t count)
{
    return link_multi(attacher, program, sites, count, ATTACH_KPROBE_SESSION, false);
}

static int link_single(Attacher *attacher, int program, const Site *site, bool is_return)
{
    struct perf_event_attr attr = {.type = perf_pmu_type(attacher->arena, "kprobe"),
                                   .config = is_return};
    if (site->name_is_shared) {
        const KernelSymbol *symbol = kallsyms_at(attacher->system, site->address);
        attr.kprobe_addr =
            (symbol && !site->number ? symbol->address : site->address) + site->offset;
    } else {
        const char *name =
            site->module ? arena_printf(attacher->arena, "%s:%s", site->module, site->function)
                         : site->function;
        attr.kprobe_func = (uintptr_t)name;
        attr.probe_offset = site->offset;
    }
    int error = attach_perf_event(attacher, program, attr, -1, 0, site->cookie);
    if (error == -EILSEQ)
        attacher->failure = "that offset is inside an instruction";
    return explain_refusal(attacher, site, error);
}

static int attach_single(Attacher *attacher, int program, Site *const *sites, size_t count UNUSED)
{
    return link_single(attacher, program, sites[0], false);
}

static int attach_single_return(Attacher *attacher, int program, Site *const *sites,
                                size_t count UNUSED)
{
    return link_single(attacher, program, sites[0], true);
}

#define KPROBE \
    .program_type = BPF_PROG_TYPE_KPROBE, .exclusion = EXCLUDES_TRACING, \
    .cookie = COOKIE_FROM_LINK, .has_registers = true

static const Mechanism session = {KPROBE,
                                  .attach_type = ATTACH_KPROBE_SESSION,
                                  .is_multi = true,
                                  .is_return = true,
                                  .is_session = true,
                                  .newest_first = true,
                                  .attach = attach_session};

static const Mechanism *session_if_needed(System *system, const Site *site UNUSED, unsigned needs,
                                          size_t siblings UNUSED)
{
    return needs & NEED_ENTRY && feature_present(system, FEATURE_KPROBE_SESSION) ? &session : NULL;
}

static const Mechanism multi = {KPROBE, .attach_type = BPF_TRACE_KPROBE_MULTI, .is_multi = true,
                                .newest_first = true, .attach = attach_multi};
static const Mechanism multi_return = {KPROBE,
                                       .attach_type = BPF_TRACE_KPROBE_MULTI,
                                       .is_multi = true,
                                       .is_return = true,
                                       .entry = &multi,
                                       .replacement = session_if_needed,
                                       .attach = attach_multi_return};
static const Mechanism single = {KPROBE, .newest_first = true, .attach = attach_single};

static const Type *prototype_of(System *system, const Site *site)
{
    return site->name_is_shared ? NULL
                                : btf_function(kernel_btf(system, site->module), site->function);
}

// A single kretprobe has room for about ten pending returns, and perf cannot ask for more.
// fexit has no such pool, but takes too long to attach for a wildcard.
static const Mechanism *fexit_if_possible(System *system, const Site *site, unsigned needs,
                                          size_t siblings UNUSED)
{
    bool suits = site->is_exact && !(needs & (NEED_REGISTERS | NEED_CONTEXT));
    return suits && trampoline_supports(prototype_of(system, site)) &&
                   feature_present(system, FEATURE_FENTRY)
               ? &fexit_mechanism
               : NULL;
}

static const Mechanism single_return = {KPROBE, .is_return = true, .entry = &single,
                                        .replacement = fexit_if_possible,
                                        .attach = attach_single_return};

static bool is_return_probe(const Finder *finder)
{
    return finder->provider->result;
}

static const Mechanism *choose_mechanism(Finder *finder, bool anywhere)
{
    bool is_return = is_return_probe(finder);
    if (finder->listing || (!anywhere && feature_present(finder->system, FEATURE_KPROBE_MULTI)))
        return is_return ? &multi_return : &multi;
    if (feature_present(finder->system, FEATURE_KPROBE))
        return is_return ? &single_return : &single;
    if (!anywhere && feature_present(finder->system, FEATURE_FENTRY))
        return is_return ? &fexit_mechanism : &fentry_mechanism;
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

// An older kernel lists functions without addresses, which a shared name needs.
static void mark_shared_names(Finder *finder)
{
    Table latest = {0};
    EACH (each, finder->sites) {
        Site *site = *each;
        const char *name =
            JOIN(finder->arena, site->module ? site->module : "vmlinux", ":", site->function);
        void **place = table_place(finder->arena, &latest, name);
        Site *twin = *place;
        *place = site;
        if (!twin)
            continue;
        twin->name_is_shared = site->name_is_shared = true;
        if (site->address)
            continue;
        const char *module = site->module ? site->module : "vmlinux";
        const KernelSymbol *first =
            twin->detail ? twin->detail
                         : kallsyms_find(finder->system, module, site->function, NULL);
        const KernelSymbol *second =
            first ? kallsyms_find(finder->system, module, site->function, first) : NULL;
        twin->address = first ? first->address : 0;
        site->address = second ? second->address : 0;
        site->detail = second;
    }
}

static void explain_missing(Finder *finder, const char *name)
{
    Nearest nearest = {.wanted = name};
    const char *clone = arena_printf(finder->arena, "%s.", name);
    EACH (function, *kernel_functions(finder->system)) {
        if (starts_with(function->name, clone))
            nearest = (Nearest){name, function->name, 1};
        nearest_consider(&nearest, function->name);
    }
    finder->missing = why_untraceable(finder->system, finder->arena, name);
    if (nearest.best)
        finder->hint = arena_printf(finder->arena, "did you mean '%s'?", nearest.best);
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
    const char *suffix =
        finder_take_offset(finder, &pattern, &offset) ? strrchr(finder_part(finder, -1), '+') : "";
    if (offset && is_return_probe(finder))
        finder->error = "a return probe takes no offset";
    const Mechanism *mechanism = finder->error ? NULL : choose_mechanism(finder, offset);
    if (!mechanism)
        return;
    add_matches(finder, mechanism, pattern, suffix);
    if (!finder->sites.count && !finder->missing && finder->is_exact && !finder->listing) {
        explain_missing(finder, pattern);
        if (finder->unsafe && (mechanism = choose_mechanism(finder, true))) {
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

static void describe(System *system, Arena *arena, const Site *site, Signature *signature)
{
    const Type *prototype =
        site->offset || strchr(site->function, '.') ? NULL : prototype_of(system, site);
    if (starts_with(site->function, system->arch->syscall_prefix))
        signature->advice =
            arena_printf(arena,
                         "this function only unpacks registers; tracepoint:syscalls:sys_enter_%s "
                         "has the syscall's arguments",
                         site->function + strlen(system->arch->syscall_prefix));
    if (!prototype) {
        signature->problem = why_no_prototype(arena, site);
    } else if (site->mechanism->has_registers) {
        signature->parameters = system->arch->place_parameters(arena, prototype, SPACE_KERNEL);
        save_at_entry(site, &signature->parameters);
    } else {
        signature->parameters = trampoline_parameters(arena, prototype, 0);
    }
}

static Parameter argument(System *system, Arena *arena, const Site *site, size_t index)
{
    if (site->mechanism->has_registers)
        return register_argument(system, arena, site, index);
    const Type *prototype = prototype_of(system, site);
    if (!prototype || index >= prototype->fields.count)
        return (Parameter){0};
    return parameter_of(arena, NULL, &type_int64, piece_of_context(arena, 8 * (int)index, 8));
}

static Parameter result(System *system, Arena *arena, const Site *site)
{
    const Type *prototype = prototype_of(system, site);
    if (site->mechanism->has_registers || !prototype)
        return register_result(system, arena, prototype ? prototype->target : NULL);
    Parameter value = trampoline_result(arena, prototype);
    if (!type_is_scalar(value.type))
        value.type = &type_uint64;
    return value;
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
    .describe = describe,
    .argument = argument,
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
    .describe = describe,
    .argument = argument,
    .result = result,
};

// Attaches programs to kernel functions: by multi link where the kernel has it, else one by one,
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
};

// The kernel finds a cookie by the function's own address, which with IBT is not its ftrace call's.
// Returns 0 if the kernel hides it.
static uint64_t link_address(Attacher *attacher, const Site *site)
{
    System *system = attacher->system;
    if (!site->address) {
        const KernelSymbol *named = kallsyms_find(system, site->module, site->function, NULL);
        return named ? named->address : 0;
    }

    KernelSymbol symbol;
    if (attacher->needs_cookies &&
        kernel_symbol_at(system, attacher->arena, site->address, &symbol))
        return symbol.address;
    return site->address;
}

static uint64_t *find_addresses(Attacher *attacher, Site *const *sites, size_t count, size_t room)
{
    uint64_t *addresses = arena_alloc(attacher->arena, room * sizeof *addresses);
    for (size_t i = 0; i < room; i++)
        addresses[i] = i < count ? link_address(attacher, sites[i]) : addresses[0];
    return addresses;
}

// A function that was named exactly has not been looked for in the list of traceable ones.
static int explain_refusal(Attacher *attacher, const Site *site, int error)
{
    if (error && site->name_is_shared && !site->address)
        attacher->failure = kallsyms_problem(attacher->system);
    if (!error || !site->is_exact || site->number || !kernel_functions(attacher->system)->count)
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

    Strings names = {0}; // for a kernel that gives no addresses
    for (size_t i = 0; !addresses[0] && i < count; i++)
        PUSH(attacher->arena, names, sites[i]->function);
    if (names.count)
        total = count;

    // libbpf 1.1 passes these options on for one attach type only, so the call is made directly.
    union bpf_attr request;
    memset(&request, 0, sizeof request);
    request.link_create.prog_fd = program;
    request.link_create.attach_type = attach_type;
    request.link_create.kprobe_multi.flags = is_return ? BPF_F_KPROBE_MULTI_RETURN : 0;
    request.link_create.kprobe_multi.cnt = total;
    if (addresses[0] || sites[0]->name_is_shared)
        request.link_create.kprobe_multi.addrs = (uintptr_t)addresses;
    else
        request.link_create.kprobe_multi.syms = (uintptr_t)names.at;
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
        KernelSymbol symbol = {.address = site->address};
        if (!site->number)
            kernel_symbol_at(attacher->system, attacher->arena, site->address, &symbol);
        attr.kprobe_addr = symbol.address + site->offset;
    } else {
        const char *name =
            site->module ? arena_printf(attacher->arena, "%s:%s", site->module, site->function)
                         : site->function;
        attr.kprobe_func = (uintptr_t)name;
        attr.probe_offset = site->offset;
    }
    int error = attach_perf_event(attacher, program, attr, -1, 0, site->cookie);
    if (error == -EADDRNOTAVAIL)
        attacher->failure =
            "a symbol that cannot be traced has the same name, and this kernel does "
            "not say which is which";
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

// A single kretprobe has room for about ten pending returns, and perf cannot ask for more.
// fexit has no such pool, but takes too long to attach for a wildcard.
static const Mechanism *fexit_if_possible(System *system, const Site *site, unsigned needs,
                                          size_t siblings UNUSED)
{
    bool suits = site->is_exact && !(needs & (NEED_REGISTERS | NEED_CONTEXT));
    return suits && trampoline_supports(kernel_function_prototype(system, site)) &&
                   feature_present(system, FEATURE_FENTRY)
               ? &fexit_mechanism
               : NULL;
}

static const Mechanism single_return = {KPROBE, .is_return = true, .entry = &single,
                                        .replacement = fexit_if_possible,
                                        .attach = attach_single_return};

const Mechanism *kprobe_listing_mechanism(bool is_return)
{
    return is_return ? &multi_return : &multi;
}

const Mechanism *kprobe_mechanism(System *system, bool is_return, bool anywhere)
{
    if (!anywhere && feature_present(system, FEATURE_KPROBE_MULTI))
        return is_return ? &multi_return : &multi;
    if (feature_present(system, FEATURE_KPROBE))
        return is_return ? &single_return : &single;
    if (!anywhere && feature_present(system, FEATURE_FENTRY))
        return is_return ? &fexit_mechanism : &fentry_mechanism;
    return NULL;
}

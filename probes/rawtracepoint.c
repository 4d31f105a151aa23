// rawtracepoint: a tracepoint's own arguments, before the kernel turns them into fields.
#include <bpf/bpf.h>
#include <bpf/btf.h>

#include "probes/attach.h"
#include "system/btf.h"
#include "system/kallsyms.h"

int attach_raw_tracepoint(Attacher *attacher, int program, Site *const *sites, size_t count UNUSED)
{
    return attacher_keep(attacher, bpf_raw_tracepoint_open(sites[0]->function, program));
}

const Mechanism watcher_mechanism = {
    .program_type = BPF_PROG_TYPE_RAW_TRACEPOINT,
    .attach = attach_raw_tracepoint,
};

static uint32_t target(System *system, const Site *site, int *owner, bool *is_program)
{
    trampoline_target(system, site, owner, is_program);
    return site->address;
}

// Loaded against the event's type, so that helpers accept its pointers. `address` is that type's
// id.
static const Mechanism mechanism = {
    .program_type = BPF_PROG_TYPE_TRACING,
    .attach_type = BPF_TRACE_RAW_TP,
    .has_typed_context = true,
    .target = target,
    .attach = attach_trampoline,
};

static void find_in(Finder *finder, const char *module, Nearest *nearest)
{
    const char *prefix = "btf_trace_";
    bool wanted = wildcard_match(finder->parts.count > 1 ? finder_part(finder, 0) : "*", module);
    const Btf *btf = wanted ? kernel_btf(finder->system, module) : NULL;
    if (!btf)
        return;
    const struct btf *raw = btf_raw(btf), *base = btf__base_btf(raw);
    for (uint32_t id = base ? btf__type_cnt(base) : 1; id < btf__type_cnt(raw); id++) {
        const struct btf_type *type = btf__type_by_id(raw, id);
        const char *name = btf_is_typedef(type) ? btf__name_by_offset(raw, type->name_off) : "";
        if (!starts_with(name, prefix))
            continue;
        name += strlen(prefix);
        nearest_consider(nearest, name);
        if (wildcard_match(nearest->wanted, name)) {
            Site *site = finder_add(finder, &mechanism, name, ":%s:%s", module, name);
            site->module = base ? module : NULL;
            site->address = id;
        }
    }
}

static void find(Finder *finder)
{
    Nearest nearest = {.wanted = finder_part(finder, -1)};
    find_in(finder, "vmlinux", &nearest);
    Strings modules =
        finder->is_exact && finder->sites.count ? (Strings){0} : kernel_btf_modules(finder->system);
    EACH (module, modules)
        find_in(finder, *module, &nearest);
    if (!finder->sites.count && finder->parts.count > 1)
        finder->missing = kernel_module_problem(finder->arena, finder_part(finder, 0));
    if (nearest.best)
        finder->hint = arena_printf(finder->arena, "did you mean '%s'?", nearest.best);
}

// The event's own type has no parameter names, but these functions of the same shape do.
static void describe(System *system, Arena *arena, const Site *site, Signature *signature)
{
    static const char *const prefixes[] = {"__probestub_", "__traceiter_", "__bpf_trace_"};
    Btf *btf = kernel_btf(system, site->module);
    const Type *prototype = NULL;
    for (size_t i = 0; i < COUNT_OF(prefixes) && !prototype; i++)
        prototype = btf_function(btf, arena_printf(arena, "%s%s", prefixes[i], site->function));
    if (prototype)
        signature->parameters = trampoline_parameters(arena, prototype, 1);
    else
        signature->problem =
            "BTF has no names for this event's arguments; use arg0, arg1 and so on";
}

static Parameter argument(System *system, Arena *arena, const Site *site, size_t index)
{
    const Type *pointer = btf_type(kernel_btf(system, site->module), site->address);
    if (pointer->kind != TY_POINTER || index + 1 >= pointer->target->fields.count)
        return (Parameter){0};
    return parameter_of(arena, NULL, &type_int64, piece_of_context(arena, 8 * (int)index, 8));
}

const Provider rawtracepoint_provider = {
    "rawtracepoint",
    "rt",
    "rawtracepoint:[MODULE:]EVENT",
    1,
    2,
    .is_listed = true,
    .find = find,
    .describe = describe,
    .argument = argument,
};

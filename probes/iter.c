// iter: a program that the kernel runs once for each of its objects of a kind.
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <unistd.h>

#include "probes/attach.h"
#include "system/btf.h"

static uint32_t target(System *system, const Site *site, int *owner UNUSED, bool *is_program UNUSED)
{
    return kernel_function_id(system, arena_printf(system->arena, "bpf_iter_%s", site->function));
}

static int attach(Attacher *attacher, int program, Site *const *sites, size_t count UNUSED)
{
    int link = bpf_link_create(program, 0, BPF_TRACE_ITER, NULL);
    int error = attacher_keep(attacher, link);
    return !error && sites[0]->path ? bpf_obj_pin(link, sites[0]->path) : error;
}

static const Mechanism mechanism = {
    .program_type = BPF_PROG_TYPE_TRACING,
    .attach_type = BPF_TRACE_ITER,
    .trigger = TRIGGER_ITERATOR,
    .exclusion = EXCLUDES_NOTHING,
    .has_typed_context = true,
    .target = target,
    .attach = attach,
};

static void find(Finder *finder)
{
    const char *prefix = "struct bpf_iter__", *pin = finder_part(finder, 1);
    Strings contexts =
        kernel_type_names(finder->system, finder->arena,
                          arena_printf(finder->arena, "%s%s", prefix, finder_part(finder, 0)));
    EACH (context, contexts) {
        if (strstr(*context, "__safe_")) // the verifier's notes on a context, not a kind
            continue;
        Site *site = finder_add(finder, &mechanism, *context + strlen(prefix), ":%s",
                                *context + strlen(prefix));
        site->detail = *context;
        if (!same(pin, "*"))
            site->path = *pin == '/' ? pin : arena_printf(finder->arena, "/sys/fs/bpf/%s", pin);
    }
}

static void describe(System *system, Arena *arena, const Site *site, Signature *signature)
{
    const Type *context = kernel_core_type(system, site->detail);
    Strings names = {0};
    type_field_names(arena, context, &names);
    EACH (name, names) {
        Field field;
        if (!same(*name, "meta") && type_find_field(context, *name, &field))
            PUSH(arena, signature->parameters,
                 parameter_of(arena, *name, field.type,
                              piece_of_context(arena, (int)field.offset, field.type->size)));
    }
}

// After the last object the kernel runs the program once more, with none.
static Parameter selector(System *system, Arena *arena, const Site *site)
{
    Signature signature = {0};
    describe(system, arena, site, &signature);
    Parameter object = {0};
    EACH (parameter, signature.parameters)
        if (parameter->type->kind == TY_POINTER)
            object = *parameter;
    return object;
}

const Provider iter_provider = {
    "iter",
    "it",
    "iter:KIND[:PIN]",
    1,
    2,
    .is_listed = true,
    .has_no_event = true,
    .context_is_arguments = true,
    .find = find,
    .describe = describe,
    .selector = selector,
};

// What kprobe and fentry share in finding the kernel's functions.
#include "probes/attach.h"
#include "system/kallsyms.h"
#include "system/tracefs.h"

const char *why_untraceable(System *system, Arena *arena, const char *name)
{
    return arena_printf(
        arena, "'%s' is not a kernel function that can be traced; %s", name,
        kallsyms_find(system, NULL, name, NULL)
            ? "it is there, but closed to tracing"
            : "if it is in the source, it may have been inlined, or be in a module that is not "
              "loaded");
}

// An older kernel lists functions without addresses, which a shared name needs.
void mark_shared_names(Finder *finder)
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

void explain_missing_function(Finder *finder, const char *module, const char *name)
{
    if (!kernel_functions(finder->system)->count && !finder->system->function_list)
        finder->error = tracefs_problem(finder->system);
    finder->missing = kernel_module_problem(finder->arena, module);
    if (finder->error || finder->missing || !finder->is_exact)
        return;

    Nearest nearest = {.wanted = name};
    const char *clone = JOIN(finder->arena, name, ".");
    EACH (function, *kernel_functions(finder->system)) {
        if (starts_with(function->name, clone))
            nearest = (Nearest){.wanted = name, .best = function->name, .distance = 1};
        nearest_consider(&nearest, function->name);
    }
    finder->missing = why_untraceable(finder->system, finder->arena, name);
    if (nearest.best)
        finder->hint = arena_printf(finder->arena, "did you mean '%s'?", nearest.best);
}

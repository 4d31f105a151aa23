// The parameters, locals and results of user functions.
#include "probes/uprobe.h"
#include "system/dwarf.h"

static bool read_function(Arena *arena, const Site *site, DebugFunction *function)
{
    DebugInfo *debug = site->binary ? debug_info(site->binary) : NULL;
    if (!debug)
        return false;
    if (site->function_start)
        return debug_function_entry(debug, arena, site->function_start, site->address, function);
    return debug_variables_at(debug, arena, site->address, function);
}

void uprobe_describe(System *system UNUSED, Arena *arena, const Site *site, Signature *signature)
{
    DebugFunction function = {0};
    if (!read_function(arena, site, &function)) {
        signature->problem =
            arena_printf(arena, "%s has no debug information for '%s'", site->path, site->function);
        signature->advice =
            "use arg0, arg1 and so on, or say where the debug files are with --debuginfo";
    }

    signature->parameters = function.parameters;
    if (!site->mechanism->is_return)
        signature->locals = function.locals;
    save_at_entry(site, &signature->parameters);

    EACH (parameter, signature->parameters) {
        const char *type = type_describe_c(arena, parameter->type);
        const char *stars = strstr(type, " *");
        if (stars)
            parameter->declaration = arena_printf(arena, "%.*s%s %s", (int)(stars - type), type,
                                                  stars + 1, parameter->name);
    }
}

Parameter uprobe_argument(System *system, Arena *arena, const Site *site, size_t index)
{
    Parameter parameter = register_argument(system, arena, site, index);
    if (site->binary && site->binary->is_32_bit) {
        parameter.name = "this argument";
        parameter.absence = &absent_32_bit;
    }
    return parameter;
}

Parameter uprobe_result(System *system, Arena *arena, const Site *site)
{
    DebugFunction function = {0};
    if (!read_function(arena, site, &function) || !function.result.type)
        return register_result(system, arena);
    return function.result;
}

// tracepoint: the kernel's static events, with the fields that tracefs describes.
//
// The kernel takes a tenth of a second to close each perf tracepoint, and no time for a raw one.
// So a clause on several events uses raw tracepoints wherever that changes no result.
#include <stdlib.h>

#include "probes/attach.h"
#include "system/btf.h"
#include "system/ctext.h"
#include "system/tracefs.h"

enum { FEWEST_FOR_RAW = 3 };

static bool is_syscall(const Site *site)
{
    return starts_with(site->detail, "syscalls:");
}

static bool is_exit(const Site *site)
{
    return starts_with(site->function, "sys_exit_");
}

static int attach_perf(Attacher *attacher, int program, Site *const *sites, size_t count UNUSED)
{
    PerfEvent event;
    attacher->failure =
        perf_event_parse(attacher->system, attacher->arena, sites[0]->detail, &event);
    event.attr.disabled = true; // the program runs all the same, and the kernel counts nothing
    return attacher->failure
               ? -1
               : attach_perf_event(attacher, program, event.attr, -1, 0, sites[0]->cookie);
}

static int attach_syscalls(Attacher *attacher, int program, Site *const *sites, size_t count UNUSED)
{
    Site all = {.function = is_exit(sites[0]) ? "sys_exit" : "sys_enter"};
    return attach_raw_tracepoint(attacher, program, &(Site *){&all}, 1);
}

#define PERF \
    .program_type = BPF_PROG_TYPE_TRACEPOINT, .cookie = COOKIE_FROM_LINK, .filters_perf = true, \
    .attach = attach_perf

static const Mechanism perf_event = {PERF, .exclusion = EXCLUDES_TRACING};
// From Linux 7.2, a program on a syscall tracepoint can be preempted.
static const Mechanism perf_syscall = {PERF, .exclusion = EXCLUDES_LOOSELY};

static const Mechanism *perf_if_better(System *system, const Site *site, unsigned needs,
                                       size_t siblings)
{
    const Mechanism *perf = is_syscall(site) ? &perf_syscall : &perf_event;
    if (siblings < FEWEST_FOR_RAW ||
        needs & (is_syscall(site) ? NEED_CONTEXT : NEED_CONTEXT | NEED_ARGUMENTS))
        return perf;
    const char *raw = arena_printf(system->arena, "btf_trace_%s", site->function);
    return is_syscall(site) || kernel_core_type(system, raw) ? NULL : perf;
}

#define RAW .program_type = BPF_PROG_TYPE_RAW_TRACEPOINT, .replacement = perf_if_better
#define RAW_SYSCALLS \
    RAW, .exclusion = EXCLUDES_LOOSELY, .cookie = COOKIE_FROM_SYSCALL, .is_multi = true, \
        .attach = attach_syscalls

static const Mechanism raw_event = {RAW, .attach = attach_raw_tracepoint};
static const Mechanism raw_enter = {RAW_SYSCALLS}, raw_exit = {RAW_SYSCALLS};

static void add_event(Finder *finder, const char *event)
{
    Site *site = finder_add(finder, &raw_event, strchr(event, ':') + 1, ":%s", event);
    site->detail = event;
    if (is_syscall(site) && !finder->listing) {
        int number = arch_syscall_of_event(finder->system->arch,
                                           strchr(site->function + strlen("sys_"), '_') + 1);
        site->number = number;
        site->mechanism = is_exit(site) ? &raw_exit : &raw_enter;
        if (number < 0)
            site->mechanism = &perf_syscall;
    }
}

static void find(Finder *finder)
{
    const char *pattern =
        arena_printf(finder->arena, "%s:%s", finder_part(finder, 0), finder_part(finder, 1));
    if (finder->is_exact &&
        tracefs_event_format(finder->system, finder->arena, pattern, &(EventFormat){0})) {
        add_event(finder, pattern);
        return;
    }
    Nearest nearest = {.wanted = pattern};
    EACH (event, *tracefs_events(finder->system)) {
        if (wildcard_match(pattern, *event) ||
            (finder->parts.count == 1 && wildcard_match(finder_part(finder, 0), *event)))
            add_event(finder, *event);
        else if (finder->is_exact)
            nearest_consider(&nearest, *event);
    }
    if (!finder->sites.count && !finder->listing)
        finder->error = tracefs_problem(finder->system);
    if (nearest.best)
        finder->hint = arena_printf(finder->arena, "did you mean '%s'?", nearest.best);
}

// The type that a C declaration without bounds stands for, or NULL.
static const Type *declared_type(System *system, Arena *arena, const char *text)
{
    Text base = {0};
    Strings words = split(arena, text, " *");
    EACH (word, words)
        if (!is_word_in(*word, "const volatile __user __data_loc __rel_loc") &&
            !starts_with(*word, "__attribute__"))
            text_printf(&base, "%s%s", base.length ? " " : "", *word);
    const char *name = text_finish(&base, arena);
    const Type *type =
        is_word_in(name, "void bool") ? type_primitive(name) : c_keyword_type(arena, name);
    if (!type)
        type = kernel_type(system, NULL, name);
    for (const char *star = strchr(text, '*'); star; star = strchr(star + 1, '*'))
        type = type_pointer(arena, type ? type : &type_void, SPACE_ANY);
    return type;
}

static const Type *field_type(System *system, Arena *arena, const EventField *field,
                              bool sized_as_declared)
{
    const char *bounds = strchr(field->type, '[');
    const Type *type =
        declared_type(system, arena, arena_strndup(arena, field->type, strcspn(field->type, "[")));
    if (bounds || starts_with(field->type, "__data_loc") || starts_with(field->type, "__rel_loc")) {
        const Type *element = type && type->size ? type : &type_uint8;
        if (strstr(field->type, "_loc "))
            return type_pointer(arena, element, SPACE_KERNEL);
        return type_array(arena, element, field->size / element->size);
    }
    if (type && (!sized_as_declared || (int)type->size == field->size))
        return type;
    return field->size <= 8 ? type_integer(field->size, field->is_signed)
                            : type_array(arena, &type_uint8, field->size);
}

static Piece context_address(Arena *arena, int offset)
{
    Piece piece = {0};
    piece_add(arena, &piece, STEP_CONTEXT_ADDRESS, 0);
    piece_add_offset(arena, &piece, offset);
    return piece;
}

static Piece field_location(Arena *arena, const EventField *field, const Type *type)
{
    if (strstr(field->type, "_loc ")) { // a 16-bit offset, from the record or from the field's end
        Piece piece =
            context_address(arena, starts_with(field->type, "__rel") ? field->offset + 4 : 0);
        PUSH(arena, piece.steps, {STEP_CONTEXT, 2, field->offset});
        piece_add(arena, &piece, STEP_ADD, 0);
        return piece;
    }
    if (type_is_scalar(type) && field->offset % type->size == 0)
        return piece_of_context(arena, field->offset, type->size);
    Piece piece = context_address(arena, field->offset);
    piece.in_memory = true;
    return piece;
}

// The raw events pass the task's registers, and then the syscall's number or result.
static Piece saved_register(Arena *arena, int offset)
{
    Piece piece = piece_of_context(arena, 0, 8);
    piece_add_offset(arena, &piece, offset);
    piece.in_memory = true;
    return piece;
}

static Parameter selector(System *system, Arena *arena, const Site *site)
{
    if (site->mechanism->cookie != COOKIE_FROM_SYSCALL)
        return (Parameter){0};
    Parameter number =
        parameter_of(arena, NULL, &type_int32,
                     is_exit(site) ? saved_register(arena, system->arch->syscall_number)
                                   : piece_of_context(arena, 8, 8));
    number.space = SPACE_KERNEL;
    return number;
}

static Piece raw_location(System *system, Arena *arena, const Site *site, size_t index)
{
    if (!index)
        return selector(system, arena, site).pieces.at[0];
    if (is_exit(site))
        return piece_of_context(arena, 8, 8);
    return saved_register(arena, system->arch->syscall_arguments[index - 1]);
}

static void describe(System *system, Arena *arena, const Site *site, Signature *signature)
{
    EventFormat format = {0};
    if (!tracefs_event_format(system, arena, site->detail, &format))
        signature->problem = "tracefs does not describe this event";
    bool raw = site->mechanism->cookie == COOKIE_FROM_SYSCALL;
    for (size_t i = 0; i < format.fields.count; i++) {
        const EventField *field = &format.fields.at[i];
        // A newer kernel appends copies of user strings, but only to ftrace's records.
        if (is_syscall(site) && (strstr(field->type, "_loc ") || i > system->arch->argument_count))
            continue;
        const Type *type = field_type(system, arena, field, !is_syscall(site));
        Parameter parameter = parameter_of(arena, field->name, type,
                                           raw ? raw_location(system, arena, site, i)
                                               : field_location(arena, field, type));
        int length = (int)strcspn(field->type, strstr(field->type, "_loc ") ? "" : "[");
        parameter.space = SPACE_KERNEL;
        parameter.declaration = arena_printf(arena, "%.*s %s%s", length, field->type, field->name,
                                             field->type + length);
        PUSH(arena, signature->parameters, parameter);
    }
}

const Provider tracepoint_provider = {
    "tracepoint",
    "t",
    "tracepoint:CATEGORY:EVENT",
    2,
    2,
    .is_listed = true,
    .find = find,
    .describe = describe,
    .selector = selector,
};

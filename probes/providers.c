// The table of providers, and what they all share in finding sites.
#include <strings.h>

#include "probes/probe.h"

// clang-format off
#define PROVIDERS(X) \
    X(begin) X(end) X(self) X(test) X(bench) X(fentry) X(fexit) X(hardware) X(interval) X(iter) \
    X(kprobe) X(kretprobe) X(pmu) X(profile) X(rawtracepoint) X(software) X(tracepoint) \
    X(uprobe) X(uretprobe) X(usdt) X(watchpoint)
// clang-format on

#define DECLARE(name) extern const Provider name##_provider;
#define ROW(name) &name##_provider,

PROVIDERS(DECLARE)
const Provider *const providers[] = {PROVIDERS(ROW)};
const size_t provider_count = COUNT_OF(providers);

const Provider *provider_named(const char *name)
{
    for (size_t i = 0; i < provider_count; i++)
        if (!strcasecmp(name, providers[i]->name) || is_word_in(name, providers[i]->aliases))
            return providers[i];
    return NULL;
}

Strings probe_split(Arena *arena, const char *text)
{
    Strings parts = {0};
    Text part = {0};
    for (bool quoted = false;; text++) {
        if (!*text || (*text == ':' && !quoted))
            PUSH(arena, parts, text_finish(&part, arena));
        else if (*text == '"')
            quoted = !quoted;
        else
            text_char(&part, quoted && *text == '\\' && text[1] ? *++text : *text);
        if (!*text)
            return parts;
    }
}

static void find_with(Finder *finder, const Provider *provider, Strings parts, size_t skipped)
{
    finder->provider = provider;
    finder->parts = (Strings){parts.at + skipped, parts.count - skipped, 0};
    size_t count = finder->parts.count;
    if (count <= provider->most_parts && (count >= provider->least_parts || finder->listing))
        provider->find(finder);
    else
        finder->error =
            arena_printf(finder->arena, "this kind of probe is written %s", provider->forms);
}

// `-l '*sleep*'` matches whole names, so every provider lists all it has.
static void search_everything(Finder *finder, const char *text, Strings parts)
{
    for (size_t i = 0; i < provider_count; i++) {
        const Provider *provider = providers[i];
        bool named = parts.count > 1 || (*text != '*' && has_wildcard(text));
        named &= wildcard_match(parts.at[0], provider->name);
        if (!named && (parts.count > 1 || !provider->is_listed))
            continue;
        Finder one = *finder;
        one.sites = (Sites){0};
        find_with(&one, provider, parts, 1);
        EACH (site, one.sites) {
            const char *name = (*site)->listed ? (*site)->listed : (*site)->probe;
            if (named || wildcard_match(text, name) || wildcard_match(text, (*site)->function))
                PUSH(finder->arena, finder->sites, *site);
        }
    }
}

static void report_unknown_provider(Finder *finder, const char *name)
{
    Nearest nearest = {.wanted = name};
    for (size_t i = 0; i < provider_count; i++)
        nearest_consider(&nearest, providers[i]->name);
    finder->error = arena_printf(finder->arena, "there is no provider called '%s'", name);
    if (nearest.best)
        finder->hint = arena_printf(finder->arena, "did you mean '%s'?", nearest.best);
}

void probe_find(Finder *finder, const char *text)
{
    Strings parts = probe_split(finder->arena, text);
    const Provider *provider = provider_named(parts.at[0]);
    finder->is_exact = !has_wildcard(text);
    finder->sites = (Sites){0};
    finder->left_out = (Strings){0};
    finder->error = finder->missing = finder->hint = finder->warning = NULL;
    if (ends_with(LAST(parts), "%return") && (parts.count == 1 || provider == &kprobe_provider)) {
        LAST(parts) =
            arena_strndup(finder->arena, LAST(parts), strlen(LAST(parts)) - strlen("%return"));
        find_with(finder, &kretprobe_provider, parts, parts.count > 1);
    } else if (provider && (parts.count > 1 || !provider->most_parts)) {
        find_with(finder, provider, parts, 1);
    } else if (finder->listing ? parts.count == 1 || has_wildcard(parts.at[0])
                               : parts.count > 1 && has_wildcard(parts.at[0])) {
        search_everything(finder, text, parts);
    } else if (parts.count == 1) {
        find_with(finder, &kprobe_provider, parts, 0);
    } else {
        report_unknown_provider(finder, parts.at[0]);
    }
}

const Signature *site_signature(System *system, Arena *arena, Site *site)
{
    if (!site->signature) {
        Signature *signature = arena_alloc(arena, sizeof *signature);
        if (site->provider->describe)
            site->provider->describe(system, arena, site, signature);
        else
            signature->problem =
                arena_printf(arena, "%s probes have no named arguments", site->provider->name);
        site->signature = signature;
    }
    return site->signature;
}

Site *finder_add_named(Finder *finder, const Mechanism *mechanism, const char *function,
                       const char *probe)
{
    Site *site =
        NEW(finder->arena, Site, .provider = finder->provider, .mechanism = mechanism,
            .probe = probe, .function = function ? function : probe, .is_exact = finder->is_exact);
    PUSH(finder->arena, finder->sites, site);
    return site;
}

Site *finder_add(Finder *finder, const Mechanism *mechanism, const char *function,
                 const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *rest = arena_vprintf(finder->arena, format, arguments);
    va_end(arguments);
    return finder_add_named(finder, mechanism, function,
                            JOIN(finder->arena, finder->provider->name, rest));
}

const char *finder_part(const Finder *finder, int index)
{
    size_t at = index < 0 ? finder->parts.count + index : (size_t)index;
    return at < finder->parts.count && *finder->parts.at[at] ? finder->parts.at[at] : "*";
}

const char *finder_take_offset(Finder *finder, const char **function, uint64_t *offset)
{
    const char *plus = strrchr(*function, '+');
    if (!plus || !parse_number(plus + 1, offset))
        return "";

    *function = arena_strndup(finder->arena, *function, plus - *function);
    if (has_wildcard(*function))
        finder->error = "an offset needs a function that is named exactly";
    if (*offset && finder->provider->result)
        finder->error = "a return probe takes no offset";
    return plus;
}

Parameter register_argument(System *system, Arena *arena, const Site *site, size_t index)
{
    const Arch *arch = system->arch;
    const int *registers = site->is_go ? arch->go_arguments : arch->arguments;
    size_t in_registers = site->is_go ? arch->go_argument_count : arch->argument_count;

    Piece piece;
    if (index < in_registers) {
        piece = piece_of_context(arena, registers[index], 8);
    } else {
        size_t slot = index - (index < FIRST_STACK_ARGUMENT ? in_registers : FIRST_STACK_ARGUMENT);
        piece = piece_in_memory(arena, arch->stack_pointer,
                                arch->return_address_size + 8 * (int64_t)slot, 0);
    }

    Parameter parameter = parameter_of(arena, NULL, &type_int64, piece);
    parameter.space = site->path ? SPACE_USER : SPACE_KERNEL;
    parameter.saved_at_entry = site->mechanism->is_return;
    return parameter;
}

Parameter register_result(System *system, Arena *arena)
{
    Piece piece = piece_of_context(arena, system->arch->result, 8);
    return parameter_of(arena, "retval", &type_uint64, piece);
}

void save_at_entry(const Site *site, Parameters *parameters)
{
    EACH (parameter, *parameters)
        parameter->saved_at_entry = site->mechanism->is_return;
}

// uprobe and uretprobe: functions, offsets and source lines of user programs.
#include <errno.h>
#include <stdlib.h>

#include "probes/attach.h"
#include "system/archive.h"
#include "system/dwarf.h"
#include "system/features.h"
#include "system/process.h"

static int link_multi(Attacher *attacher, int program, Site *const *sites, size_t count,
                      bool is_return)
{
    uint64_t *words = arena_alloc(attacher->arena, 3 * count * sizeof *words);
    UprobeMulti link = {archive_file(attacher->arena, sites[0]->path),
                        words,
                        words + count,
                        words + 2 * count,
                        count,
                        is_return,
                        attacher->pid};
    for (size_t i = 0; i < count; i++) {
        words[i] = sites[i]->offset;
        words[count + i] = sites[i]->semaphore;
        words[2 * count + i] = sites[i]->cookie;
    }
    return attacher_keep(attacher, link_uprobe_multi(program, &link));
}

static int link_single(Attacher *attacher, int program, const Site *site, bool is_return)
{
    struct perf_event_attr attr = {
        .type = perf_pmu_type(attacher->arena, "uprobe"),
        .config = site->semaphore << 32 | is_return,
        .uprobe_path = (uintptr_t)archive_file(attacher->arena, site->path),
        .probe_offset = site->offset,
    };
    return attach_perf_event(attacher, program, attr, attacher->pid ? attacher->pid : -1,
                             attacher->pid ? -1 : 0, site->cookie);
}

static int attach_multi(Attacher *attacher, int program, Site *const *sites, size_t count)
{
    return link_multi(attacher, program, sites, count, false);
}

static int attach_multi_return(Attacher *attacher, int program, Site *const *sites, size_t count)
{
    return link_multi(attacher, program, sites, count, true);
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

#define UPROBE \
    .program_type = BPF_PROG_TYPE_KPROBE, .exclusion = EXCLUDES_NOTHING, \
    .cookie = COOKIE_FROM_LINK, .has_registers = true, .newest_first = true
#define MULTI UPROBE, .attach_type = ATTACH_UPROBE_MULTI, .is_multi = true

static const Mechanism multi = {MULTI, .attach = attach_multi};
static const Mechanism multi_return = {MULTI, .is_return = true, .entry = &multi,
                                       .attach = attach_multi_return};
static const Mechanism single = {UPROBE, .attach = attach_single};
static const Mechanism single_return = {UPROBE, .is_return = true, .entry = &single,
                                        .attach = attach_single_return};

const Mechanism *uprobe_mechanism(System *system, bool is_return)
{
    if (feature_present(system, FEATURE_UPROBE_MULTI))
        return is_return ? &multi_return : &multi;
    return is_return ? &single_return : &single;
}

Strings uprobe_targets(Finder *finder, const char *target)
{
    Strings paths = find_binaries(finder->system, finder->arena, target, finder->pid);
    if (!paths.count)
        finder->missing =
            same(target, "*")
                ? "name a binary, or a process with -p"
                : arena_printf(finder->arena, "there is no program or library '%s'", target);
    return paths;
}

static Site *add_site(Finder *finder, const Site *file, uint64_t address, const char *function,
                      const char *place)
{
    uint64_t offset = address;
    if (file->binary && !binary_offset_of(file->binary, address, &offset))
        return NULL;
    Site *site = finder_add(finder, uprobe_mechanism(finder->system, finder->provider->result),
                            function, ":%s%s", file->probe, place);
    site->path = file->path;
    site->binary = file->binary;
    site->address = address;
    site->offset = offset;
    return site;
}

// A breakpoint outside code corrupts the program.
static bool may_probe(Finder *finder, const Symbol *symbol, uint64_t offset)
{
    if (symbol->size && offset >= symbol->size)
        finder->error =
            arena_printf(finder->arena, "Offset outside the function bounds ('%s' size is %lu)",
                         symbol->name, symbol->size);
    else if (!symbol->size && !finder->unsafe && !finder->listing && finder->is_exact)
        finder->error = arena_printf(
            finder->arena,
            "the symbol '%s' has no size, so it may not be code; --unsafe probes it anyway",
            symbol->name);
    return !finder->error && (symbol->size || finder->is_exact || finder->listing);
}

static void warn_of_gaps(Finder *finder, const Site *file, const Symbol *symbol)
{
    DebugInfo *debug = debug_info(file->binary);
    size_t copies = debug && debug_may_be_inlined(debug, finder->arena, symbol->address)
                        ? debug_inlined_copies(debug, symbol->name)
                        : 0;
    if (copies)
        finder->warning =
            arena_printf(finder->arena,
                         "'%s' is also inlined at %zu call site%s, which this probe does not "
                         "cover; BINARY@FILE:LINE covers every copy of a line",
                         symbol->name, copies, copies == 1 ? "" : "s");
    if (symbol->is_indirect)
        finder->warning = arena_printf(finder->arena,
                                       "'%s' only chooses an implementation when the library is "
                                       "loaded; probe '__%s_*' to see the calls",
                                       symbol->name, symbol->name);
}

static const char *matching_name(Finder *finder, const char *pattern, const char *symbol,
                                 bool demangled)
{
    if (wildcard_match(pattern, symbol))
        return demangled && finder->listing ? demangle(finder->arena, symbol) : symbol;
    const char *plain = demangled || strstr(pattern, "::") || finder->is_exact
                            ? demangle(finder->arena, symbol)
                            : symbol;
    if (plain == symbol)
        return NULL;
    const char *bare = arena_strndup(finder->arena, plain, strcspn(plain, "("));
    return wildcard_match(pattern, plain) || wildcard_match(pattern, bare) ? plain : NULL;
}

static void find_functions(Finder *finder, const Site *file, const char *pattern)
{
    uint64_t offset = 0, previous = 0;
    const char *suffix =
        finder_take_offset(finder, &pattern, &offset) ? strrchr(finder_part(finder, -1), '+') : "";
    if (offset && finder->provider->result)
        finder->error = "a return probe takes no offset";
    Nearest nearest = {.wanted = pattern};
    const Symbols *symbols = binary_symbols(file->binary);
    for (size_t i = symbols->count; i-- && !finder->error;) {
        const Symbol *symbol = &symbols->at[i];
        const char *name = symbol->is_function ? matching_name(finder, pattern, symbol->name,
                                                               finder->parts.count == 3)
                                               : NULL;
        if (!name && symbol->is_function && finder->is_exact)
            nearest_consider(&nearest, symbol->name);
        // An alias would fire a second time. The entry point has no caller to return to.
        bool repeats = symbol->address == previous && !finder->listing;
        if (!name || repeats || (finder->provider->result && same(name, "_start")) ||
            !may_probe(finder, symbol, offset))
            continue;
        previous = symbol->address;
        const char *quote = strpbrk(name, ": ") ? "\"" : "";
        add_site(finder, file, symbol->address + offset, demangle(finder->arena, symbol->name),
                 arena_printf(finder->arena, ":%s%s%s%s%s", finder->parts.count == 3 ? "cpp:" : "",
                              quote, name, quote, suffix));
        if (finder->is_exact && !finder->listing && !offset)
            warn_of_gaps(finder, file, symbol);
    }
    DebugInfo *debug = !finder->sites.count && finder->is_exact ? debug_info(file->binary) : NULL;
    if (debug && debug_inlined_copies(debug, pattern))
        finder->missing = arena_printf(
            finder->arena, "'%s' was inlined everywhere; BINARY@FILE:LINE probes a line of it",
            pattern);
    else if (nearest.best)
        finder->hint = arena_printf(finder->arena, "did you mean '%s'?", nearest.best);
}

static void find_line(Finder *finder, const Site *file, const char *source)
{
    DebugInfo *debug = debug_info(file->binary);
    uint64_t line, column = 0;
    if (!parse_number(finder_part(finder, 1), &line) || finder->provider->result ||
        (finder->parts.count == 3 && !parse_number(finder_part(finder, 2), &column))) {
        finder->error = "a source line is written uprobe:BINARY@FILE:LINE[:COLUMN]";
        return;
    }
    Addresses addresses =
        debug ? debug_line_addresses(debug, finder->arena, source, (int)line, (int)column)
              : (Addresses){0};
    EACH (address, addresses) {
        const Symbol *symbol = binary_symbol_at(file->binary, *address);
        add_site(finder, file, *address, symbol ? symbol->name : NULL,
                 arena_printf(finder->arena, "@%s:%lu", source, line));
    }
    finder->missing =
        debug ? "no statement starts on that line" : "the binary has no debug information";
}

static void find_address(Finder *finder, const Site *file, uint64_t address)
{
    const Symbol *symbol = file->binary ? binary_symbol_at(file->binary, address) : NULL;
    if (!symbol && !finder->unsafe)
        finder->error =
            arena_printf(finder->arena, "no function of %s is at 0x%lx; --unsafe probes it anyway",
                         file->path, address);
    else
        add_site(finder, file, address, symbol ? symbol->name : NULL,
                 arena_printf(finder->arena, ":0x%lx", address));
}

static const char *why_unreadable(int error)
{
    if (error == ENOTSUP)
        return "it is compressed, so no process can map it";
    return error == ENOEXEC ? "it is not a sound ELF file" : strerror(error);
}

static void find(Finder *finder)
{
    const char *target = finder_part(finder, 0), *source = strrchr(target, '@');
    const char *pattern = finder->parts.count > 1 ? finder_part(finder, -1) : "*";
    uint64_t address;
    bool is_number = parse_number(pattern, &address);
    if (!is_number)
        source = NULL;
    if (finder->parts.count == 3 && !source && !same(finder_part(finder, 1), "cpp")) {
        finder->error = "a name with colons needs quotes: uprobe:BINARY:cpp:\"Class::method\"";
        return;
    }
    Strings paths = uprobe_targets(
        finder, source ? arena_strndup(finder->arena, target, source - target) : target);
    EACH (path, paths) {
        Site file = {.path = *path, .probe = *path, .binary = binary_open(finder->system, *path)};
        if (!file.binary && !(is_number && !source && finder->unsafe))
            finder->missing =
                arena_printf(finder->arena, "cannot read %s: %s", *path, why_unreadable(errno));
        else if (source)
            find_line(finder, &file, source + 1);
        else if (is_number)
            find_address(finder, &file, address);
        else
            find_functions(finder, &file, pattern);
    }
}

static bool read_function(Arena *arena, const Site *site, DebugFunction *function)
{
    DebugInfo *debug = site->binary ? debug_info(site->binary) : NULL;
    return debug && debug_function_at(debug, arena, site->address, function);
}

static void describe(System *system UNUSED, Arena *arena, const Site *site, Signature *signature)
{
    DebugFunction function = {0};
    if (!read_function(arena, site, &function)) {
        signature->problem =
            arena_printf(arena, "%s has no debug information for '%s'", site->path, site->function);
        signature->advice =
            "use arg0, arg1 and so on, or say where the debug files are with --debuginfo";
    }
    signature->parameters = function.parameters;
    signature->locals = site->mechanism->is_return ? (Parameters){0} : function.locals;
    save_at_entry(site, &signature->parameters);
    EACH (parameter, signature->parameters) {
        const char *type = type_describe_c(arena, parameter->type);
        const char *stars = strstr(type, " *");
        parameter->declaration = stars ? arena_printf(arena, "%.*s%s %s", (int)(stars - type), type,
                                                      stars + 1, parameter->name)
                                       : NULL;
    }
}

static Parameter result(System *system, Arena *arena, const Site *site)
{
    DebugFunction function = {0};
    return register_result(system, arena,
                           read_function(arena, site, &function) ? function.result : NULL);
}

const Provider uprobe_provider = {
    "uprobe",
    "u",
    "uprobe:BINARY:FUNCTION[+OFFSET], uprobe:BINARY:ADDRESS or uprobe:BINARY@FILE:LINE",
    2,
    3,
    .is_listed = true,
    .has_function = true,
    .binds_to_process = true,
    .find = find,
    .describe = describe,
    .argument = register_argument,
};

const Provider uretprobe_provider = {
    "uretprobe",
    "ur",
    "uretprobe:BINARY:FUNCTION",
    2,
    3,
    .has_function = true,
    .binds_to_process = true,
    .has_integer_result = true,
    .find = find,
    .describe = describe,
    .argument = register_argument,
    .result = result,
};

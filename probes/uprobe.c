// uprobe and uretprobe: finds the functions, offsets and source lines of user programs, and refuses
// those that a breakpoint would harm.
#include "probes/uprobe.h"

#include <errno.h>
#include <stdlib.h>

#include "system/demangle.h"
#include "system/dwarf.h"
#include "system/go_table.h"

// One file of a probe.
typedef struct {
    Finder *finder;
    const char *path;
    Binary *binary; // NULL if only --unsafe can probe it
    Table taken;    // addresses, so that an alias does not fire a second time
} Target;

// A place in it that the probe asks for.
typedef struct {
    uint64_t address;
    bool is_function; // it is the start of one
    const char *function;
    const char *spelling; // the end of the probe's name
} Wanted;

FoundFiles uprobe_targets(Finder *finder, const char *target)
{
    FoundFiles files = find_binaries(finder->system, finder->arena, target, finder->pid);
    if (!files.count && same(target, "*"))
        finder->missing = "name a binary, or a process with -p";
    else if (!files.count)
        finder->missing =
            arena_printf(finder->arena, "there is no program or library '%s'", target);
    return files;
}

static bool is_return_probe(const Finder *finder)
{
    return finder->provider->result;
}

// A place that was named exactly gets an error. One that a wildcard matched is left out.
static void refuse(Target *target, const Wanted *wanted, const char *reason, const char *hint)
{
    Finder *finder = target->finder;
    const char *name = wanted->function ? wanted->function : wanted->spelling + 1;
    const char *message =
        arena_printf(finder->arena, "cannot probe %s'%s' safely: %s",
                     is_return_probe(finder) ? "the returns of " : "", name, reason);
    if (finder->is_exact)
        finder->error = message;
    else
        PUSH(finder->arena, finder->left_out, message);
    finder->missing = message;
    finder->hint = hint;
}

static bool find_exits(Target *target, const Wanted *wanted, Site *site)
{
    Finder *finder = target->finder;
    const char *problem = "it is not the start of a function";
    if (wanted->is_function)
        problem = exits_find(target->binary, finder->arena, wanted->address, site->address,
                             &site->points);
    if (wanted->is_function && binary_is_go(target->binary) && !go_table(target->binary))
        problem = "sonde follows the calls of Go 1.18 and later only";

    if (problem && !finder->unsafe) {
        refuse(target, wanted, problem,
               "--unsafe has the kernel replace the return address, which kills the program if an "
               "exception passes the function or its stack moves");
        return false;
    }
    if (problem) {
        site->points.count = 0;
        PUSH(finder->arena, site->points,
             {.address = site->address, .roles = ROLE_ENTERS | ROLE_RETURNED});
    }

    EACH (point, site->points)
        if (point->roles & (ROLE_SHARED | ROLE_DIVERTS))
            site->needs |= NEED_ENTRY;
    return true;
}

static bool place_probe(Target *target, const Wanted *wanted, Site *site)
{
    GoFunction function;
    site->is_go =
        go_function_at(target->binary, wanted->address, &function) && !function.is_assembly;
    if (wanted->is_function)
        site->address = code_entry(target->binary, wanted->address);

    if (!code_settle(target->binary, &site->address) && !target->finder->unsafe) {
        refuse(target, wanted, "the kernel cannot run that instruction under a breakpoint",
               "probe another instruction, with +OFFSET");
        return false;
    }
    return true;
}

static void add_site(Target *target, Wanted wanted)
{
    Finder *finder = target->finder;
    Site found = {.address = wanted.address};
    if (target->binary && !finder->listing && !place_probe(target, &wanted, &found))
        return;
    if (is_return_probe(finder) && !finder->listing && !find_exits(target, &wanted, &found))
        return;
    found.offset = found.address;
    if (target->binary && !binary_offset_of(target->binary, found.address, &found.offset))
        return;

    const Mechanism *mechanism = uprobe_mechanism(finder->system, is_return_probe(finder));
    Site *site =
        finder_add(finder, mechanism, wanted.function, ":%s%s", target->path, wanted.spelling);
    site->path = target->path;
    site->binary = target->binary;
    site->function_start = wanted.is_function ? wanted.address : 0;
    site->address = found.address;
    site->offset = found.offset;
    site->points = found.points;
    site->needs = found.needs;
    site->is_go = found.is_go;
}

// Whether a call, and not a jump, leads to this address.
static bool starts_function(Binary *binary, uint64_t address)
{
    Extent extent;
    if (!binary || !code_extent_at(binary, address, &extent) || extent.start != address)
        return false;
    const Symbol *symbol = binary_symbol_at(binary, address);
    return symbol ? !symbol_is_cold_part(symbol) : !code_has_frame_at(binary, address);
}

static bool is_instruction(Target *target, uint64_t start, uint64_t address)
{
    Finder *finder = target->finder;
    Instruction instruction = {.end = start};
    while (instruction.end < address)
        if (!code_instruction_at(target->binary, instruction.end, &instruction))
            break;
    if (instruction.end == address)
        return true;

    const char *problem =
        instruction.end < address
            ? arena_printf(finder->arena, "no instruction can be decoded at offset %lu",
                           instruction.end - start)
            : arena_printf(finder->arena,
                           "offset %lu is inside an instruction, where a breakpoint would corrupt "
                           "the program; the nearest start at %lu and %lu",
                           address - start, instruction.address - start, instruction.end - start);
    if (finder->unsafe)
        finder->warning = problem;
    else
        finder->error = problem;
    return finder->unsafe;
}

static bool may_probe(Target *target, const Symbol *symbol, uint64_t offset)
{
    Finder *finder = target->finder;
    if (finder->listing)
        return true;

    if (symbol->size && offset >= symbol->size) {
        finder->error =
            arena_printf(finder->arena, "Offset outside the function bounds ('%s' size is %lu)",
                         symbol->name, symbol->size);
        return false;
    }
    if (!symbol->size && finder->is_exact && !finder->unsafe)
        finder->error = arena_printf(
            finder->arena,
            "the symbol '%s' has no size, so it may not be code; --unsafe probes it anyway",
            symbol->name);
    if (!symbol->size && (!finder->is_exact || !finder->unsafe))
        return false;
    return is_instruction(target, symbol->address, symbol->address + offset);
}

static void warn_of_inlined_copies(Target *target, const Symbol *symbol)
{
    Finder *finder = target->finder;
    DebugInfo *debug = debug_info(target->binary);
    if (!debug || !debug_may_be_inlined(debug, finder->arena, symbol->address))
        return;

    size_t copies = debug_inlined_copies(debug, symbol->name);
    if (copies)
        finder->warning =
            arena_printf(finder->arena,
                         "'%s' is also inlined at %zu call site%s, which this probe does not "
                         "cover; BINARY@FILE:LINE covers every copy of a line",
                         symbol->name, copies, copies == 1 ? "" : "s");
}

// The name by which the pattern matches the symbol, or NULL.
static const char *matching_name(Finder *finder, const char *pattern, const Symbol *symbol)
{
    Arena *arena = finder->arena;
    bool asks_demangled = finder->parts.count == 3;
    if (wildcard_match(pattern, symbol->name))
        return asks_demangled && finder->listing ? demangle(arena, symbol->name) : symbol->name;

    if (strchr(pattern, '@') && symbol->version) {
        const char *plain = JOIN(arena, symbol->name, "@", symbol->version);
        const char *usual = JOIN(arena, symbol->name, "@@", symbol->version);
        return wildcard_match(pattern, plain) || wildcard_match(pattern, usual) ? plain : NULL;
    }

    if (!asks_demangled && !strstr(pattern, "::") && !finder->is_exact)
        return NULL;
    Strings spellings = demangled_spellings(arena, symbol->name);
    EACH (spelling, spellings)
        if (wildcard_match(pattern, *spelling))
            return spellings.at[0];
    return NULL;
}

static bool take_address(Target *target, uint64_t address)
{
    Arena *arena = target->finder->arena;
    void **place =
        table_place_bytes(arena, &target->taken, NEW(arena, uint64_t, address), sizeof address);
    bool is_new = !*place;
    *place = target;
    return is_new;
}

// The calls of an IFUNC go to whichever function it chose.
static void add_implementations(Target *target, Wanted wanted)
{
    Addresses chosen = code_implementations(target->binary, target->finder->arena, wanted.address);
    if (!chosen.count)
        refuse(target, &wanted,
               "it only chooses code when the program is loaded, and that code is not in this file",
               NULL);

    EACH (address, chosen) {
        wanted.address = *address;
        if (take_address(target, *address))
            add_site(target, wanted);
    }
}

static void add_function(Target *target, const Symbol *symbol, const char *name, uint64_t offset,
                         const char *suffix)
{
    Finder *finder = target->finder;
    const char *quote = strpbrk(name, ": ") ? "\"" : "";
    Wanted wanted = {
        .address = symbol->address + offset,
        .is_function = !offset && !symbol_is_cold_part(symbol),
        .function = demangle(finder->arena, symbol->name),
        .spelling = JOIN(finder->arena, finder->parts.count == 3 ? ":cpp:" : ":", quote, name,
                         quote, suffix),
    };
    if (symbol->is_indirect && !offset && !finder->listing) {
        add_implementations(target, wanted);
        return;
    }

    add_site(target, wanted);
    if (finder->is_exact && !finder->listing && !offset)
        warn_of_inlined_copies(target, symbol);
}

static void explain_missing(Target *target, const char *name)
{
    Finder *finder = target->finder;
    DebugInfo *debug = debug_info(target->binary);
    if (debug && debug_inlined_copies(debug, name)) {
        finder->missing =
            arena_printf(finder->arena,
                         "'%s' was inlined everywhere; BINARY@FILE:LINE probes a line of it", name);
        return;
    }

    Nearest nearest = {.wanted = name};
    EACH (symbol, *binary_symbols(target->binary))
        if (symbol->is_function)
            nearest_consider(&nearest, symbol->name);
    if (nearest.best)
        finder->hint = arena_printf(finder->arena, "did you mean '%s'?", nearest.best);
}

static void find_functions(Target *target, const char *pattern)
{
    Finder *finder = target->finder;
    uint64_t offset = 0;
    const char *suffix = finder_take_offset(finder, &pattern, &offset);

    const Symbols *symbols = binary_symbols(target->binary);
    for (size_t i = symbols->count; i-- && !finder->error;) {
        const Symbol *symbol = &symbols->at[i];
        const char *name = symbol->is_function ? matching_name(finder, pattern, symbol) : NULL;
        if (!name)
            continue;

        // Only its own name means a cold part, and the entry point has no caller to return to.
        if (symbol_is_cold_part(symbol) && !same(pattern, symbol->name))
            continue;
        if (is_return_probe(finder) && same(name, "_start"))
            continue;
        if (may_probe(target, symbol, offset) &&
            (finder->listing || take_address(target, symbol->address)))
            add_function(target, symbol, name, offset, suffix);
    }

    if (!finder->sites.count && !finder->error && finder->is_exact)
        explain_missing(target, pattern);
}

static void find_line(Target *target, const char *source)
{
    Finder *finder = target->finder;
    uint64_t line, column = 0;
    if (!parse_number(finder_part(finder, 1), &line) || is_return_probe(finder) ||
        (finder->parts.count == 3 && !parse_number(finder_part(finder, 2), &column))) {
        finder->error = "a source line is written uprobe:BINARY@FILE:LINE[:COLUMN]";
        return;
    }

    DebugInfo *debug = debug_info(target->binary);
    if (!debug) {
        finder->missing = "the binary has no debug information";
        return;
    }
    finder->missing = "no statement starts on that line";

    Addresses addresses =
        debug_line_addresses(debug, finder->arena, source, (int)line, (int)column);
    EACH (address, addresses) {
        const Symbol *symbol = binary_symbol_at(target->binary, *address);
        add_site(target, (Wanted){
                             .address = *address,
                             .is_function = starts_function(target->binary, *address),
                             .function = symbol ? symbol->name : NULL,
                             .spelling = arena_printf(finder->arena, "@%s:%lu", source, line),
                         });
    }
}

static void find_address(Target *target, uint64_t address)
{
    Finder *finder = target->finder;
    Extent extent;
    bool is_code = target->binary && code_extent_at(target->binary, address, &extent);
    if (!is_code && !finder->unsafe) {
        finder->error =
            arena_printf(finder->arena, "no function of %s is at 0x%lx; --unsafe probes it anyway",
                         target->path, address);
        return;
    }
    if (is_code && !is_instruction(target, extent.start, address))
        return;

    const Symbol *symbol = is_code ? binary_symbol_at(target->binary, address) : NULL;
    add_site(target, (Wanted){
                         .address = address,
                         .is_function = starts_function(target->binary, address),
                         .function = symbol ? symbol->name : NULL,
                         .spelling = arena_printf(finder->arena, ":0x%lx", address),
                     });
}

static const char *why_unreadable(int error)
{
    if (error == ENOTSUP)
        return "it is compressed, so no process can map it";
    return error == ENOEXEC ? "it is not a sound ELF file" : strerror(error);
}

static void find(Finder *finder)
{
    const char *name = finder_part(finder, 0);
    const char *pattern = finder->parts.count > 1 ? finder_part(finder, -1) : "*";
    uint64_t address;
    bool is_number = parse_number(pattern, &address);
    const char *source = is_number ? strrchr(name, '@') : NULL;
    if (source)
        name = arena_strndup(finder->arena, name, source - name);

    if (finder->parts.count == 3 && !source && !same(finder_part(finder, 1), "cpp"))
        finder->error = "a name with colons needs quotes: uprobe:BINARY:cpp:\"Class::method\"";
    else if (!finder->listing)
        finder->error = code_problem(finder->system);
    if (finder->error)
        return;

    FoundFiles files = uprobe_targets(finder, name);
    EACH (file, files) {
        Target target = {.finder = finder,
                         .path = file->path,
                         .binary = binary_open_as(finder->system, file->route, file->path)};
        if (!target.binary && !(is_number && !source && finder->unsafe))
            finder->missing = arena_printf(finder->arena, "cannot read %s: %s", file->path,
                                           why_unreadable(errno));
        else if (source)
            find_line(&target, source + 1);
        else if (is_number)
            find_address(&target, address);
        else
            find_functions(&target, pattern);
    }
}

const Provider uprobe_provider = {
    .name = "uprobe",
    .aliases = "u",
    .forms = "uprobe:BINARY:FUNCTION[+OFFSET], uprobe:BINARY:ADDRESS or uprobe:BINARY@FILE:LINE",
    .least_parts = 2,
    .most_parts = 3,
    .is_listed = true,
    .has_function = true,
    .find = find,
    .describe = uprobe_describe,
    .argument = uprobe_argument,
};

const Provider uretprobe_provider = {
    .name = "uretprobe",
    .aliases = "ur",
    .forms = "uretprobe:BINARY:FUNCTION",
    .least_parts = 2,
    .most_parts = 3,
    .has_function = true,
    .has_integer_result = true,
    .find = find,
    .describe = uprobe_describe,
    .argument = uprobe_argument,
    .result = uprobe_result,
};

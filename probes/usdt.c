// usdt: the static probes of user programs, from their ELF notes.
#include <stdlib.h>

#include "probes/uprobe.h"

// The kernel takes the first writable mapping of a semaphore's page for the semaphore's own. lld
// lets that page also end the segment before it, which is writable until it has been relocated.
static bool is_found_late(const Binary *binary, uint64_t offset)
{
    size_t mappings = 0;
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(binary->elf, i, &segment); i++) {
        uint64_t start = binary->start + segment.p_offset;
        if (segment.p_type == PT_LOAD && segment.p_flags & PF_W && offset >= start / PAGE * PAGE &&
            offset < round_up(start + segment.p_filesz, PAGE))
            mappings++;
    }
    return mappings > 1;
}

static void find_in(Finder *finder, const FoundFile *file)
{
    const char *path = file->path;
    Binary *binary = binary_open_as(finder->system, file->route, path);
    UsdtNotes notes = binary ? binary_usdt_notes(binary, finder->arena) : (UsdtNotes){0};
    EACH (note, notes) {
        uint64_t offset, semaphore = 0;
        if (!wildcard_match(finder->parts.count > 1 ? finder_part(finder, -1) : "*", note->name) ||
            !wildcard_match(finder->parts.count == 3 ? finder_part(finder, 1) : "*",
                            note->provider) ||
            !binary_offset_of(binary, note->address, &offset))
            continue;
        binary_offset_of(binary, note->semaphore, &semaphore);
        Site *site = finder_add(finder, uprobe_mechanism(finder->system, false), note->name,
                                ":%s:%s:%s", path, note->provider, note->name);
        site->path = path;
        site->binary = binary;
        site->address = note->address;
        site->offset = offset;
        site->semaphore = note->semaphore ? semaphore : 0;
        site->detail = note->operands;

        site->has_late_semaphore = site->semaphore && is_found_late(binary, site->semaphore);
        if (site->has_late_semaphore && !finder->pid && !finder->has_child)
            finder->warning = "this file is linked so that the kernel cannot set the probe's "
                              "semaphore in a process that starts later; use -c or -p for those";
    }
}

static void find(Finder *finder)
{
    FoundFiles files = uprobe_targets(finder, finder_part(finder, 0));
    EACH (file, files)
        find_in(finder, file);
}

// Returns why the symbol has no address, or NULL.
static const char *add_symbol(Arena *arena, const Site *site, const char *name, Piece *piece)
{
    const Symbol *symbol;
    const char *problem = code_variable(site->binary, arena, name, site->address, &symbol, piece);
    piece_add(arena, piece, STEP_ADD, 0);
    return problem;
}

// `SIZE@OPERAND`, where a negative size means signed, and `8f` a floating-point number.
static Parameter parse_argument(Arena *arena, const Site *site, const char *text, size_t index)
{
    char *end;
    long size = strtol(text, &end, 10);
    const char *operand = strchr(end, '@') ? strchr(end, '@') + 1 : text, *symbol = NULL;
    if (operand == text || size < -8 || size > 8 || !size)
        size = 8;
    Piece piece = {0};
    const char *problem = NULL;
    if (!host_arch.parse_operand(arena, operand, &piece, &symbol))
        problem = "BPF cannot read that";
    else if (symbol)
        problem = add_symbol(arena, site, symbol, &piece);

    Parameter parameter = parameter_of(arena, arena_printf(arena, "arg%zu", index),
                                       type_integer(labs(size), size < 0), piece);
    parameter.space = SPACE_USER;
    if (problem)
        parameter.absence = NEW(arena, Absence, .brief = "(unknown)",
                                .reason = arena_printf(arena, "is at '%s': %s", operand, problem));
    else if (*end == 'f')
        parameter.absence = &absent_floating_point;
    return parameter;
}

static Parameters usdt_arguments(Arena *arena, const Site *site)
{
    Parameters parameters = {0};
    Strings operands = split(arena, site->detail, " ");
    EACH (operand, operands)
        PUSH(arena, parameters, parse_argument(arena, site, *operand, parameters.count));
    return parameters;
}

static void describe(System *system UNUSED, Arena *arena, const Site *site, Signature *signature)
{
    signature->parameters = usdt_arguments(arena, site);
}

static Parameter argument(System *system UNUSED, Arena *arena, const Site *site, size_t index)
{
    Parameters all = usdt_arguments(arena, site);
    return index < all.count ? all.at[index] : (Parameter){0};
}

const Provider usdt_provider = {
    "usdt",
    "U",
    "usdt:BINARY:[PROVIDER:]NAME",
    1,
    3,
    .is_listed = true,
    .find = find,
    .describe = describe,
    .argument = argument,
};

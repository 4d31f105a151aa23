// usdt: the static probes of user programs, from their ELF notes.
#include <stdlib.h>

#include "probes/attach.h"

static void find_in(Finder *finder, const char *path)
{
    Binary *binary = binary_open(finder->system, path);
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
    }
}

static void find(Finder *finder)
{
    Strings paths = uprobe_targets(finder, finder_part(finder, 0));
    EACH (path, paths)
        find_in(finder, *path);
}

// The binary may be loaded anywhere, but the instruction pointer shows where.
static bool add_symbol(Arena *arena, const Site *site, const char *name, Piece *piece)
{
    const Symbol *symbol = site->binary ? binary_find(site->binary, name) : NULL;
    if (!symbol)
        return false;
    piece_add(arena, piece, STEP_CONTEXT, host_arch.instruction_pointer);
    piece_add(arena, piece, STEP_ADD, 0);
    piece_add_offset(arena, piece, (int64_t)(symbol->address - site->address));
    return true;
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
    bool understood = host_arch.parse_operand(arena, operand, &piece, &symbol);
    understood &= !symbol || add_symbol(arena, site, symbol, &piece);
    Parameter parameter = parameter_of(arena, arena_printf(arena, "arg%zu", index),
                                       type_integer(labs(size), size < 0), piece);
    parameter.space = SPACE_USER;
    if (!understood)
        parameter.problem = arena_printf(arena, "is at '%s', which BPF cannot read", operand);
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
    .binds_to_process = true,
    .find = find,
    .describe = describe,
    .argument = argument,
};

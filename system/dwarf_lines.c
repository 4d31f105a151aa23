// Between addresses and the source: scopes, lines and inlined calls.
#include <dwarf.h>

#include "base/text.h"
#include "system/dwarf.h"

enum { DEEPEST_SCOPE = 200 };

// clang writes no .debug_aranges, so the units are asked one by one.
static Dwarf_Die *unit_at(DebugInfo *debug, uint64_t address)
{
    EACH (unit, debug->units)
        if (dwarf_haspc(unit, address) > 0)
            return unit;
    return NULL;
}

static bool find_scopes(Arena *arena, Dwarf_Die *parent, uint64_t address, Scopes *scopes,
                        int depth)
{
    Dwarf_Die child;
    for (int end = dwarf_child(parent, &child); depth && !end;
         end = dwarf_siblingof(&child, &child)) {
        int tag = dwarf_tag(&child);
        // Rust's methods, and those of a class inside a C++ function, are defined within the type.
        bool may_hold_code = tag == DW_TAG_namespace || tag == DW_TAG_structure_type ||
                             tag == DW_TAG_class_type || tag == DW_TAG_enumeration_type;
        if (may_hold_code && find_scopes(arena, &child, address, scopes, depth - 1))
            return true;
        bool is_code = tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine ||
                       tag == DW_TAG_lexical_block;
        if (is_code && dwarf_haspc(&child, address) > 0) {
            find_scopes(arena, &child, address, scopes, depth - 1);
            PUSH(arena, *scopes, child);
            return true;
        }
    }
    return false;
}

Scopes debug_scopes_at(DebugInfo *debug, Arena *arena, uint64_t address)
{
    Scopes scopes = {0};
    Dwarf_Die *unit = unit_at(debug, address);
    if (unit)
        find_scopes(arena, unit, address, &scopes, DEEPEST_SCOPE);
    return scopes;
}

static const char *full_path(Arena *arena, Dwarf_Die *unit, const char *file)
{
    Dwarf_Attribute attribute;
    const char *folder = dwarf_formstring(dwarf_attr_integrate(unit, DW_AT_comp_dir, &attribute));
    return file && *file != '/' && folder ? arena_printf(arena, "%s/%s", folder, file) : file;
}

static SourceFrame call_site(Arena *arena, Dwarf_Die *unit, Dwarf_Die *inlined)
{
    Dwarf_Attribute attribute;
    Dwarf_Word file = 0, line = 0;
    Dwarf_Files *files;
    dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &attribute), &file);
    dwarf_formudata(dwarf_attr(inlined, DW_AT_call_line, &attribute), &line);
    const char *name =
        dwarf_getsrcfiles(unit, &files, NULL) ? NULL : dwarf_filesrc(files, file, NULL, NULL);
    return (SourceFrame){.file = full_path(arena, unit, name), .line = (int)line};
}

SourceFrames debug_frames_at(DebugInfo *debug, Arena *arena, uint64_t address)
{
    SourceFrames frames = {0};
    Dwarf_Die *unit = unit_at(debug, address);
    Dwarf_Line *line = unit ? dwarf_getsrc_die(unit, address) : NULL;
    if (!line)
        return frames;
    SourceFrame frame = {.file = full_path(arena, unit, dwarf_linesrc(line, NULL, NULL))};
    dwarf_lineno(line, &frame.line);
    Scopes scopes = debug_scopes_at(debug, arena, address);
    EACH (scope, scopes) {
        if (dwarf_tag(scope) == DW_TAG_inlined_subroutine) {
            frame.function = debug_name(scope);
            PUSH(arena, frames, frame);
            frame = call_site(arena, unit, scope);
        }
    }
    PUSH(arena, frames, frame);
    return frames;
}

static bool is_statement_at(Arena *arena, Dwarf_Die *unit, Dwarf_Line *row, const char *file,
                            int line, int column)
{
    int row_line = 0, row_column = 0;
    bool begins = false, ends = false;
    dwarf_lineno(row, &row_line);
    dwarf_linecol(row, &row_column);
    dwarf_linebeginstatement(row, &begins);
    dwarf_lineendsequence(row, &ends);
    if (row_line != line || !begins || ends || (column && row_column != column))
        return false;
    const char *path = full_path(arena, unit, dwarf_linesrc(row, NULL, NULL));
    if (!path || !ends_with(path, file))
        return false;
    return same(path, file) || path[strlen(path) - strlen(file) - 1] == '/';
}

// The function, or inlined copy of one, that an address belongs to.
static void *owner_of(DebugInfo *debug, Arena *arena, uint64_t address)
{
    Scopes scopes = debug_scopes_at(debug, arena, address);
    EACH (scope, scopes)
        if (dwarf_tag(scope) != DW_TAG_lexical_block)
            return scope->addr;
    return NULL;
}

Addresses debug_line_addresses(DebugInfo *debug, Arena *arena, const char *file, int line,
                               int column)
{
    Addresses addresses = {0};
    Table owners = {0};
    EACH (unit, debug->units) {
        Dwarf_Lines *rows;
        size_t count;
        if (dwarf_getsrclines(unit, &rows, &count))
            continue;
        for (size_t i = 0; i < count; i++) {
            Dwarf_Line *row = dwarf_onesrcline(rows, i);
            Dwarf_Addr address;
            if (!is_statement_at(arena, unit, row, file, line, column) ||
                dwarf_lineaddr(row, &address))
                continue;
            void *owner = owner_of(debug, arena, address);
            if (owner && table_add(arena, &owners, arena_printf(arena, "%p", owner)))
                PUSH(arena, addresses, address);
        }
    }
    return addresses;
}

static Dwarf_Addr row_address(Dwarf_Lines *rows, size_t index)
{
    Dwarf_Addr address = 0;
    dwarf_lineaddr(dwarf_onesrcline(rows, index), &address);
    return address;
}

// LLVM and Go mark the place. gcc does not, but gives the prologue a row of its own.
uint64_t debug_prologue_end(DebugInfo *debug, uint64_t start, uint64_t end)
{
    Dwarf_Die *unit = unit_at(debug, start);
    Dwarf_Lines *rows;
    size_t count;
    if (!unit || dwarf_getsrclines(unit, &rows, &count))
        return start;

    size_t first = 0;
    for (size_t high = count; first < high;) {
        size_t middle = first + (high - first) / 2;
        if (row_address(rows, middle) < start)
            first = middle + 1;
        else
            high = middle;
    }

    uint64_t second_row = start;
    for (size_t i = first, seen = 0; i < count && row_address(rows, i) < end; i++) {
        bool is_marked = false, ends_other = false;
        dwarf_lineprologueend(dwarf_onesrcline(rows, i), &is_marked);
        dwarf_lineendsequence(dwarf_onesrcline(rows, i), &ends_other);
        if (ends_other)
            continue;
        if (is_marked)
            return row_address(rows, i);
        if (++seen == 2)
            second_row = row_address(rows, i);
    }
    return second_row;
}

bool debug_may_be_inlined(DebugInfo *debug, Arena *arena, uint64_t address)
{
    Scopes scopes = debug_scopes_at(debug, arena, address);
    return scopes.count && dwarf_hasattr(&LAST(scopes), DW_AT_abstract_origin);
}

static size_t count_copies(Dwarf_Die *parent, const char *function, int depth)
{
    size_t count = 0;
    Dwarf_Die child;
    for (int end = dwarf_child(parent, &child); depth && !end;
         end = dwarf_siblingof(&child, &child)) {
        int tag = dwarf_tag(&child);
        count += tag == DW_TAG_inlined_subroutine && same(debug_name(&child), function);
        if (tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine ||
            tag == DW_TAG_lexical_block || tag == DW_TAG_namespace)
            count += count_copies(&child, function, depth - 1);
    }
    return count;
}

size_t debug_inlined_copies(DebugInfo *debug, const char *function)
{
    size_t count = 0;
    EACH (unit, debug->units)
        count += count_copies(unit, function, DEEPEST_SCOPE);
    return count;
}

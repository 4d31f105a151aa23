// DWARF: the types of a user program, where its variables are, and its source lines.
#pragma once

#include "system/binary.h"

typedef struct DebugInfo {
    Binary *binary;
    Arena *arena;
    Dwarf *dwarf;
    VEC(Dwarf_Die) units;
    Table types, named_types, functions;
    bool types_indexed;
    int depth;
    // Supplies a struct that the debug information only declares or stands in for. May be NULL.
    const Type *(*supply)(System *system, const char *module, const char *name);
} DebugInfo;

// The only member of a struct that stands in for one that `supply` has.
#define STAND_IN_MEMBER "sonde_stand_in"

// NULL if the binary has no debug information.
DebugInfo *debug_info(Binary *binary);
const char *debug_name(Dwarf_Die *entry);
// The type of a variable, member or function's result.
const Type *debug_type_of(DebugInfo *debug, Dwarf_Die *entry);
// `name` is as C spells it.
const Type *debug_find_type(DebugInfo *debug, const char *name);
const Type *debug_find_enumerator(DebugInfo *debug, const char *name, uint64_t *value);

// The scopes around an address, innermost first, as far as the function that holds the code.
typedef VEC(Dwarf_Die) Scopes;
Scopes debug_scopes_at(DebugInfo *debug, Arena *arena, uint64_t address);

typedef struct {
    const Type *result;
    Parameters parameters, locals;
} DebugFunction;

bool debug_function_at(DebugInfo *debug, Arena *arena, uint64_t address, DebugFunction *function);

typedef struct {
    const char *function; // NULL for the outermost frame, which a symbol names
    const char *file;
    int line;
} SourceFrame;

typedef VEC(SourceFrame) SourceFrames;
typedef VEC(uint64_t) Addresses;

// The inlined calls at an address, innermost first, and last the function itself.
SourceFrames debug_frames_at(DebugInfo *debug, Arena *arena, uint64_t address);
// The first instruction of the statement in each function that has it. `column` may be 0.
Addresses debug_line_addresses(DebugInfo *debug, Arena *arena, const char *file, int line,
                               int column);
// Whether the function at this address is one that the compiler also inlined somewhere.
bool debug_may_be_inlined(DebugInfo *debug, Arena *arena, uint64_t address);
size_t debug_inlined_copies(DebugInfo *debug, const char *function);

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

typedef enum {
    LANGUAGE_C,
    LANGUAGE_CPLUSPLUS,
    LANGUAGE_RUST,
    LANGUAGE_GO,
    LANGUAGE_OTHER
} Language;

Language debug_language(Dwarf_Die *entry);
// The value of an attribute that is a number or a flag.
uint64_t debug_number(Dwarf_Die *entry, unsigned attribute, uint64_t otherwise);
// How C++ passes a class, as far as its own member functions tell.
Passing debug_class_passing(Dwarf_Die *class);

// A place in a function's code.
typedef struct {
    DebugInfo *debug;
    Arena *arena;
    Dwarf_Die *function;
    uint64_t address;
} CodePlace;

typedef struct {
    Parameter variable;
    // Its location leaves the prologue out of account: it is one for the whole function, or it
    // counts from a register that the prologue sets.
    bool assumes_frame;
} Located;

Located debug_locate(const CodePlace *place, Dwarf_Die *variable);
// The entries of a function's parameters, in order.
Scopes debug_parameters_of(Arena *arena, Dwarf_Die *function);

typedef struct {
    Parameters parameters, locals;
    Parameter result; // of a function that is probed at its entry
} DebugFunction;

// The variables at an address in the body of a function.
bool debug_variables_at(DebugInfo *debug, Arena *arena, uint64_t address, DebugFunction *function);
// Those of the function that starts at `start`, at the `entry` that code_entry gives.
bool debug_function_entry(DebugInfo *debug, Arena *arena, uint64_t start, uint64_t entry,
                          DebugFunction *function);

typedef struct {
    const char *function; // NULL for the outermost frame, which a symbol names
    const char *file;
    int line;
} SourceFrame;

typedef VEC(SourceFrame) SourceFrames;

// The inlined calls at an address, innermost first, and last the function itself.
SourceFrames debug_frames_at(DebugInfo *debug, Arena *arena, uint64_t address);
// The first instruction of the statement in each function that has it. `column` may be 0.
Addresses debug_line_addresses(DebugInfo *debug, Arena *arena, const char *file, int line,
                               int column);
// Where the function that starts here has its frame, and its parameters in their places.
uint64_t debug_prologue_end(DebugInfo *debug, uint64_t start, uint64_t end);
// Whether the function at this address is one that the compiler also inlined somewhere.
bool debug_may_be_inlined(DebugInfo *debug, Arena *arena, uint64_t address);
size_t debug_inlined_copies(DebugInfo *debug, const char *function);

// C text, read by clang. It runs as a process of its own, so only scripts with C pay for it.
#pragma once

#include "base/diag.h"
#include "system/dwarf.h"

typedef struct {
    Strings folders, files; // from -I and --include
} Includes;

typedef struct {
    DebugInfo *types;
    Table macros; // the replacement text of each macro without parameters
} CDefinitions;

// Kernel types that the text uses without defining come from BTF. NULL after an error.
CDefinitions *ctext_read(System *system, Arena *arena, const char *text, const Includes *includes,
                         Diagnostics *diagnostics);
// Compiles a C file to a BPF object. `header` is text that the file can include as <sonde.h>.
const void *ctext_compile(Arena *arena, const char *path, const char *header,
                          const Includes *includes, size_t *size, Diagnostics *diagnostics);
// The type that a spelling of C keywords, such as "unsigned long", stands for, or NULL.
const Type *c_keyword_type(Arena *arena, const char *spelling);

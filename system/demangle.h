// The C++ and Rust names behind symbols.
#pragma once

#include "base/arena.h"

// As the source spells it, with a C++ function's parameters. The symbol itself if it is plain.
const char *demangle(Arena *arena, const char *symbol);
// Every way that people write it, fullest first: `int f<int>(int)`, `f<int>` and `f`. There are
// none for a symbol that is plain.
Strings demangled_spellings(Arena *arena, const char *symbol);

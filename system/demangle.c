#include "system/demangle.h"

#include <stdlib.h>

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

#include "base/text.h"

// Rust's older mangling is also valid C++, with a hash as its last part, so Rust is tried first.
static const char *demangle_with(Arena *arena, const char *symbol, int options)
{
    if (!starts_with(symbol, "_Z") && !starts_with(symbol, "_R"))
        return symbol;

    char *plain = rust_demangle(symbol, DMGL_NO_OPTS);
    if (!plain)
        plain = cplus_demangle_v3(symbol, options);
    if (!plain)
        return symbol;

    const char *kept = arena_strdup(arena, plain);
    free(plain);
    return kept;
}

const char *demangle(Arena *arena, const char *symbol)
{
    return demangle_with(arena, symbol, DMGL_PARAMS | DMGL_ANSI);
}

// Drops `<int>`, Rust's `::<u8>` and `[abi:cxx11]`. In `<T as Trait>::f`, the brackets stay.
static const char *without_arguments(Arena *arena, const char *name)
{
    Text plain = {0};
    int depth = 0;
    for (const char *at = name; *at; at++) {
        if (!depth && starts_with(at, "operator")) {
            size_t length = strlen("operator") + strspn(at + strlen("operator"), "<>=-");
            text_append(&plain, at, length);
            at += length - 1;
        } else if (!depth && starts_with(at, "::<")) {
            at++;
        } else if (starts_with(at, "[abi:") && strchr(at, ']')) {
            at = strchr(at, ']');
        } else if (*at == '<' && at != name) {
            depth++;
        } else if (*at == '>' && depth && at[-1] != '-') {
            depth--;
        } else if (!depth) {
            text_char(&plain, *at);
        }
    }
    return text_finish(&plain, arena);
}

Strings demangled_spellings(Arena *arena, const char *symbol)
{
    Strings spellings = {0};
    const char *full = demangle(arena, symbol);
    if (full == symbol)
        return spellings;

    const char *name = demangle_with(arena, symbol, DMGL_NO_OPTS);
    PUSH(arena, spellings, full);
    PUSH(arena, spellings, name);
    PUSH(arena, spellings, without_arguments(arena, name));
    return spellings;
}

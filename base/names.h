// Interned strings. A name's number is its offset in one block of text, so the kernel and the
// runtime can both turn it back into a string. Zero is the empty string.
#pragma once

#include "base/table.h"
#include "base/text.h"

typedef struct {
    Arena *arena;
    Text block;
    Table offsets;
} Names;

Names *names_new(Arena *arena);
uint32_t names_intern(Names *names, const char *name);
// Valid until the next name is interned.
const char *names_text(const Names *names, uint64_t number);

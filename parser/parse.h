// The parser's entry points.
#pragma once

#include "lexer/token.h"
#include "parser/tree.h"

enum { DEEPEST_NESTING = 500 };

// A LIST of top-level items, or for statements a BLOCK. NULL after an error.
Node *parse(Arena *arena, const Source *source, Syntax syntax, TypeOracle oracle,
            Diagnostics *diagnostics);
// Lays a script out in the standard style, and keeps its comments.
bool format_script(Arena *arena, const Source *source, TypeOracle oracle, Text *out,
                   Diagnostics *diagnostics);

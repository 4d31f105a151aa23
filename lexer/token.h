// Turns a source into tokens. Their kinds are the grammar's.
#pragma once

#include "base/diag.h"

typedef struct {
    int kind;
    Span span;
    const char *text; // of a name, a probe, C text or a string, without its escapes
    uint64_t number;  // of an integer; the length of a string; the Operator of an assignment
} Token;

typedef VEC(Token) Tokens;

typedef enum { SYNTAX_SCRIPT, SYNTAX_STATEMENTS } Syntax;

// Says whether a word is the name of a type, which decides between `(a)*b` and `(type)*pointer`.
typedef struct {
    bool (*knows)(void *context, const char *name);
    void *context;
} TypeOracle;

// The tokens include comments, and end with one of kind 0. Returns false after an error.
bool tokenize(Arena *arena, const Source *source, Syntax syntax, Tokens *tokens,
              Diagnostics *diagnostics);
// Drops the comments, and settles what one token of lookahead cannot: which parentheses hold a
// type, and which `if` or `{` starts a statement.
void classify_tokens(Tokens *tokens, TypeOracle oracle);

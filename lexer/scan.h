// The scanner's state, and the decisions that need more than a regular expression.
#pragma once

#include "lexer/token.h"

// What the code being scanned is part of, which decides what ends it.
typedef enum { IN_BLOCK, IN_DECLARATION, IN_FETCH, IN_PREDICATE, IN_STATEMENTS } Enclosure;

typedef struct {
    Arena *arena;
    const Source *source;
    Diagnostics *diagnostics;
    Tokens *tokens;
    uint32_t start, end; // of the text just matched
    Enclosure enclosure;
    int depth;    // of brackets
    int previous; // the kind of the last token that was no comment
    bool failed;
} Scan;

Token *scan_add(Scan *scan, int kind);
void scan_fail(Scan *scan, const char *message);
void scan_fail_at_character(Scan *scan, const char *bytes);
void scan_word(Scan *scan);
void scan_integer(Scan *scan);
void scan_string(Scan *scan);
// Adds a struct, union, enum or typedef, and returns how far it reaches past the matched text.
size_t scan_c_definition(Scan *scan);
bool scan_head_continues(const Scan *scan);
bool scan_slash_closes_predicate(const Scan *scan);
bool scan_expects_operand(const Scan *scan);

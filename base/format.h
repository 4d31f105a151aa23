// printf-style format strings, parsed once at compile time.
#pragma once

#include "base/type.h"

typedef struct {
    const char *literal; // the text before the conversion
    size_t literal_length;
    char conversion; // 0 in a last piece that is only text; 'g' for %gr
    char variant;    // 'x' or 'h' after %r
    uint8_t bytes;   // the integer width that the length modifier asks for
    bool left, plain;
    int width, precision; // -1 when not given
    const char *flags;
} FormatPiece;

typedef VEC(FormatPiece) Format;

// Returns what is wrong with `text`, or NULL.
const char *format_parse(Arena *arena, const char *text, Format *format);
size_t format_argument_count(const Format *format);
bool format_accepts(const FormatPiece *piece, const Type *type);

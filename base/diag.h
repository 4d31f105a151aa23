// Source text, places in it, and the errors and warnings that point at those places.
#pragma once

#include "base/text.h"

enum { LARGEST_SCRIPT = 4 << 20 };

typedef struct {
    const char *name;
    const char *text; // NUL-terminated
    size_t length;
} Source;

typedef struct Span {
    const Source *source; // NULL where there is no place to show
    uint32_t start, end;
    const struct Span *expanded_from; // the macro call that this text was expanded for
} Span;

#define NOWHERE ((Span){0})

typedef enum { SEVERITY_ERROR, SEVERITY_WARNING, SEVERITY_NOTE } Severity;

typedef struct {
    Severity severity;
    Span span;
    const char *message;
    const char *hint;
} Diagnostic;

typedef struct {
    Arena *arena;
    VEC(Diagnostic) list;
    size_t errors;
} Diagnostics;

// Drops a byte order mark, and ends every line with a line feed alone.
Source *source_new(Arena *arena, const char *name, const char *text, size_t length);
// Reads a script, from standard input for "-". NULL after an error.
Source *source_read(Arena *arena, const char *path, Diagnostics *diagnostics);
Span span_join(Span first, Span last);
const char *span_text(Arena *arena, Span span);
void span_position(Span span, size_t *line, size_t *column);

void diag_vreport(Diagnostics *diagnostics, Severity severity, Span span, const char *format,
                  va_list arguments) PRINTF_LIKE(4, 0);
// Returns false, so that a failing function can `return diag_error(...)`.
bool diag_error(Diagnostics *diagnostics, Span span, const char *format, ...) PRINTF_LIKE(3, 4);
void diag_warning(Diagnostics *diagnostics, Span span, const char *format, ...) PRINTF_LIKE(3, 4);
void diag_note(Diagnostics *diagnostics, Span span, const char *format, ...) PRINTF_LIKE(3, 4);

// These add to the latest diagnostic.
void diag_hint(Diagnostics *diagnostics, const char *format, ...) PRINTF_LIKE(2, 3);
void diag_suggest(Diagnostics *diagnostics, const Nearest *nearest);

// Forgets every diagnostic after the first `count`.
void diag_rewind(Diagnostics *diagnostics, size_t count);
void diag_render(Text *out, const Diagnostic *diagnostic, bool colour);

typedef struct {
    bool colour, no_warnings;
} DiagStyle;

// Prints the diagnostics to standard error, each distinct one once, and forgets them.
void diag_flush(Diagnostics *diagnostics, DiagStyle style);
// The same, but appends them to `text`.
void diag_take(Diagnostics *diagnostics, DiagStyle style, Text *text);

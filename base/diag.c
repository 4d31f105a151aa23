#include "base/diag.h"

#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/table.h"

enum { MOST_ERRORS_SHOWN = 10, MOST_EXPANSIONS_SHOWN = 8, WIDEST_EXCERPT = 240 };

Source *source_new(Arena *arena, const char *name, const char *text, size_t length)
{
    size_t from = length >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
    char *clean = arena_alloc(arena, length + 1);
    size_t kept = 0;
    for (size_t i = from; i < length; i++) {
        if (text[i] != '\r')
            clean[kept++] = text[i];
        else if (i + 1 == length || text[i + 1] != '\n')
            clean[kept++] = '\n';
    }
    return NEW(arena, Source, arena_strdup(arena, name), clean, kept);
}

Source *source_read(Arena *arena, const char *path, Diagnostics *diagnostics)
{
    size_t size;
    bool piped = same(path, "-");
    const char *text = piped ? read_descriptor(arena, STDIN_FILENO, LARGEST_SCRIPT, &size)
                             : read_file(arena, path, LARGEST_SCRIPT, &size);
    if (!text && errno == EFBIG)
        diag_error(diagnostics, NOWHERE, "%s is larger than the limit of %d MiB for a script", path,
                   LARGEST_SCRIPT >> 20);
    else if (!text)
        diag_error(diagnostics, NOWHERE, "cannot read %s: %s", path, strerror(errno));
    return text ? source_new(arena, piped ? "stdin" : path, text, size) : NULL;
}

Span span_join(Span first, Span last)
{
    if (first.source == last.source)
        first.end = MAX(first.end, last.end);
    return first;
}

const char *span_text(Arena *arena, Span span)
{
    if (!span.source)
        return "";
    return arena_strndup(arena, span.source->text + span.start, span.end - span.start);
}

static bool starts_character(char byte)
{
    return (byte & 0xc0) != 0x80;
}

void span_position(Span span, size_t *line, size_t *column)
{
    *line = *column = 1;
    for (size_t i = 0; span.source && i < span.start; i++) {
        bool newline = span.source->text[i] == '\n';
        *line += newline;
        *column = newline ? 1 : *column + starts_character(span.source->text[i]);
    }
}

void diag_vreport(Diagnostics *diagnostics, Severity severity, Span span, const char *format,
                  va_list arguments)
{
    const char *message = arena_vprintf(diagnostics->arena, format, arguments);
    PUSH(diagnostics->arena, diagnostics->list, {severity, span, message, NULL});
    diagnostics->errors += severity == SEVERITY_ERROR;
}

#define REPORT(severity) \
    va_list arguments; \
    va_start(arguments, format); \
    diag_vreport(diagnostics, severity, span, format, arguments); \
    va_end(arguments)

bool diag_error(Diagnostics *diagnostics, Span span, const char *format, ...)
{
    REPORT(SEVERITY_ERROR);
    return false;
}

void diag_warning(Diagnostics *diagnostics, Span span, const char *format, ...)
{
    REPORT(SEVERITY_WARNING);
}

void diag_note(Diagnostics *diagnostics, Span span, const char *format, ...)
{
    REPORT(SEVERITY_NOTE);
}

void diag_hint(Diagnostics *diagnostics, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    LAST(diagnostics->list).hint = arena_vprintf(diagnostics->arena, format, arguments);
    va_end(arguments);
}

void diag_suggest(Diagnostics *diagnostics, const Nearest *nearest)
{
    if (nearest->best)
        diag_hint(diagnostics, "did you mean '%s'?", nearest->best);
}

void diag_rewind(Diagnostics *diagnostics, size_t count)
{
    for (; diagnostics->list.count > count; diagnostics->list.count--)
        diagnostics->errors -= LAST(diagnostics->list).severity == SEVERITY_ERROR;
}

static void render_excerpt(Text *out, Span span, size_t end)
{
    const char *text = span.source->text;
    size_t from = span.start;
    while (from > 0 && text[from - 1] != '\n' && span.start - from < WIDEST_EXCERPT)
        from--;
    size_t to = span.start + MIN(strcspn(text + span.start, "\n"), WIDEST_EXCERPT);
    for (size_t i = from; i < to; i++)
        text_append(out, (unsigned char)text[i] < ' ' && text[i] != '\t' ? "?" : &text[i], 1);
    text_char(out, '\n');
    for (size_t i = from; i < span.start; i++)
        if (starts_character(text[i]))
            text_char(out, text[i] == '\t' ? '\t' : ' ');
    text_char(out, '^');
    for (size_t i = span.start + 1; i < MIN(end, to); i++)
        if (starts_character(text[i]))
            text_char(out, '~');
    text_char(out, '\n');
}

static void render_message(Text *out, Span span, Severity severity, const char *message,
                           bool colour)
{
    static const char *const names[] = {"ERROR", "WARNING", "NOTE"};
    static const char *const colours[] = {"\033[1;31m", "\033[1;33m", "\033[1;36m"};
    size_t end = span.end;
    if (span.source) {
        size_t line, column, last_line, last_column;
        end = MIN(end, span.start + strcspn(span.source->text + span.start, "\n"));
        span_position(span, &line, &column);
        span_position((Span){.source = span.source, .start = end}, &last_line, &last_column);
        text_printf(out, "%s:%zu:%zu-%zu: ", span.source->name, line, column, last_column);
    }
    text_printf(out, "%s%s:%s %s%s", colour ? colours[severity] : "", names[severity],
                colour ? "\033[0m" : "", message, ends_with(message, "\n") ? "" : "\n");
    if (span.source)
        render_excerpt(out, span, end);
}

void diag_render(Text *out, const Diagnostic *diagnostic, bool colour)
{
    render_message(out, diagnostic->span, diagnostic->severity, diagnostic->message, colour);
    const Span *call = diagnostic->span.expanded_from;
    for (int shown = 0; call && shown < MOST_EXPANSIONS_SHOWN; call = call->expanded_from, shown++)
        render_message(out, *call, diagnostic->severity, "expanded from", colour);
    if (diagnostic->hint)
        text_printf(out, "HINT: %s\n", diagnostic->hint);
}

void diag_take(Diagnostics *diagnostics, DiagStyle style, Text *text)
{
    Table shown = {0};
    size_t errors = 0;
    EACH (diagnostic, diagnostics->list) {
        if (diagnostic->severity == SEVERITY_WARNING && style.no_warnings)
            continue;
        const char *identity =
            arena_printf(diagnostics->arena, "%p:%u:%s", (const void *)diagnostic->span.source,
                         diagnostic->span.start, diagnostic->message);
        if (!table_add(diagnostics->arena, &shown, identity))
            continue;
        if ((errors += diagnostic->severity == SEVERITY_ERROR) > MOST_ERRORS_SHOWN)
            break;
        diag_render(text, diagnostic, style.colour);
    }
    diag_rewind(diagnostics, 0);
}

void diag_flush(Diagnostics *diagnostics, DiagStyle style)
{
    Text text = {0};
    diag_take(diagnostics, style, &text);
    write_all(STDERR_FILENO, text.bytes, text.length);
    text_free(&text);
}

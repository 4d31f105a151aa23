#include "base/format.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/text.h"

enum { WIDEST_FIELD = 1 << 16 };

static int read_count(const char **cursor)
{
    if (**cursor < '0' || **cursor > '9')
        return -1;
    char *end;
    unsigned long count = strtoul(*cursor, &end, 10);
    *cursor = end;
    return count > WIDEST_FIELD ? WIDEST_FIELD + 1 : (int)count;
}

static uint8_t read_length_modifier(const char **cursor)
{
    const char *start = *cursor;
    size_t length = strspn(start, "hljzt");
    *cursor += length;
    if (!length)
        return 4;
    if (*start == 'h')
        return length == 1 ? 2 : 1;
    return 8;
}

static const char *read_conversion(Arena *arena, const char **cursor, FormatPiece *piece)
{
    const char *start = *cursor - 1, *at = *cursor;
    size_t flags = strspn(at, "-+ #0");
    piece->flags = arena_strndup(arena, at, flags);
    piece->left = strchr(piece->flags, '-');
    at += flags;
    piece->width = read_count(&at);
    piece->precision = -1;
    if (*at == '.') {
        at++;
        int precision = read_count(&at);
        piece->precision = precision < 0 ? 0 : precision;
    }
    piece->plain = strspn(piece->flags, "-") == flags && piece->precision < 0;
    piece->bytes = read_length_modifier(&at);
    if (piece->width > WIDEST_FIELD || piece->precision > WIDEST_FIELD)
        return arena_printf(arena, "a field cannot be wider than %d", WIDEST_FIELD);
    if (starts_with(at, "gr"))
        piece->conversion = *at++;
    else if (*at && strchr("diuoxXcspr", *at))
        piece->conversion = *at;
    else
        return arena_printf(arena, "'%.*s' is not a conversion", (int)(at - start + !!*at), start);
    at++;
    if (piece->conversion == 'r' && (*at == 'x' || *at == 'h'))
        piece->variant = *at++;
    *cursor = at;
    return NULL;
}

// A percent sign stands for itself where nothing like a conversion follows, as in "5% busy" or
// "5%\n". Only `% d` and the like, with the letter ending its word, have a space for a flag.
static bool starts_conversion(const char *text)
{
    if (*text != '%' || text[1] == '%')
        return false;
    if (text[1] != ' ')
        return isalnum((unsigned char)text[1]) || (text[1] && strchr("-+#*", text[1])) ||
               (text[1] == '.' && isalnum((unsigned char)text[2]));

    const char *letter = text + 1 + strspn(text + 1, " -+#.0123456789");
    letter += strspn(letter, "hljzt");
    return *letter && strchr("diuoxXcsp", *letter) && !isalpha((unsigned char)letter[1]);
}

const char *format_parse(Arena *arena, const char *text, Format *format)
{
    while (*text) {
        Text literal = {0};
        for (; *text && !starts_conversion(text); text += starts_with(text, "%%") ? 2 : 1)
            text_char(&literal, *text);
        FormatPiece piece = {.literal_length = literal.length};
        piece.literal = text_finish(&literal, arena);
        if (*text == '%') {
            text++;
            const char *problem = read_conversion(arena, &text, &piece);
            if (problem)
                return problem;
        }
        PUSH(arena, *format, piece);
    }
    return NULL;
}

size_t format_argument_count(const Format *format)
{
    return format->count - (format->count && !LAST(*format).conversion);
}

bool format_accepts(const FormatPiece *piece, const Type *type)
{
    if (piece->conversion == 'r')
        return type->kind == TY_BUFFER;
    return piece->conversion == 's' || type_is_integral(type) || type->kind == TY_POINTER;
}

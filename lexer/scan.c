#include "lexer/scan.h"

#include <stdlib.h>

#include <ctype.h>

#include "grammar.h"

static Span matched(const Scan *scan)
{
    return (Span){scan->source, scan->start, scan->end, NULL};
}

Token *scan_add(Scan *scan, int kind)
{
    PUSH(scan->arena, *scan->tokens,
         {kind, matched(scan), span_text(scan->arena, matched(scan)), 0});
    if (kind != T_COMMENT)
        scan->previous = kind;
    return &LAST(*scan->tokens);
}

void scan_fail(Scan *scan, const char *message)
{
    if (!scan->failed)
        diag_error(scan->diagnostics, matched(scan), "%s", message);
    scan->failed = true;
}

void scan_word(Scan *scan)
{
    static const struct {
        const char *word;
        int kind;
    } keywords[] = {
        {"break", T_BREAK},
        {"comptime", T_COMPTIME},
        {"continue", T_CONTINUE},
        {"else", T_ELSE},
        {"false", T_FALSE},
        {"for", T_FOR},
        {"if", T_IF},
        {"let", T_LET},
        {"offsetof", T_OFFSETOF},
        {"return", T_RETURN},
        {"sizeof", T_SIZEOF},
        {"true", T_TRUE},
        {"typeinfo", T_TYPEINFO},
        {"typeof", T_TYPEOF},
        {"unroll", T_UNROLL},
        {"while", T_WHILE},
        {"const", T_COMMENT},
        {"volatile", T_COMMENT}, // qualifiers mean nothing to a script
    };
    int previous = scan->previous;
    Token *token = scan_add(scan, T_NAME);
    for (size_t i = 0; i < COUNT_OF(keywords) && previous != '.' && previous != T_ARROW; i++)
        if (same(token->text, keywords[i].word))
            token->kind = keywords[i].kind;
    scan->previous = token->kind == T_COMMENT ? previous : token->kind;
}

void scan_integer(Scan *scan)
{
    Token *token = scan_add(scan, T_INTEGER);
    if (!parse_number(token->text, &token->number))
        scan_fail(scan, "this is not an integer that fits in 64 bits");
}

// Returns the byte that the escape after a backslash stands for, or -1.
static int take_escape(const char **cursor)
{
    static const char letters[] = "ntrabfve\"'\\", bytes[] = "\n\t\r\a\b\f\v\033\"'\\";
    const char *letter = strchr(letters, **cursor);
    if (letter && *letter) {
        ++*cursor;
        return bytes[letter - letters];
    }
    bool hex = **cursor == 'x';
    int value = 0, digits = 0;
    for (*cursor += hex; digits < (hex ? 2 : 3); digits++, ++*cursor) {
        int c = tolower((unsigned char)**cursor);
        if (hex ? !isxdigit(c) : c < '0' || c > '7')
            break;
        value = value * (hex ? 16 : 8) + (c >= 'a' ? c - 'a' + 10 : c - '0');
    }
    return digits && value < 256 ? value : -1;
}

void scan_string(Scan *scan)
{
    Text text = {0};
    const char *all = scan->source->text;
    for (const char *at = all + scan->start + 1; at < all + scan->end - 1;) {
        const char *first = at++;
        int byte = *first == '\\' ? take_escape(&at) : (unsigned char)*first;
        if (byte < 0) {
            scan->start = first - all;
            scan->end = scan->start + 2;
            scan_fail(scan, "this is not an escape sequence; write \\\\ for a backslash");
            break;
        }
        text_char(&text, (char)byte);
    }
    Token *token = scan_add(scan, T_STRING);
    token->number = text.length;
    token->text = text_finish(&text, scan->arena);
}

static const char *skip_blank(const char *at)
{
    for (;;) {
        at += strspn(at, " \t\r\n\f\v");
        const char *end = starts_with(at, "/*") ? strstr(at + 2, "*/") : NULL;
        if (end)
            at = end + 2;
        else if (starts_with(at, "//"))
            at += strcspn(at, "\n");
        else
            return at;
    }
}

// Returns the place after the bracket that matches the one at `at`.
static const char *skip_brackets(const char *at, char open, char close)
{
    for (int depth = 0; *(at = skip_blank(at)); at++)
        if ((depth += (*at == open) - (*at == close)) <= 0)
            return at + 1;
    return at;
}

size_t scan_c_definition(Scan *scan)
{
    const char *all = scan->source->text, *at = all + scan->end;
    bool is_typedef = all[scan->start] == 't';
    at += strcspn(at, "{;");
    if (*at == '{')
        at = skip_brackets(at, '{', '}');
    while (starts_with(skip_blank(at), "__attribute__"))
        at = skip_brackets(skip_blank(at) + strlen("__attribute__"), '(', ')');
    if (is_typedef)
        at += strcspn(at, ";");
    if (*skip_blank(at) == ';')
        at = skip_blank(at) + 1;
    size_t further = at - all - scan->end;
    scan->end += further;
    Token *token = scan_add(scan, T_C_TEXT);
    token->text = arena_printf(scan->arena, "%s;", token->text);
    return further;
}

bool scan_head_continues(const Scan *scan)
{
    const char *next = skip_blank(scan->source->text + scan->end);
    return *next && strchr(",/{", *next);
}

// Whether the text up to the next action is the rest of a predicate, which has an odd number of
// slashes, rather than the head of another clause.
static bool predicate_goes_on(const char *at)
{
    if (memchr(at, ':', strcspn(at, " \t\n({")))
        return false;
    size_t slashes = 0;
    char last = '\0';
    for (; *(at = skip_blank(at)) && !strchr("{;", *at); at++) {
        slashes += *at == '/';
        last = *at;
    }
    return *at == '{' && last == '/' && slashes % 2;
}

bool scan_slash_closes_predicate(const Scan *scan)
{
    const char *after = scan->source->text + scan->end, *next = skip_blank(after);
    if (!*next || *next == '{' || *next == ';')
        return true;
    return memchr(after, '\n', next - after) && !predicate_goes_on(next);
}

bool scan_expects_operand(const Scan *scan)
{
    int kind = scan->previous;
    if (kind == ')') // a cast, unless inside parentheses, where `%` can be an operator
        return !scan->depth;
    return kind != T_NAME && kind != T_INTEGER && kind != T_VARIABLE && kind != T_POSITIONAL &&
           kind != T_REGISTER && kind != T_MAP && kind != ']';
}

// Text that was pasted from a web page has characters that look just like the right ones.
void scan_fail_at_character(Scan *scan, const char *bytes)
{
    wchar_t character = 0;
    if (mbtowc(&character, bytes, strlen(bytes)) < 2) {
        scan_fail(scan, "this character cannot stand here");
        return;
    }

    const char *name = "";
    if (character == 0xa0 || character == 0x202f)
        name = " (a no-break space)";
    else if (character >= 0x2018 && character <= 0x201f)
        name = " (a curly quote)";
    else if (character >= 0x2010 && character <= 0x2015)
        name = " (a dash)";
    scan_fail(scan, arena_printf(scan->arena, "the character U+%04X%s cannot stand here",
                                 (unsigned)character, name));
}

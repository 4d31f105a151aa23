// The formatter behind --fmt. It changes only the white space between tokens, so it can lose
// neither a comment nor a meaning.
#include "grammar.h"

typedef struct {
    Text *out;
    int braces, brackets;
    int breaks;          // line breaks owed before the next token
    int open_conditions; // `?` that still lack their `:`
    bool in_probes, in_fetch, in_predicate, in_type, in_loop_head;
    const Token *previous;
    bool previous_is_prefix, previous_ends_cast;
} Layout;

static bool is_one_of(int kind, const char *characters)
{
    return kind > 0 && kind < 128 && strchr(characters, kind);
}

static bool after_operand(const Layout *layout)
{
    int kind = layout->previous ? layout->previous->kind : ';';
    if (kind == T_INCREMENT || kind == T_DECREMENT)
        return !layout->previous_is_prefix;
    return (is_one_of(kind, ")]") && !layout->previous_ends_cast) ||
           (kind >= T_NAME && kind <= T_REGISTER) || kind == T_TRUE || kind == T_FALSE;
}

static bool is_prefix(const Layout *layout, int kind)
{
    return (is_one_of(kind, "-+!~*&") || kind == T_INCREMENT || kind == T_DECREMENT) &&
           !after_operand(layout);
}

static bool wants_space(const Layout *layout, int kind)
{
    int before = layout->previous->kind;
    if (before == kind && is_one_of(kind, "-+&"))
        return true;
    if (layout->in_fetch && !layout->brackets)
        return false;
    if (kind == T_PREDICATE || (before == T_PREDICATE && layout->in_predicate))
        return !layout->in_predicate || (before == T_PREDICATE && is_one_of(kind, "*/"));
    if (kind == ':' && !layout->open_conditions)
        return layout->in_loop_head;
    if (is_one_of(kind, ",;)].") || kind == T_ARROW || kind == T_RANGE ||
        (kind == '}' && before == '{'))
        return false;
    if (is_one_of(before, "([.") || before == T_ARROW || before == T_RANGE ||
        before == T_TYPE_OPEN || before == T_LABEL || layout->previous_is_prefix ||
        layout->previous_ends_cast || (before == '?' && kind == ':'))
        return false;
    if (kind == '(' || kind == T_TYPE_OPEN)
        return before != T_NAME && before != T_SIZEOF && before != T_OFFSETOF &&
               before != T_TYPEOF && before != T_TYPEINFO;
    return !((kind == '[' || kind == T_INCREMENT || kind == T_DECREMENT) && after_operand(layout));
}

static int breaks_in_source(const Token *before, const Token *token)
{
    int count = 0;
    for (uint32_t at = before->span.end; at < token->span.start; at++)
        count += token->span.source->text[at] == '\n';
    return count;
}

static void separate(Layout *layout, const Token *token, const Token *last_written)
{
    int in_source = breaks_in_source(last_written, token);
    int breaks = layout->breaks;
    if (token->kind == T_COMMENT && !in_source) {
        text_char(layout->out, ' ');
        return;
    }
    if (token->kind == '}' && last_written->kind != '{')
        breaks = 1;
    else if (token->kind == '}' || token->kind == T_ELSE || is_one_of(token->kind, ",;)"))
        breaks = last_written->kind == T_COMMENT && in_source;
    else if (breaks || token->kind == T_COMMENT || (last_written->kind == T_COMMENT && in_source))
        breaks = breaks > 1 || (in_source > 1 && last_written->kind != '{') ? 2 : 1;
    text_repeat(layout->out, '\n', breaks);
    if (breaks)
        text_repeat(layout->out, ' ', 2 * (size_t)(layout->braces + (layout->brackets > 0)));
    else if (last_written->kind == T_COMMENT || wants_space(layout, token->kind))
        text_char(layout->out, ' ');
    layout->breaks = 0;
}

static void advance(Layout *layout, const Token *token)
{
    int kind = token->kind;
    bool top = !layout->braces && !layout->brackets, was_head = layout->in_probes;
    layout->previous_is_prefix = is_prefix(layout, kind);
    layout->previous_ends_cast = kind == ')' && layout->in_type;
    if (kind == T_TYPE_OPEN || kind == ')')
        layout->in_type = kind == T_TYPE_OPEN;
    layout->brackets += (is_one_of(kind, "([") || kind == T_TYPE_OPEN) - is_one_of(kind, ")]");
    layout->braces += kind == '{';
    layout->open_conditions += (kind == '?') - (kind == ':' && layout->open_conditions);
    layout->in_predicate ^= kind == T_PREDICATE;
    layout->in_loop_head = kind == T_FOR || (layout->in_loop_head && kind != ':');
    layout->in_probes = kind == T_PROBE || kind == T_FETCH_END;
    layout->in_fetch =
        !layout->in_probes &&
        (layout->in_fetch || (was_head && !is_one_of(kind, ",;{") && kind != T_PREDICATE));
    if (is_one_of(kind, "{;") || kind == T_C_TEXT || (kind == ',' && top) ||
        (kind == '}' && !layout->brackets))
        layout->breaks = kind == '}' && top ? 2 : 1;
    layout->previous = token;
}

static bool is_cast(const Tokens *classified, size_t index)
{
    int before = index ? classified->at[index - 1].kind : 0;
    return classified->at[index].kind == T_TYPE_OPEN && before != T_SIZEOF &&
           before != T_OFFSETOF && before != T_TYPEOF && before != T_TYPEINFO;
}

bool format_script(Arena *arena, const Source *source, TypeOracle oracle, Text *out,
                   Diagnostics *diagnostics)
{
    Tokens tokens = {0}, classified = {0};
    if (!parse(arena, source, SYNTAX_SCRIPT, oracle, diagnostics))
        return false;
    tokenize(arena, source, SYNTAX_SCRIPT, &tokens, diagnostics);
    tokenize(arena, source, SYNTAX_SCRIPT, &classified, diagnostics);
    classify_tokens(&classified, oracle);
    Layout layout = {.out = out};
    const Token *last_written = NULL;
    size_t index = 0;
    for (Token *token = tokens.at; token->kind; token++) {
        if (token->kind != T_COMMENT && is_cast(&classified, index++))
            token->kind = T_TYPE_OPEN;
        layout.braces -= token->kind == '}';
        if (token->span.end > token->span.start) {
            if (last_written)
                separate(&layout, token, last_written);
            text_add(out, span_text(arena, token->span));
            last_written = token;
        }
        if (token->kind != T_COMMENT)
            advance(&layout, token);
    }
    text_char(out, '\n');
    return true;
}

#include "grammar.h"
#include "lexer/token.h"

// A typeof longer than this is not looked through, which keeps the pass linear.
enum { LONGEST_TYPEOF = 256 };

static const Token *after_parentheses(const Token *at)
{
    for (int depth = 0, seen = 0; at->kind && seen < LONGEST_TYPEOF; at++, seen++)
        if ((depth += (at->kind == '(') - (at->kind == ')')) <= 0)
            return at + 1;
    return at;
}

// Returns the token after what could be a type, and says if it can be nothing else.
static const Token *after_type(const Token *at, bool *certain)
{
    const Token *first = at;
    *certain = at->kind == T_TYPEOF;
    if (at->kind == T_TYPEOF)
        at = after_parentheses(at + 1);
    else
        while (at->kind == T_NAME)
            *certain = at++ > first;
    while (at > first) {
        bool sized = at[0].kind == '[' && (at[1].kind == T_INTEGER || at[1].kind == T_POSITIONAL) &&
                     at[2].kind == ']';
        if (at->kind != '*' && !sized && !(at[0].kind == '[' && at[1].kind == ']'))
            break;
        *certain |= !sized;
        at += at->kind == '*' ? 1 : 2 + sized;
    }
    return at;
}

static bool only_starts_operand(int kind)
{
    static const int kinds[] = {T_NAME,       T_VARIABLE, T_MAP,  T_INTEGER, T_STRING,
                                T_POSITIONAL, T_REGISTER, T_TRUE, T_FALSE,   T_SIZEOF,
                                T_OFFSETOF,   T_COMPTIME, '(',    '!',       '~'};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (kind == kinds[i])
            return true;
    return false;
}

static bool opens_type(const Token *open, int previous, TypeOracle oracle)
{
    bool certain;
    const Token *end = after_type(open + 1, &certain);
    if (end == open + 1 || (end->kind != ')' && !(end->kind == ',' && previous == T_OFFSETOF)))
        return false;
    if (previous == T_SIZEOF || previous == T_OFFSETOF || previous == T_TYPEOF ||
        previous == T_TYPEINFO)
        return certain || (end > open + 2 && oracle.knows(oracle.context, open[1].text));
    if (previous == T_NAME || previous == T_UNROLL)
        return false;
    int next = end[1].kind;
    if (certain || only_starts_operand(next))
        return true;
    bool ambiguous =
        next == '*' || next == '&' || next == '-' || next == '+' || next == T_INCREMENT ||
        next == T_DECREMENT ||
        (next == '{' && previous != T_IF && previous != T_STATEMENT_IF && previous != T_WHILE);
    return ambiguous && oracle.knows(oracle.context, open[1].text);
}

void classify_tokens(Tokens *tokens, TypeOracle oracle)
{
    size_t kept = 0;
    EACH (token, *tokens)
        if (token->kind != T_COMMENT)
            tokens->at[kept++] = *token;
    tokens->count = kept;
    int previous = ';';
    EACH (token, *tokens) {
        bool starts_statement =
            previous == ';' || previous == '{' || previous == '}' || previous == T_STATEMENT_BRACE;
        if (token->kind == T_IF && starts_statement)
            token->kind = T_STATEMENT_IF;
        else if (token->kind == '{' && starts_statement)
            token->kind = T_STATEMENT_BRACE;
        else if (token->kind == '(' && opens_type(token, previous, oracle))
            token->kind = T_TYPE_OPEN;
        previous = token->kind;
    }
}

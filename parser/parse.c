#include <sys/param.h>

#include "grammar.h"
#include "parser/build.h"

void parser_fail(Parser *parser, Span span, const char *message)
{
    if (!parser->failed)
        diag_error(parser->diagnostics, span, "%s", message);
    parser->failed = true;
}

Node *node_append(Parser *parser, Node *parent, Node *child)
{
    PUSH(parser->arena, parent->children, child);
    parent->height = MAX(parent->height, child ? child->height + 1 : 0);
    // Every later stage recurses over the tree.
    if (child && parent->height > DEEPEST_NESTING)
        parser_fail(parser, child->span,
                    arena_printf(parser->arena, "this nests more than %d deep", DEEPEST_NESTING));
    return parent;
}

Node *node_new(Parser *parser, NodeKind kind, Span span, size_t count, Node *const *children)
{
    Node *node = NEW(parser->arena, Node, .kind = kind, .span = span);
    for (size_t i = 0; i < count; i++)
        node_append(parser, node, children[i]);
    return node;
}

Node *node_leaf(Parser *parser, NodeKind kind, const Token *token)
{
    return NEW(parser->arena, Node, .kind = kind, .span = token->span, .text = token->text,
               .number = token->number);
}

Node *node_as(Node *node, NodeKind kind, Span span)
{
    node->kind = kind;
    node->span = span;
    return node;
}

Node *node_text(Node *node, const char *text)
{
    node->text = text;
    return node;
}

Node *node_number(Node *node, uint64_t number)
{
    node->number = number;
    return node;
}

Node *node_op(Node *node, Operator op)
{
    node->op = op;
    return node;
}

static const char *describe_token(Parser *parser, const Token *token)
{
    if (token->kind == T_FETCH_END)
        return "the end of the fetch";
    if (token->span.start == token->span.end)
        return token->span.source->text[token->span.start] && token->kind ? "the end of the line"
                                                                          : "the end of the input";
    return arena_printf(parser->arena, "'%.40s'", span_text(parser->arena, token->span));
}

// After a whole operand, dozens of operators could follow, but a closer is what is missing.
static const char *summarize(Parser *parser, const char *const *expected, size_t count)
{
    Text text = {0};
    for (size_t i = 0; i < count; i++)
        if (same(expected[i], "an integer") && count > 8)
            return "an expression";
    for (size_t i = 0; i < count; i++) {
        bool closes = is_word_in(expected[i], "')' ']' '}' ';' '{' ',' ':'") ||
                      starts_with(expected[i], "the ");
        if ((closes || count <= 5) && !starts_with(expected[i], "a statement"))
            text_printf(&text, "%s%s", text.length ? " or " : "", expected[i]);
    }
    return text.length ? text_finish(&text, parser->arena) : "a probe";
}

void parser_unexpected(Parser *parser, const char *const *expected, size_t count)
{
    if (parser->failed)
        return;
    const Token *token = &parser->tokens.at[parser->next - 1];
    const char *wanted = summarize(parser, expected, count);
    parser_fail(parser, token->span,
                arena_printf(parser->arena, "syntax error: expected %s, but found %s", wanted,
                             describe_token(parser, token)));
    bool in_fetch = token->kind == T_FETCH_END || strstr(wanted, "fetch") ||
                    (parser->next > 1 && token[-1].kind == T_FETCH_END);
    if (in_fetch)
        diag_hint(parser->diagnostics,
                  "white space ends a fetch, and binary operators need parentheses, as in (a + b)");
}

Node *parse(Arena *arena, const Source *source, Syntax syntax, TypeOracle oracle,
            Diagnostics *diagnostics)
{
    Parser parser = {arena, diagnostics,
                     .start_token = syntax == SYNTAX_SCRIPT ? T_START_SCRIPT : T_START_STATEMENTS};

    if (!tokenize(arena, source, syntax, &parser.tokens, diagnostics))
        return NULL;
    classify_tokens(&parser.tokens, oracle);
    return yyparse(&parser) || parser.failed ? NULL : parser.result;
}

// What the grammar's actions work with.
#pragma once

#include "parser/parse.h"

typedef struct {
    Arena *arena;
    Diagnostics *diagnostics;
    Tokens tokens;
    size_t next;
    int start_token;
    Node *result;
    bool failed;
} Parser;

Node *node_new(Parser *parser, NodeKind kind, Span span, size_t count, Node *const *children);
Node *node_leaf(Parser *parser, NodeKind kind, const Token *token);
Node *node_append(Parser *parser, Node *parent, Node *child);
// These change a node and return it, so that an action is one expression.
Node *node_as(Node *node, NodeKind kind, Span span);
Node *node_text(Node *node, const char *text);
Node *node_number(Node *node, uint64_t number);
Node *node_op(Node *node, Operator op);

void parser_fail(Parser *parser, Span span, const char *message);
void parser_unexpected(Parser *parser, const char *const *expected, size_t count);

#include "parser/tree.h"

const char *operator_spelling(Operator op)
{
#define AS_SPELLING(name, spelling) spelling,
    static const char *const spellings[] = {"", OPERATORS(AS_SPELLING)};
    return spellings[op];
}

void tree_dump(Text *out, const Node *node, int indent)
{
#define AS_NAME(name) #name,
    static const char *const names[] = {NODES(AS_NAME)};
    if (!node || (node->kind == N_LIST && !node->children.count))
        return;
    text_printf(out, "%*s%s", indent, "", names[node->kind]);
    if (node->op)
        text_printf(out, " %s", operator_spelling(node->op));
    if (node->kind == N_STRING)
        text_printf(out, " %.*s", (int)(node->span.end - node->span.start),
                    node->span.source->text + node->span.start);
    else if (node->text)
        text_printf(out, " %s", node->text);
    else if (node->kind == N_MEMBER)
        text_printf(out, " %lu", node->number);
    text_char(out, '\n');
    EACH (each, node->children)
        tree_dump(out, *each, indent + 2);
}

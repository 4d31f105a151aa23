// The syntax tree: what was written, before any name has a meaning.
#pragma once

#include "base/diag.h"

// clang-format off
#define OPERATORS(X) \
    X(ADD, "+") X(SUBTRACT, "-") X(MULTIPLY, "*") X(DIVIDE, "/") X(MODULO, "%") X(BIT_AND, "&") \
    X(BIT_OR, "|") X(BIT_XOR, "^") X(SHIFT_LEFT, "<<") X(SHIFT_RIGHT, ">>") X(EQUAL, "==") \
    X(NOT_EQUAL, "!=") X(LESS, "<") X(LESS_EQUAL, "<=") X(GREATER, ">") X(GREATER_EQUAL, ">=") \
    X(AND, "&&") X(OR, "||") X(NEGATE, "-") X(NOT, "!") X(BIT_NOT, "~") X(DEREFERENCE, "*") \
    X(ADDRESS, "&")
// clang-format on

#define AS_OPERATOR(name, spelling) OP_##name,
typedef enum { OP_NONE, OPERATORS(AS_OPERATOR) } Operator;

// Each kind, with its children. Those in brackets may be NULL.
// clang-format off
#define NODES(X) \
    X(LIST) /* any number */ \
    X(C_TEXT) \
    X(CONFIG)  /* SETTING... */ \
    X(SETTING) /* value */ \
    X(IMPORT) \
    X(MAP_DECLARATION) /* CALL */ \
    X(MACRO)           /* LIST of parameters, BLOCK */ \
    X(FUNCTION)        /* BLOCK */ \
    X(CLAUSE)          /* LIST of PROBE, LIST of FETCH, [predicate], [BLOCK]; `number` is 1 for \
                          a statement typed at the REPL's prompt */ \
    X(PROBE)           /* [NAME of the label] */ \
    X(FETCH)           /* operand, [NAME of the format] */ \
    X(BLOCK)           /* statements; `number` is 1 if the last gives the block its value */ \
    X(LET)             /* [type], [value] */ \
    X(ASSIGN)          /* target, value; `op` is set in a compound assignment */ \
    X(IF)              /* condition, [then], [else] */ \
    X(WHILE)           /* condition, BLOCK */ \
    X(FOR)             /* map or start, [end], BLOCK */ \
    X(UNROLL)          /* count, BLOCK */ \
    X(RETURN)          /* [value] */ \
    X(BREAK) \
    X(CONTINUE) \
    X(INTEGER) \
    X(BOOLEAN) \
    X(STRING) /* `number` is the length */ \
    X(NAME) \
    X(VARIABLE) \
    X(MAP) \
    X(POSITIONAL) \
    X(REGISTER) \
    X(GROUP)    /* expression */ \
    X(TUPLE)    /* elements, all or none of them LABELLED */ \
    X(LABELLED) /* value */ \
    X(CALL)     /* arguments */ \
    X(MEMBER)   /* owner; a NULL `text` means the element `number` */ \
    X(INDEX)    /* owner, LIST of indexes */ \
    X(UNARY)    /* operand */ \
    X(STEP)     /* operand of ++ or --; `number` is 1 if postfix */ \
    X(BINARY)   /* left, right */ \
    X(CAST)     /* type, operand */ \
    X(COMPTIME) /* expression */ \
    X(SIZEOF)   /* type or expression */ \
    X(OFFSETOF) /* type or expression; `text` is the member path */ \
    X(TYPEINFO) /* type or expression */ \
    X(TYPE_NAME) \
    X(TYPE_OF)      /* type or expression */ \
    X(TYPE_POINTER) /* type */ \
    X(TYPE_ARRAY)   /* type, [count] */
// clang-format on

#define AS_NODE_KIND(name) N_##name,
typedef enum { NODES(AS_NODE_KIND) } NodeKind;

typedef struct Node {
    NodeKind kind;
    Operator op;
    Span span;
    const char *text;
    uint64_t number;
    uint32_t height;
    VEC(struct Node *) children;
} Node;

enum { CLAUSE_PROBES, CLAUSE_FETCHES, CLAUSE_PREDICATE, CLAUSE_ACTION };

static inline Node *child(const Node *node, size_t index)
{
    return node->children.at[index];
}

const char *operator_spelling(Operator op);
void tree_dump(Text *out, const Node *node, int indent);

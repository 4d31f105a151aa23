// The typed tree: macros are expanded, names resolved, constants folded and conversions explicit.
#pragma once

#include "base/config.h"
#include "parser/tree.h"
#include "probes/probe.h"

typedef struct Builtin Builtin;
typedef struct Expr Expr;
typedef struct Instance Instance;

typedef struct {
    const char *name;
    const Type *type; // NULL until a value is assigned
    Span span;
    bool is_declared;       // its type was written, so it never widens
    bool is_addressed;      // by the & operator
    bool is_flag;           // starts each run as false
    bool may_outlive_block; // an assignment made it, outside any macro
    const Expr *only_value; // if just one statement assigns to it
    size_t assignments;
    void *home; // codegen's
} Variable;

// The ways in which a script touches a map. They decide how it is stored.
typedef enum {
    USE_WRITE = 1 << 0,
    USE_READ = 1 << 1, // the kernel side looks at, or deletes, what is there
    USE_COUNT = 1 << 2,
    USE_PRINT = 1 << 3,
    USE_CLEAR = 1 << 4,
    USE_ZERO = 1 << 5,
    USE_UPDATE = 1 << 6, // a write that builds on the old value
    USE_DELETE = 1 << 7,
} Use;

typedef struct {
    const char *name;
    const Type *key, *value;   // `key` is NULL in a map without keys
    Span key_span, value_span; // where each got its type
    const Builtin *aggregation;
    Strings key_names;
    bool shape_is_known, is_keyed, is_assigned;
    bool is_overwritten; // and not only added to
    bool is_established; // an earlier input of the REPL made its storage
    uint64_t capacity;   // if it was declared
    bool evicts;

    unsigned uses;
    unsigned event_uses;    // by clauses that the kernel fires
    bool needs_generations; // it is used after it has been cleared
    bool is_cleared_at_end, is_cleared_by_events;
    bool is_cleared_unprinted;   // while probes run
    bool has_rival_writers;      // one write to it can interrupt or preempt another
    const Instance *last_writer; // of those that run while probes are live
    uint64_t most_keys;          // UINT64_MAX unless the script itself sets a bound
    void *plan;                  // codegen's
} Map;

typedef enum {
    E_CONSTANT,    // `number`
    E_STRING,      // `text`, of length `number`
    E_WORD,        // `text`: a bare word that a builtin takes as an option
    E_VARIABLE,    // `variable`
    E_MAP,         // `map` as a whole, which only builtins take
    E_ELEMENT,     // of `map`: [key]
    E_PARAMETER,   // `parameter`
    E_CALL,        // of `builtin`: arguments
    E_TUPLE,       // elements
    E_FIELD,       // `field` of: owner
    E_INDEX,       // array or string, index
    E_DEREFERENCE, // address
    E_ADDRESS,     // operand
    E_UNARY,       // operand
    E_BINARY,      // left, right
    E_CONVERT,     // operand
    E_IF,          // condition, then, else
    E_BLOCK,       // statements; the last gives the value, unless the type is void
    E_ZERO,        // the zero value of its type
    E_ASSIGN,      // target, value
    E_UPDATE,      // target, operand; `number` is 1 if the value is the old one
    E_FOR_RANGE,   // `variable`: start, end, body
    E_FOR_MAP,     // `variable`, `map`: body
    E_WHILE,       // condition, body
    E_UNROLL,      // `number` times: body
    E_RETURN,      // [value]
    E_BREAK,
    E_CONTINUE,
} ExprKind;

struct Expr {
    ExprKind kind;
    Operator op;
    const Type *type;
    Span span;
    VEC(Expr *) operands;
    uint64_t number;
    const char *text;
    bool is_literal; // a constant that takes whichever integer type suits
    bool is_signed;  // how an operator treats its operands
    Variable *variable;
    Map *map;
    const Parameter *parameter;
    const Builtin *builtin;
    Field field;
    const void *data; // whatever a builtin's check leaves for its emit

    // For a call that prints a map.
    bool needs_snapshot; // the action goes on to change the map
    bool precedes_clear;
    unsigned exits_before,
        jumps_before;       // how many of exit() and `return`, and of `break` and `continue`
    bool is_always_printed; // of a clear: a print carries it out whenever it is reached
    Use absorbs; // the clear or zero that it carries out itself; `variable` then tells that call so
};

static inline Expr *operand(const Expr *expr, size_t index)
{
    return expr->operands.at[index];
}

typedef enum { SHOW_PLAIN, SHOW_HEX, SHOW_SYMBOL, SHOW_ABSENT } Show;

typedef struct {
    const char *name;
    Expr *value;
    Variable *variable, *faulted;
    Show show;
} Fetch;

// A map that a timer's clause reads and then clears.
typedef struct {
    Map *map;
    bool is_always_cleared;
} FrozenMap;

// A clause, checked for one layout of arguments. It becomes one BPF program.
struct Instance {
    const Node *clause;
    size_t clause_index;
    Sites sites;
    unsigned needs;
    VEC(Fetch) fetches;
    Expr *predicate, *action;
    Parameter selector;
    VEC(Variable *) variables;
    VEC(const Parameter *) saved; // at entry, for a return probe
    const struct MapUse *uses;    // in the order of the script
    size_t use_count;
    VEC(FrozenMap) frozen;
    bool has_loops, uses_cookie;
};

typedef struct {
    Config config;
    VEC(Instance *) instances;
    VEC(Map *) maps;
    size_t probe_count;
} Script;

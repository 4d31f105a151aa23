// The checker's state and its parts. Builtins use these to check their calls.
//
// A map has one type in all clauses and a variable one type in its scope, so the whole script is
// checked again and again until no type changes. Only the last pass's tree and errors are kept.
#pragma once

#include "sema/sema.h"

// The most expressions that a script can have, with macros, `unroll` and layouts expanded.
enum { MOST_WORK = 500000 };

typedef struct Binding {
    const char *name;
    Variable *variable;
    const struct Binding *outer;
} Binding;

// One call of a macro.
typedef struct Expansion {
    const Macro *macro;
    const Node *call;
    const Span *span;
    const struct Expansion *caller;
    const Binding *caller_variables;
    const void *identity; // the same in every pass
    int depth;
} Expansion;

// Code that may run a different number of times than the code around it.
typedef struct Branch {
    const struct Branch *outer, *outermost_loop;
} Branch;

typedef struct MapUse {
    Map *map;
    Use use;
    Expr *expr;
    const Branch *branch;
} MapUse;

typedef enum {
    ASK_NAMED,
    ASK_ALL,
    ASK_NUMBERED,
    ASK_RESULT,
    ASK_BINARY,
    ASK_MODULE,
    ASK_ADDRESS
} Question;

// Something that a clause asked about its site. Sites that answer alike share one program.
typedef struct {
    Question question;
    const char *name;
    size_t index;
    const Parameter *answer;
} Lookup;

typedef VEC(Lookup) Lookups;

typedef struct {
    const Node *node;
    Sites sites;
} Clause;

typedef VEC(Clause) Clauses;

struct Checker {
    Workspace *workspace;
    Arena *arena;
    System *system;
    Diagnostics *diagnostics;
    const Config *config;
    Script *script;

    Table remembered; // variables and expansions, from pass to pass
    bool changed;     // a type did, so another pass is due
    bool lacks_types; // something was used before it had a type
    bool strict;      // no more types will come, so that is an error
    size_t work;      // expressions checked in this pass

    Instance *instance;
    Site *site;
    Sites clause_sites;
    Lookups lookups;
    VEC(MapUse) uses;
    const Binding *variables;
    const Expansion *expansion;
    const Branch *branch;
    int depth, loops, unevaluated, dead;
    size_t copies; // of the code in hand that `unroll` will make
    bool in_fetch;
    bool lacks_result; // the clause uses `retval`, and the site has none that can be read
};

// expressions.c
Span span_of(const Checker *checker, const Node *node);
Expr *expr_new(Checker *checker, ExprKind kind, const Type *type, Span span);
Expr *expr_of(Checker *checker, ExprKind kind, const Type *type, Span span, Expr *first,
              Expr *second);
Expr *expr_constant(Checker *checker, const Type *type, uint64_t number, Span span);
Expr *expr_literal(Checker *checker, uint64_t number, bool negative, Span span);
Expr *expr_string(Checker *checker, const char *text, Span span);
Expr *expr_variable(Checker *checker, Variable *variable, Span span);
Expr *expr_tuple(Checker *checker, Span span, Expr *const *elements, const char *const *names,
                 size_t count);
Expr *poison(Checker *checker, Span span);
// Both return poison. The second stays quiet while a later pass may still find the type.
Expr *fail(Checker *checker, Span span, const char *format, ...) PRINTF_LIKE(3, 4);
Expr *not_yet(Checker *checker, Span span, const char *format, ...) PRINTF_LIKE(3, 4);
const char *describe(const Checker *checker, const Type *type);
Expr *check_node(Checker *checker, const Node *node, bool discarded);
// The expression must have a value. `check_value` also turns char arrays into strings, and
// aggregates into integers.
Expr *check_raw(Checker *checker, const Node *node);
Expr *check_value(Checker *checker, const Node *node);
Expr *check_condition(Checker *checker, const Node *node);
Expr *decay(Checker *checker, Expr *expr);

static inline bool is_poison(const Expr *expr)
{
    return expr->type->kind == TY_POISON;
}

// types.c
const Type *find_type(Checker *checker, const char *name);
const Type *check_type(Checker *checker, const Node *node);
Expr *check_cast(Checker *checker, const Node *node);
Expr *check_type_query(Checker *checker, const Node *node);
// The conversion must be one that type_join or a cast allows.
Expr *convert(Checker *checker, Expr *expr, const Type *type);
Expr *as_condition(Checker *checker, Expr *expr);
Expr *read_string(Checker *checker, Expr *address, size_t size);

// operators.c
Expr *make_binary(Checker *checker, Operator op, Expr *left, Expr *right, Span span);
Expr *check_unary(Checker *checker, const Node *node);

// access.c
Expr *make_member(Checker *checker, Expr *owner, const char *name, Span span);
Expr *make_dereference(Checker *checker, Expr *address, Span span);
Expr *check_member(Checker *checker, const Node *node);
Expr *check_index(Checker *checker, const Node *node);

// names.c
Expr *check_name(Checker *checker, const Node *node, bool discarded);
Expr *check_positional(Checker *checker, const Node *node);
bool names_value(Checker *checker, const char *name);

// calls.c
const Builtin *find_builtin(const Workspace *workspace, const char *name, uint64_t *number);
// NULL if nothing of that name takes these arguments.
const Macro *find_macro(const Checker *checker, const Node *call);
Expr *expand_macro(Checker *checker, const Macro *macro, const Node *call, bool discarded);
// The argument that the current macro's parameter of this name was given, or NULL.
const Node *macro_argument(const Expansion *expansion, const char *name);
Expr *check_macro_argument(Checker *checker, const Node *argument, bool discarded);
Expr *call_builtin(Checker *checker, const Builtin *builtin, const Node *call, uint64_t number);
Expr *check_call(Checker *checker, const Node *node, bool discarded);
// Warns, or fails and returns false, as an `unstable_*` setting says.
bool allow_unstable(Checker *checker, const Expr *call, uint64_t setting);

// variables.c
// A record that is the same object in every pass, for this place in this expansion and layout.
void *remember(Checker *checker, const void *place, size_t size);
Variable *find_variable(const Checker *checker, const char *name);
Variable *declare_variable(Checker *checker, const Node *place, const char *name);
Variable *hidden_variable(Checker *checker, const Type *type);
Expr *check_variable(Checker *checker, const Node *node);
Expr *assign_variable(Checker *checker, Variable *variable, Expr *value, Span span);
bool widen_variable(Checker *checker, Variable *variable, const Type *type, Span span);
// The declarations that the clause's action starts with, as a block.
Expr *check_implied_lets(Checker *checker);
Expr *check_let(Checker *checker, const Node *node);

// maps.c
// NULL after an error.
Map *check_map_name(Checker *checker, const Node *node);
void declare_map(Workspace *workspace, const Node *node);
void use_map(Checker *checker, Map *map, Use use, Expr *expr);
// Returns the key as the map's type. `key` is NULL for a map used without one.
Expr *check_key(Checker *checker, Map *map, Expr *key, Span span);
// `@map` or `@map[key]`, not yet counted as a use.
Expr *check_element(Checker *checker, const Node *node);
bool is_element(const Checker *checker, const Node *node);
Expr *read_element(Checker *checker, Expr *element);
bool widen_map(Checker *checker, Map *map, const Type *type, Span span);
// What reading an element gives. NULL, after an error, if it cannot be read.
const Type *readable_type(Checker *checker, Map *map, Span span);

// map_uses.c
void settle_map_uses(Checker *checker, Instance *instance);
// Once the uses of all clauses are settled.
void settle_frozen_maps(Checker *checker, Instance *instance);

// statements.c
Expr *check_block(Checker *checker, const Node *node, bool discarded);
Expr *check_if(Checker *checker, const Node *node, bool discarded);
Expr *check_loop(Checker *checker, const Node *node);
Expr *check_jump(Checker *checker, const Node *node);

// assignments.c
Expr *check_assignment(Checker *checker, const Node *node);
Expr *check_step(Checker *checker, const Node *node, bool discarded);

// arguments.c
// The parameter, or NULL. Each of these notes the question, so that other sites are asked it too.
const Parameter *ask_site(Checker *checker, Question question, const char *name, size_t index);
bool site_answers_alike(Checker *checker, Site *site, const Site *first, const Lookups *lookups);
Expr *expr_parameter(Checker *checker, const Parameter *parameter, Span span);
// What a listing of all the parameters shows for one: its value, or else why it has none.
Expr *expr_listed_parameter(Checker *checker, const Parameter *parameter, Span span);
Expr *check_register(Checker *checker, const char *name, Span span);
Expr *check_argument(Checker *checker, const char *name, Span span);
Expr *check_all_arguments(Checker *checker, Span span);
// Explains that the site has no argument of this name.
Expr *no_such_argument(Checker *checker, const char *name, Span span);
const Fetch *find_fetch(const Checker *checker, const char *name);

// fetches.c
bool check_fetches(Checker *checker, const Node *clause);
Expr *check_fault(Checker *checker, Span span);

// clauses.c
void check_clause(Checker *checker, const Clause *clause, size_t index);
// Gives sites the mechanisms that suit what their clauses need. Returns whether any changed.
bool replace_mechanisms(Checker *checker);

// sites.c
bool resolve_clauses(Workspace *workspace, const Node *const *nodes, size_t count,
                     Clauses *clauses);

// items.c
typedef VEC(const Node *) Nodes;
// Takes in the definitions of a script and its imports, and lists their clauses.
bool read_items(Workspace *workspace, const Node *items, Nodes *clauses);

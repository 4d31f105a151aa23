// One row of the standard library. sema and codegen are handed the rows, and name none of them.
#pragma once

#include "sema/typed.h"

typedef struct Checker Checker;
typedef struct Gen Gen;
struct LLVMOpaqueValue;
typedef struct Value Value;
typedef struct Aggregation Aggregation;

enum {
    BUILTIN_VALUE = 1 << 0,    // its bare name is a value, and outranks a parameter's
    BUILTIN_UNSAFE = 1 << 1,   // needs --unsafe
    BUILTIN_DIVERGES = 1 << 2, // nothing after it runs
    BUILTIN_NUMBERED = 1 << 3, // the name is followed by a number, which the call holds
    BUILTIN_HIDDEN = 1 << 4,   // from help and completion
    BUILTIN_TYPED = 1 << 5,    // it is the current task, which the verifier can know the type of
};

struct Builtin {
    const char *name, *signature, *help;
    // A letter for each argument. Those after `?` are optional, and `*` repeats the one before.
    //   i integer   I constant integer   p pointer or integer   s string   S constant string
    //   v any value   r any value, a char array left as it is   m map   M map or value
    //   w bare word or value   $ variable
    const char *takes;
    const Type *result; // unless `check` sets the call's type
    unsigned flags;
    unsigned needs; // NEED_*
    // Returns the call, or an expression to stand in its place. May be NULL.
    Expr *(*check)(Checker *checker, Expr *call);
    Value (*emit)(Gen *gen, const Expr *call);
    // In place of `emit`, for a value that is built in memory.
    void (*emit_into)(Gen *gen, struct LLVMOpaqueValue *destination, const Expr *call);
    const Aggregation *aggregation;
    long data; // tells apart rows that share functions
};

typedef struct {
    VEC(const Builtin *) builtins;
    Table by_name;
    const Source *prelude;
    const char *c_header;          // what imported C can include as <sonde.h>
    const Builtin *default_action; // of a clause that has none
    const Builtin *show;           // of a value at the REPL's prompt
    const Builtin *foreign_call;   // of a function that was imported from C
} Library;

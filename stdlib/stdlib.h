// The standard library. A builtin is one row of a family's table, beside its functions.
#pragma once

#include "codegen/gen.h"
#include "sema/checker.h"

typedef struct {
    const char *title;
    const Builtin *rows;
    size_t count;
} Family;

#define FAMILY(name, title, table) const Family name##_family = {title, table, COUNT_OF(table)}

extern const Family *const families[];
extern const size_t family_count;

// `c_header` is the text of <sonde.h>.
const Library *standard_library(Arena *arena, const char *c_header);

// A macro of the prelude, as help shows it.
typedef struct {
    const char *name, *signature, *help;
} MacroHelp;

typedef VEC(MacroHelp) MacroHelps;
MacroHelps prelude_help(Arena *arena);

// Shared between families.
Expr *with_type(Expr *call, const Type *type);
Value emit_helper(Gen *gen, const Expr *call);
Expr *check_print_map(Checker *checker, Expr *call);
void emit_print_map(Gen *gen, const Expr *call);
Value emit_clear(Gen *gen, const Expr *call);

static inline Map *map_of(const Expr *call)
{
    return operand(call, 0)->map;
}
// The call's first argument, as a pointer that helpers accept.
Ref require_typed_pointer(Gen *gen, const Expr *call);

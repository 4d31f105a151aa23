#include "stdlib/stdlib.h"

EMBED(prelude_text, "stdlib/prelude.bt");

// clang-format off
#define FAMILIES(X) \
    X(output) X(event) X(aggregation) X(map) X(probe) X(task) X(time) X(string) X(address) \
    X(stack) X(network) X(counter) X(effect) X(compile_time) X(foreign)
// clang-format on

#define DECLARE(name) extern const Family name##_family;
#define ROW(name) &name##_family,

FAMILIES(DECLARE)
const Family *const families[] = {FAMILIES(ROW)};
const size_t family_count = COUNT_OF(families);

const Library *standard_library(Arena *arena, const char *c_header)
{
    Library *library =
        NEW(arena, Library,
            .prelude = NEW(arena, Source, "prelude.bt", prelude_text, strlen(prelude_text)),
            .c_header = c_header, .default_action = event_family.rows,
            .foreign_call = foreign_family.rows);
    for (size_t i = 0; i < family_count; i++) {
        for (const Builtin *row = families[i]->rows; row < families[i]->rows + families[i]->count;
             row++) {
            *table_place(arena, &library->by_name, row->name) = (void *)row;
            if (!(row->flags & BUILTIN_HIDDEN))
                PUSH(arena, library->builtins, row);
        }
    }
    library->show = table_get(&library->by_name, "print");
    return library;
}

// A documented macro follows a line of the form `/// signature: help`.
MacroHelps prelude_help(Arena *arena)
{
    MacroHelps helps = {0};
    char *cursor = arena_strdup(arena, prelude_text);
    for (char *line; (line = next_line(&cursor));) {
        char *colon = starts_with(line, "/// ") ? strstr(line, ": ") : NULL;
        if (!colon)
            continue;
        *colon = '\0';
        line += strlen("/// ");
        PUSH(arena, helps, {arena_strndup(arena, line, strcspn(line, "([")), line, colon + 2});
    }
    return helps;
}

Expr *with_type(Expr *call, const Type *type)
{
    call->type = type;
    return call;
}

// For a builtin that is just the BPF helper whose number is its `data`.
Value emit_helper(Gen *gen, const Expr *call)
{
    Ref result = ir_helper(gen, call->builtin->data, 0, NULL);
    return in_register(ir_wrap(gen, result, 8 * (size_t)call->type->size, false), call->type);
}

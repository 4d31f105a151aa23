// The REPL. Each input is compiled and run as a script is; what they share is the workspace's
// definitions and the session's maps.
#pragma once

#include "cli/app.h"

// An input that has something running.
typedef struct {
    Arena *arena;
    Run *run;
    bool defines; // so its arena must outlive it
} Input;

typedef struct {
    size_t number, index; // as the user knows it, and within its input
    Input *input;
    const char *text;
} LiveClause;

typedef struct Editor Editor;

typedef struct {
    App *app;
    Editor *editor; // NULL if the input is not a terminal
    VEC(LiveClause) clauses;
    size_t last_number;
    Text definitions; // the source of macros, C text and the like, for :save
    bool quitting;
} Repl;

// repl.c
void repl_say(Repl *repl, const char *format, ...) PRINTF_LIKE(2, 3);
// Ends the inputs that have called exit(), and shows pending diagnostics.
void repl_tend(Repl *repl);

// inputs.c
Syntax classify_input(App *app, const char *text);
// Takes over the arena, which holds the source.
void run_input(Repl *repl, Arena *arena, const Source *source, Syntax syntax);
void detach_clause(Repl *repl, const LiveClause *clause);
void end_input(Repl *repl, Input *input);
// The type of an expression, as the clause that starts with `head` would see it. NULL after an
// error.
const Type *type_of_text(App *app, const char *head, const char *expression);

// commands.c
void run_command_line(Repl *repl, const char *line);
Strings command_names(Arena *arena);

// complete.c
// The words that could stand at the end of `line`, in place of what follows `*start`.
Strings complete(App *app, const char *line, size_t *start);

// editor.c
Editor *editor_open(Repl *repl);
// NULL at the end of the input. `*cancelled` says that Ctrl-C threw the line away.
const char *editor_read(Editor *editor, const char *prompt, bool *cancelled);
// Whether the next line came in the same paste.
bool editor_paste_continues(Editor *editor);
void editor_remember(Editor *editor, const char *input);
// Waits until the time, while the session runs. Returns whether a key was pressed.
bool editor_wait_for_key(Editor *editor, uint64_t until);
void editor_close(Editor *editor);

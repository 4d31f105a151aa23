// What the parts of the command share. Each task returns the exit status.
#pragma once

#include "cli/options.h"
#include "runtime/session.h"

typedef struct {
    Arena *arena;
    System *system;
    Options options;
    Diagnostics diagnostics;
    DiagStyle style;
    Workspace workspace;
    Session session;
} App;

// trace.c
bool wants_colour(int fd);
Node *app_parse(App *app, const Source *source, Syntax syntax);
const Source *app_source(App *app);
bool app_open_session(App *app);
bool app_open_output(App *app);
// NULL after an error. The program lives in the workspace's arena.
Program *app_compile(App *app, const Node *items);
// What a task adds to the end of a run, in place of printing the script's maps.
typedef void Epilogue(App *app, void *context);
int app_trace(App *app, Program *program, Epilogue *epilogue, void *context);
int run_script(App *app);

// list.c
void list_probes(App *app, const char *patterns, bool verbose, Text *out);
void describe_type(Arena *arena, const Type *type, Text *out);
int list_task(App *app, Text *out);

// about.c
void print_info(App *app, Text *out);
void print_reference(App *app, Text *out);
// Returns whether there is a builtin or provider of that name.
bool print_help_on(App *app, const char *name, Text *out);

// object.c
extern const char *const c_header;
// The clause head that a section name stands for, or NULL.
const char *section_to_head(Arena *arena, const char *section);
int run_object(App *app);

// profile.c
int profile_program(App *app);

// repl.c
int run_repl(App *app);

// From a script's text to its typed tree.
#pragma once

#include "parser/parse.h"
#include "sema/builtin.h"
#include "system/ctext.h"

typedef enum { MODE_TRACE, MODE_TEST, MODE_BENCH, MODE_LIST } Mode;

typedef struct {
    const char *name, *value; // `value` is NULL for a bare --name
} NamedOption;

// What the command line says to the script.
typedef struct {
    Mode mode;
    Strings positional;
    VEC(NamedOption) named;
    Includes includes;
    const char *probe_filter;
    pid_t pid;
    bool has_child, unsafe, verbose, interactive, serves_metrics;
} Invocation;

typedef struct {
    const Node *node;
    bool is_standard;
} Macro;

// A function of an imported BPF object.
typedef struct {
    const char *name;
    const Type *prototype;
} Foreign;

typedef struct {
    const void *bytes;
    size_t size;
} Blob;

// What scripts define. In the REPL it carries over from one input to the next.
typedef struct {
    Config config;
    VEC(Macro) macros;
    VEC(Map *) maps;
    VEC(Foreign) foreign;
    VEC(Blob) objects;
    Strings imported;
    const char *c_text;
    CDefinitions *c;
} Definitions;

typedef struct {
    Arena *arena;
    System *system;
    const Library *library;
    const Invocation *invocation;
    Diagnostics *diagnostics;
    Definitions definitions;
    Strings options_declared, option_help; // by getopt
} Workspace;

TypeOracle workspace_oracle(Workspace *workspace);
// Adds the standard library's macros.
void workspace_begin(Workspace *workspace);
// `items` is what the parser made of a script. NULL after an error.
Script *check_script(Workspace *workspace, const Node *items);
// The sites that a script's clauses would attach to.
bool find_script_sites(Workspace *workspace, const Node *items, Sites *sites);
// The type of an expression or a type's name, as a clause with this probe would see it.
const Type *check_type_of(Workspace *workspace, const Node *clause, const Node *subject);
bool is_macro_or_builtin(const Workspace *workspace, const char *name);

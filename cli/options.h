// The command line.
#pragma once

#include "codegen/codegen.h"
#include "runtime/output.h"

typedef enum {
    TASK_RUN,
    TASK_LIST,
    TASK_FORMAT,
    TASK_INFO,
    TASK_HELP,
    TASK_VERSION,
    TASK_REFERENCE,
    TASK_COMPILE,
    TASK_REPL,
    TASK_PROFILE
} Task;

typedef struct {
    Task task;
    Invocation invocation;
    GenOptions generation;
    const char *text, *file; // of the script; for -l, `file` may be a pattern
    const char *command, *output_path, *object_path, *metrics, *profiled, *events;
    const OutputFormat *format;
    Buffering buffering;
    uint64_t duration;
    bool quiet, no_warnings, dry_run, follow, stats, shows_tree, shows_types, shows_verifier,
        shows_libbpf;
} Options;

// Some options are settings of the system.
bool parse_options(int argc, char **argv, System *system, Options *options,
                   Diagnostics *diagnostics);
void print_usage(Text *out);

// From a typed script to a program.
#pragma once

#include "runtime/program.h"
#include "sema/sema.h"

enum { SHOW_IR = 1, SHOW_OPTIMIZED_IR = 2, SHOW_INSTRUCTIONS = 4 };

typedef struct {
    Names *names;
    uint64_t seed;      // of key digests; programs that share maps must share it
    pid_t only_process; // -p
    bool follows;
    const char *cgroup;
    uint64_t max_events;
    bool reports_faults; // -k
    bool interactive;    // maps must suit any later program, and LLVM runs in a child process
    bool counts_hits, verifies;
    unsigned show;
    const char *ir_path;
} GenOptions;

// NULL after an error.
Program *generate(Workspace *workspace, const Script *script, const GenOptions *options);

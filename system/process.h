// Other processes: what they have mapped, the programs and libraries they would find, and
// running one to its end.
#pragma once

#include "base/text.h"
#include "system/system.h"

typedef struct {
    uint64_t start, end, offset;
    const char *path;
} Mapping;

typedef VEC(Mapping) Mappings;

// The executable mappings of files.
Mappings process_mappings(Arena *arena, pid_t pid);
typedef VEC(pid_t) Pids;
// The numeric entries of a folder such as /proc or /proc/PID/task.
Pids process_ids_in(Arena *arena, const char *folder);
Pids process_threads(Arena *arena, pid_t pid);

// The files that a probe's target names: a path, a pattern, a program in PATH, or a library.
Strings find_binaries(System *system, Arena *arena, const char *target, pid_t pid);

// Runs a command, with `input` (or nothing) as its standard input, and appends what it writes to
// the descriptor `captured` to `output`. Returns its wait status, or a negative errno.
int run_command(const char *const *argv, const char *input, int captured, Text *output);
// Undoes in a child process what sonde did to its own signals.
void reset_signals(void);

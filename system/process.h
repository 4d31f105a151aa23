// Other processes: what they have mapped, the programs and libraries they would find, and
// running one to its end.
#pragma once

#include "base/text.h"
#include "system/system.h"

typedef struct {
    uint64_t start, end, offset;
    uint64_t device, inode;
    const char *path; // ends in DELETED_MARK if the file has been unlinked
} Mapping;

#define DELETED_MARK " (deleted)"

typedef VEC(Mapping) Mappings;

// The mappings of files that have a permission, such as 'x'.
Mappings process_mappings(Arena *arena, pid_t pid, char permission);
// A path that leads to the very file of a mapping, for as long as it is mapped.
const char *mapping_route(Arena *arena, pid_t pid, const Mapping *mapping);
// A number from /proc/PID/status, such as "Tgid"; 0 if the process is gone.
pid_t process_status(pid_t pid, const char *field);
typedef VEC(pid_t) Pids;
// The numeric entries of a folder such as /proc or /proc/PID/task.
Pids process_ids_in(Arena *arena, const char *folder);
Pids process_threads(Arena *arena, pid_t pid);

typedef struct {
    const char *path;  // what to call it
    const char *route; // how to open it
} FoundFile;

typedef VEC(FoundFile) FoundFiles;

// find_binaries.c
// The files that a probe's target names: a path, a pattern, a program in PATH, or a library. With a
// process, they are the ones that it has mapped, even if their paths now lead elsewhere.
FoundFiles find_binaries(System *system, Arena *arena, const char *target, pid_t pid);

// Runs a command, with `input` (or nothing) as its standard input, and appends what it writes to
// the descriptor `captured` to `output`. Returns its wait status, or a negative errno.
int run_command(const char *const *argv, const char *input, int captured, Text *output);
// Undoes in a child process what sonde did to its own signals.
void reset_signals(void);

// The ways of making a link, shared by the mechanisms. A link lasts as long as its descriptor,
// so nothing outlives the process, however it ends.
#pragma once

#include "probes/probe.h"
#include "system/perf.h"

typedef VEC(int) Descriptors;

struct Attacher {
    System *system;
    Arena *arena;
    pid_t pid, child; // from -p and -c, or 0
    bool needs_cookies;
    Descriptors links;
    size_t left_to_kernel;
    const char *failure; // says more than the errno does
};

// Keeps the link. Returns 0, or `fd` if that is a negative errno.
int attacher_keep(Attacher *attacher, int fd);
int attach_perf_event(Attacher *attacher, int program, struct perf_event_attr attr, pid_t pid,
                      int cpu, uint64_t cookie);
// On each CPU, or with a pid on each thread of that process and those that they start.
int attach_sampling(Attacher *attacher, int program, const PerfEvent *event, pid_t pid);
// The mechanism of sites whose `detail` is a PerfEvent.
extern const Mechanism sampling_mechanism;

// A program loaded against a kernel function, whose arguments are an array of words.
extern const Mechanism fentry_mechanism, fexit_mechanism;
Parameters trampoline_parameters(Arena *arena, const Type *function, size_t skipped);
Parameter trampoline_result(Arena *arena, const Type *function);
bool trampoline_supports(const Type *function);
uint32_t trampoline_target(System *system, const Site *site, int *owner, bool *is_program);
int attach_trampoline(Attacher *attacher, int program, Site *const *sites, size_t count);
int attach_raw_tracepoint(Attacher *attacher, int program, Site *const *sites, size_t count);

// For sites in a binary.
const Mechanism *uprobe_mechanism(System *system, bool is_return);
// The files that the first part of a probe names.
Strings uprobe_targets(Finder *finder, const char *target);

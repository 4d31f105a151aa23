// The ways of making a link, shared by the mechanisms. A link lasts as long as its descriptor,
// so nothing outlives the process, however it ends.
#pragma once

#include "probes/probe.h"
#include "system/perf.h"

typedef VEC(int) Descriptors;

// A perf event that runs a program once in each period.
typedef struct {
    const PerfEvent *event;
    int program;
    pid_t thread;                               // or -1
    int cpu;                                    // or -1
    int fd, link;                               // -1 while the CPU is offline
    uint64_t due;                               // samples, of the events that this one replaced
    const struct perf_event_mmap_page *notices; // where the kernel says that it throttled it
} Sampler;

struct Attacher {
    System *system;
    Arena *arena;
    pid_t pid, child; // from -p and -c, or 0
    bool needs_cookies;
    Descriptors links;
    VEC(Sampler) samplers;
    size_t left_to_kernel;
    const char *failure; // says more than the errno does
};

// Keeps the link. Returns 0, or `fd` if that is a negative errno.
int attacher_keep(Attacher *attacher, int fd);
int attach_perf_event(Attacher *attacher, int program, struct perf_event_attr attr, pid_t pid,
                      int cpu, uint64_t cookie);

// sampling.c
// On each CPU, or with a pid on each thread of that process and those that they start.
int attach_sampling(Attacher *attacher, int program, const PerfEvent *event, pid_t pid);
// A CPU's events end when it goes offline, and none can be opened until it is back.
void sampling_resume_cpu(Attacher *attacher, int cpu);
void sampling_end(Attacher *attacher, int program);

typedef struct {
    uint64_t due;    // by the events' own counts
    uint64_t margin; // by which that can be too high, since the events end in mid-period
    bool was_throttled;
} SampleCount;

SampleCount sampling_count(const Attacher *attacher, int program);
// The mechanism of sites whose `detail` is a PerfEvent.
extern const Mechanism sampling_mechanism;

// A program loaded against a kernel function, whose arguments are an array of words.
extern const Mechanism fentry_mechanism, fexit_mechanism;
Parameters trampoline_parameters(Arena *arena, const Type *function, size_t skipped);
Parameter trampoline_result(Arena *arena, const Type *function);
size_t trampoline_words(const Type *function);
bool trampoline_supports(const Type *function);
uint32_t trampoline_target(System *system, const Site *site, int *owner, bool *is_program);
int attach_trampoline(Attacher *attacher, int program, Site *const *sites, size_t count);
// For sonde's own programs. A site's `function` is a raw tracepoint.
extern const Mechanism watcher_mechanism;
int attach_raw_tracepoint(Attacher *attacher, int program, Site *const *sites, size_t count);

// kprobe_links.c: the best way that the kernel has to probe a function, or NULL. `anywhere` asks
// for one that works at any instruction.
const Mechanism *kprobe_mechanism(System *system, bool is_return, bool anywhere);
// One to stand for all of those in a listing.
const Mechanism *kprobe_listing_mechanism(bool is_return);

// kernel_functions.c: what kprobe and fentry share in finding functions.
// Marks the sites whose name several functions have, and gives each its own address.
void mark_shared_names(Finder *finder);
// Says why a probe that names a function, and perhaps a module, has matched nothing.
void explain_missing_function(Finder *finder, const char *module, const char *name);
const char *why_untraceable(System *system, Arena *arena, const char *name);

// kprobe.c: where the values of a kernel function are, for whichever mechanism the site has.
void kernel_function_describe(System *system, Arena *arena, const Site *site, Signature *signature);
Parameter kernel_function_argument(System *system, Arena *arena, const Site *site, size_t index);
Parameter kernel_function_result(System *system, Arena *arena, const Site *site);
// NULL unless BTF is sure to describe this very function.
const Type *kernel_function_prototype(System *system, const Site *site);

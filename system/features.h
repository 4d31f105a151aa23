// What the running kernel can do, found by trying it or from its BTF, never from its version.
#pragma once

#include <linux/bpf.h>

#include "system/system.h"

typedef enum {
    FEATURE_JIT,
    FEATURE_KPROBE,
    FEATURE_KPROBE_MULTI,
    FEATURE_KPROBE_SESSION,
    FEATURE_UPROBE_MULTI,
    FEATURE_FENTRY,
    FEATURE_DIRECT_LOADS,
    FEATURE_PREEMPT_GUARD,
    FEATURE_GUARDED_CALLS, // of global functions, with preemption off
    FEATURE_PRIVATE_STACKS,
    FEATURE_MISS_COUNTS,
    FEATURE_COUNTER_TIMES,
    FEATURE_COUNT,
} Feature;

// Attach types that are newer than the oldest supported headers.
enum { ATTACH_UPROBE_MULTI = 48, ATTACH_KPROBE_SESSION = 56 };

bool feature_present(System *system, Feature feature);
const char *feature_name(Feature feature);
// Returns false if there is no feature of that name.
bool feature_disable(System *system, const char *name);
// Whether this process may load tracing programs.
bool may_trace(void);
bool has_all_privileges(void);
// Whether the kernel has what Linux 6.1 has, and sonde cannot do without.
bool kernel_is_recent_enough(System *system);
// A setting of the machine that makes the kernel refuse most of tracing, or NULL.
const char *kernel_restriction(System *system);
bool kfunc_is_allowed(System *system, const char *name, enum bpf_prog_type type);

typedef struct {
    const char *path;
    const uint64_t *offsets, *semaphores, *cookies;
    uint32_t count;
    bool is_return;
    pid_t pid;
} UprobeMulti;

// libbpf 1.1 knows neither session nor uprobe links. These return a descriptor or a negative errno.
int link_create(const void *request, size_t size);
int link_uprobe_multi(int program, const UprobeMulti *link);

// perf events: their names as `perf list` spells them, and opening them.
#pragma once

#include <linux/perf_event.h>

#include "system/system.h"

typedef struct {
    const char *names; // separated by spaces
    uint32_t type;
    uint64_t config, default_period;
} NamedEvent;

extern const NamedEvent named_events[];
extern const size_t named_event_count;

typedef struct {
    const char *name;
    struct perf_event_attr attr;
    uint64_t default_period;
    const char *cpus; // the CPUs that own an uncore event, such as "0,16"; NULL for all
} PerfEvent;

// Takes a generic, cache or raw name, `pmu/terms/`, `category:tracepoint` or
// `mem:ADDR[/LEN][:rwx]`. Returns what is wrong with it, or NULL.
const char *perf_event_parse(System *system, Arena *arena, const char *name, PerfEvent *event);
const char *perf_breakpoint(uint64_t address, uint64_t length, const char *mode, PerfEvent *event);
bool perf_event_covers(const PerfEvent *event, int cpu);
// The type number of a PMU in sysfs, or -1.
int perf_pmu_type(Arena *arena, const char *pmu);

// Returns a descriptor or a negative errno.
int perf_open(struct perf_event_attr attr, pid_t pid, int cpu);
// What an error from perf_open means for this event.
const char *perf_explain(const struct perf_event_attr *attr, int error);

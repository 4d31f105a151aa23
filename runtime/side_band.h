// The kernel's perf records of fork, exec and mmap. They arrive even for a process that is gone in
// a moment.
#pragma once

#include <linux/perf_event.h>

#include "system/system.h"

typedef struct {
    struct perf_event_header header;
    uint32_t pid, other; // the thread; in a fork, the parent process
    uint64_t start, length, offset;
    uint32_t major, minor;
    uint64_t inode, inode_generation;
    uint32_t protection, flags;
    char path[];
} SideRecord;

typedef VEC(SideRecord *) SideRecords;

typedef struct {
    int poller; // readable when records wait
    pid_t only;
    VEC(struct perf_event_mmap_page *) buffers;
} SideBand;

// Of all processes, or of `only` and its children.
SideBand side_band_open(System *system, pid_t only);
// For a CPU that has come online.
void side_band_add_cpu(SideBand *band, Arena *arena, int cpu);
// By CLOCK_MONOTONIC.
uint64_t side_record_time(const SideRecord *record);
// Takes the records that wait, oldest first.
SideRecords side_band_read(const SideBand *band, Arena *arena);

#include "runtime/side_band.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <time.h>

#include "system/perf.h"

enum { BUFFER_SIZE = 128 * PAGE };

static void unmap_buffer(void *buffer)
{
    munmap(buffer, PAGE + BUFFER_SIZE);
}

// Every record wakes the reader, since a container must be found while it runs.
void side_band_add_cpu(SideBand *band, Arena *arena, int cpu)
{
    pid_t only = band->only;
    struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE,
                                   .config = PERF_COUNT_SW_DUMMY,
                                   .sample_type = PERF_SAMPLE_TIME,
                                   .inherit = only != 0,
                                   .mmap = 1,
                                   .comm = 1,
                                   .task = 1,
                                   .watermark = 1,
                                   .sample_id_all = 1,
                                   .mmap2 = 1,
                                   .comm_exec = 1,
                                   .use_clockid = 1,
                                   .clockid = CLOCK_MONOTONIC,
                                   .wakeup_watermark = 1};
    int fd = perf_open(attr, only ? only : -1, cpu);
    if (fd < 0)
        return;
    arena_defer_close(arena, fd);
    void *buffer = mmap(NULL, PAGE + BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (buffer == MAP_FAILED)
        return;
    arena_defer(arena, unmap_buffer, buffer);
    PUSH(arena, band->buffers, buffer);
    epoll_ctl(band->poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN | EPOLLET});
}

SideBand side_band_open(System *system, pid_t only)
{
    SideBand band = {.poller = epoll_create1(EPOLL_CLOEXEC), .only = only};
    arena_defer_close(system->arena, band.poller);
    for (int cpu = 0; cpu < system_cpus(system); cpu++)
        side_band_add_cpu(&band, system->arena, cpu);
    return band;
}

uint64_t side_record_time(const SideRecord *record)
{
    return *(const uint64_t *)((const char *)record + record->header.size - 8);
}

static int by_time(const void *a, const void *b)
{
    return ORDER(side_record_time(*(SideRecord *const *)a),
                 side_record_time(*(SideRecord *const *)b));
}

SideRecords side_band_read(const SideBand *band, Arena *arena)
{
    SideRecords records = {0};
    epoll_wait(band->poller, (struct epoll_event[64]){0}, 64, 0);
    EACH (each, band->buffers) {
        struct perf_event_mmap_page *buffer = *each;
        size_t size = __atomic_load_n(&buffer->data_head, __ATOMIC_ACQUIRE) - buffer->data_tail;
        char *bytes = size ? arena_alloc(arena, size) : NULL;
        for (size_t at = 0; at < size; at += 8)
            memcpy(bytes + at, (char *)buffer + PAGE + (buffer->data_tail + at) % BUFFER_SIZE, 8);
        __atomic_store_n(&buffer->data_tail, buffer->data_tail + size, __ATOMIC_RELEASE);
        for (size_t at = 0; at < size; at += LAST(records)->header.size)
            PUSH(arena, records, (SideRecord *)(bytes + at));
    }
    SORT(records, by_time);
    return records;
}

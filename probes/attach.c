#include "probes/attach.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <unistd.h>

enum { MOST_LEFT_TO_KERNEL = 8 };

int attacher_keep(Attacher *attacher, int fd)
{
    if (fd >= 0)
        PUSH(attacher->arena, attacher->links, fd);
    return fd < 0 ? fd : 0;
}

// The last close of a tracepoint's perf event waits a tenth of a second for grace periods, after
// its program is off. A map of events lets go of its entries from a kernel worker, which then does
// the waiting. That worker has other jobs, so it gets only a few.
static void leave_last_close_to_kernel(Attacher *attacher, int event)
{
    int map = attacher->left_to_kernel++ < MOST_LEFT_TO_KERNEL
                  ? bpf_map_create(BPF_MAP_TYPE_PERF_EVENT_ARRAY, "last_close", 4, 4, 1, NULL)
                  : -1;
    if (map < 0)
        return;
    bpf_map_update_elem(map, &(uint32_t){0}, &event, BPF_ANY);
    arena_defer_close(attacher->arena, map);
}

int attach_perf_event(Attacher *attacher, int program, struct perf_event_attr attr, pid_t pid,
                      int cpu, uint64_t cookie)
{
    int event = perf_open(attr, pid, cpu);
    if (event < 0)
        return event;
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = cookie);
    int link = bpf_link_create(program, event, BPF_PERF_EVENT, &options);
    if (link >= 0 && attr.type == PERF_TYPE_TRACEPOINT)
        leave_last_close_to_kernel(attacher, event);
    close(event); // the link holds it
    return attacher_keep(attacher, link);
}

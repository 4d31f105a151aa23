// watchpoint: a hardware breakpoint on an address.
#include "probes/attach.h"

static void find(Finder *finder)
{
    uint64_t address, length;
    PerfEvent *event = arena_alloc(finder->arena, sizeof *event);
    if (!parse_number(finder_part(finder, 0), &address) ||
        !parse_number(finder_part(finder, 1), &length))
        finder->error = "a watchpoint is written watchpoint:ADDRESS:LENGTH:MODE";
    else
        finder->error = perf_breakpoint(address, length, finder_part(finder, 2), event);
    if (finder->error)
        return;
    event->attr.sample_period = 1;
    Site *site = finder_add(finder, &sampling_mechanism, NULL, ":0x%lx:%lu:%s", address, length,
                            finder_part(finder, 2));
    site->detail = event;
    site->address = address;
}

const Provider watchpoint_provider = {
    "watchpoint", "w", "watchpoint:ADDRESS:LENGTH:MODE", 3, 3, .find = find,
};

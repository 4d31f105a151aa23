// interval, which fires on one CPU, and profile, which fires on each.
#include "probes/attach.h"

enum { NANOSECONDS = 1000000000, SHORTEST_OWN_TIMER = 1000000 };

static const struct {
    const char *name;
    uint64_t nanoseconds; // 0 for a rate
} units[] = {{"hz", 0}, {"ms", 1000000}, {"s", NANOSECONDS}, {"us", 1000}};

static int attach_interval(Attacher *attacher, int program, Site *const *sites, size_t count UNUSED)
{
    PerfEvent *event = arena_copy(attacher->arena, sites[0]->detail, sizeof *event);
    event->cpus = "0";
    return attach_sampling(attacher, program, event, 0);
}

static const Mechanism interrupt_mechanism = {
    .program_type = BPF_PROG_TYPE_PERF_EVENT,
    .exclusion = EXCLUDES_TRACING,
    .has_registers = true,
    .attach = attach_interval,
};

static const Mechanism *interrupt_if_needed(System *system UNUSED, const Site *site, unsigned needs,
                                            size_t siblings UNUSED)
{
    return needs || site->number < SHORTEST_OWN_TIMER ? &interrupt_mechanism : NULL;
}

// The kernel drops a perf tick that interrupts another tracing program, which on a busy machine
// is often. So a thread of sonde's fires every interval that does not look at what it interrupted.
static const Mechanism timer_mechanism = {
    .program_type = BPF_PROG_TYPE_RAW_TRACEPOINT,
    .trigger = TRIGGER_TIMER,
    .replacement = interrupt_if_needed,
};

static void add_timer(Finder *finder, const char *unit, uint64_t nanoseconds, uint64_t count)
{
    uint64_t period = NANOSECONDS / (count ? count : 1);
    if (!count || (!period && !nanoseconds) ||
        (nanoseconds && __builtin_mul_overflow(count, nanoseconds, &period)) ||
        period > INT64_MAX) {
        finder->error = "the period of a timer must be positive, and less than 292 years";
        return;
    }
    PerfEvent *event = NEW(finder->arena, PerfEvent,
                           .attr = {.type = PERF_TYPE_SOFTWARE, .sample_period = period});
    Site *site =
        finder_add(finder, finder->provider->has_no_event ? &timer_mechanism : &sampling_mechanism,
                   NULL, ":%s:%lu", unit, count);
    site->detail = event;
    site->number = period;
    site->listed = arena_printf(finder->arena, "%s:%s:", finder->provider->name, unit);
}

static void find_timer(Finder *finder)
{
    uint64_t count = 1;
    bool counted = parse_number(finder_part(finder, -1), &count);
    if (counted && finder->parts.count == 1) {
        add_timer(finder, count % 1000 ? "ns" : "us", count % 1000 ? 1 : 1000,
                  count % 1000 ? count : count / 1000);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if ((counted || finder->listing) && wildcard_match(finder_part(finder, 0), units[i].name))
            add_timer(finder, units[i].name, units[i].nanoseconds, counted ? count : 1);
    if (!finder->sites.count && !finder->error)
        finder->error = arena_printf(finder->arena, "this kind of probe is written %s",
                                     finder->provider->forms);
}

const Provider interval_provider = {
    "interval",
    "i",
    "interval:DURATION or interval:(us|ms|s|hz):COUNT",
    1,
    2,
    .has_no_event = true,
    .find = find_timer,
};

const Provider profile_provider = {
    "profile", "p", "profile:DURATION or profile:(us|ms|s|hz):COUNT", 1, 2, .find = find_timer,
};

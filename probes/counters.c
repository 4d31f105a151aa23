// software, hardware and pmu: a program that runs each time a perf event has counted to a period.
#include <glob.h>

#include "probes/attach.h"

static void add_event(Finder *finder, const char *name)
{
    PerfEvent *event = arena_alloc(finder->arena, sizeof *event);
    finder->error = perf_event_parse(finder->system, finder->arena, name, event);
    const char *period = finder_part(finder, 1);
    uint64_t count = event->default_period;
    if (!finder->error && !same(period, "*") && (!parse_number(period, &count) || !count))
        finder->error = "the period must be a positive number";
    if (finder->error)
        return;
    event->attr.sample_period = count;
    Site *site = finder_add(finder, &sampling_mechanism, name, ":%s:%s", name,
                            same(period, "*") ? "" : arena_printf(finder->arena, "%lu", count));
    site->detail = event;
    site->listed = arena_printf(finder->arena, "%s:%s:", finder->provider->name, name);
}

static void find_named(Finder *finder)
{
    bool software = same(finder->provider->name, "software");
    const char *pattern = finder_part(finder, 0);
    Nearest nearest = {.wanted = pattern};
    for (size_t i = 0; i < named_event_count; i++) {
        Strings names = split(finder->arena, named_events[i].names, " ");
        bool taken = false;
        EACH (name, names) {
            if ((named_events[i].type == PERF_TYPE_SOFTWARE) != software)
                break;
            nearest_consider(&nearest, *name);
            if (wildcard_match(pattern, *name) && (finder->listing || !taken)) {
                add_event(finder, *name);
                taken = true;
            }
        }
    }
    if (!finder->sites.count && !finder->error && finder->is_exact && !software)
        add_event(finder, pattern); // a cache or raw event
    if (!finder->sites.count && nearest.best)
        finder->hint = arena_printf(finder->arena, "did you mean '%s'?", nearest.best);
}

static void find_pmu(Finder *finder)
{
    const char *pattern = finder_part(finder, 0), *root = "/sys/bus/event_source/devices/";
    if (finder->is_exact) {
        add_event(finder, pattern);
        return;
    }
    glob_t found;
    size_t count = glob(arena_printf(finder->arena, "%s*/events/*", root), 0, NULL, &found)
                       ? 0
                       : found.gl_pathc;
    for (size_t i = 0; i < count; i++) {
        const char *pmu = found.gl_pathv[i] + strlen(root), *event = strrchr(pmu, '/') + 1;
        const char *name =
            arena_printf(finder->arena, "%.*s/%s/", (int)strcspn(pmu, "/"), pmu, event);
        if (!strchr(event, '.') && wildcard_match(pattern, name)) // EVENT.unit is not an event
            add_event(finder, name);
    }
    globfree(&found);
    finder->error = NULL;
}

const Provider software_provider = {
    "software", "s", "software:EVENT[:PERIOD]", 1, 2, .is_listed = true, .find = find_named,
};

const Provider hardware_provider = {
    "hardware", "h", "hardware:EVENT[:PERIOD]", 1, 2, .is_listed = true, .find = find_named,
};

const Provider pmu_provider = {
    "pmu", "", "pmu:NAME/TERMS/[:PERIOD]", 1, 2, .is_listed = true, .find = find_pmu,
};

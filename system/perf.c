#include "system/perf.h"

#include <errno.h>
#include <linux/hw_breakpoint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/text.h"
#include "system/tracefs.h"

enum { USUAL_PERIOD = 1000000 };

#define HARDWARE(names, event, period) {names, PERF_TYPE_HARDWARE, PERF_COUNT_HW_##event, period}
#define SOFTWARE(names, event, period) {names, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##event, period}

const NamedEvent named_events[] = {
    HARDWARE("cpu-cycles cycles", CPU_CYCLES, USUAL_PERIOD),
    HARDWARE("instructions", INSTRUCTIONS, USUAL_PERIOD),
    HARDWARE("cache-references", CACHE_REFERENCES, USUAL_PERIOD),
    HARDWARE("cache-misses", CACHE_MISSES, USUAL_PERIOD),
    HARDWARE("branch-instructions branches", BRANCH_INSTRUCTIONS, 100000),
    HARDWARE("branch-misses", BRANCH_MISSES, 100000),
    HARDWARE("bus-cycles", BUS_CYCLES, 100000),
    HARDWARE("frontend-stalls stalled-cycles-frontend", STALLED_CYCLES_FRONTEND, USUAL_PERIOD),
    HARDWARE("backend-stalls stalled-cycles-backend", STALLED_CYCLES_BACKEND, USUAL_PERIOD),
    HARDWARE("ref-cycles", REF_CPU_CYCLES, USUAL_PERIOD),
    SOFTWARE("cpu-clock cpu", CPU_CLOCK, USUAL_PERIOD),
    SOFTWARE("task-clock", TASK_CLOCK, 1),
    SOFTWARE("page-faults faults", PAGE_FAULTS, 100),
    SOFTWARE("context-switches cs", CONTEXT_SWITCHES, 1000),
    SOFTWARE("cpu-migrations migrations", CPU_MIGRATIONS, 1),
    SOFTWARE("minor-faults", PAGE_FAULTS_MIN, 100),
    SOFTWARE("major-faults", PAGE_FAULTS_MAJ, 1),
    SOFTWARE("alignment-faults", ALIGNMENT_FAULTS, 1),
    SOFTWARE("emulation-faults", EMULATION_FAULTS, 1),
    SOFTWARE("dummy", DUMMY, 1),
    SOFTWARE("bpf-output", BPF_OUTPUT, 1),
};

const size_t named_event_count = COUNT_OF(named_events);

static bool parse_cache_event(const char *name, struct perf_event_attr *attr)
{
    static const char *const caches[] = {"L1-dcache-", "L1-icache-", "LLC-", "dTLB-",
                                         "iTLB-",      "branch-",    "node-"};
    static const char *const outcomes[][2] = {
        {"loads", "load-misses"}, {"stores", "store-misses"}, {"prefetches", "prefetch-misses"}};
    for (size_t cache = 0; cache < COUNT_OF(caches); cache++) {
        for (size_t i = 0; starts_with(name, caches[cache]) && i < 2 * COUNT_OF(outcomes); i++) {
            if (same(name + strlen(caches[cache]), outcomes[i / 2][i % 2])) {
                attr->type = PERF_TYPE_HW_CACHE;
                attr->config = cache | i / 2 << 8 | i % 2 << 16;
                return true;
            }
        }
    }
    return false;
}

static char *read_pmu_file(Arena *arena, const char *pmu, const char *folder, const char *name)
{
    const char *path =
        arena_printf(arena, "/sys/bus/event_source/devices/%s/%s%s", pmu, folder, name);
    char *cursor = read_file(arena, path, 1 << 16, NULL);
    return next_line(&cursor);
}

int perf_pmu_type(Arena *arena, const char *pmu)
{
    const char *type = read_pmu_file(arena, pmu, "", "type");
    return type ? (int)strtol(type, NULL, 10) : -1;
}

// Reads `N` or `N-M` from a list such as "0-7,21", and steps past the comma.
static bool next_range(const char **list, unsigned long *low, unsigned long *high)
{
    char *end;
    *low = *high = strtoul(*list, &end, 10);
    if (end == *list)
        return false;
    if (*end == '-')
        *high = strtoul(end + 1, &end, 10);
    *list = end + (*end == ',');
    return true;
}

// Spreads `value` over the bits that a format such as "config:0-7,32-35" names.
static bool place_term(struct perf_event_attr *attr, const char *format, uint64_t value)
{
    __u64 *word = &attr->config;
    if (starts_with(format, "config1"))
        word = &attr->config1;
    if (starts_with(format, "config2"))
        word = &attr->config2;
    const char *ranges = strchr(format, ':') ? strchr(format, ':') + 1 : "0-63";
    for (unsigned long low, high; next_range(&ranges, &low, &high);)
        for (unsigned long bit = low; bit <= high && bit < 64; bit++, value >>= 1)
            *word = (*word & ~(1ULL << bit)) | (value & 1) << bit;
    return !value;
}

static const char *apply_terms(Arena *arena, const char *pmu, const char *text, PerfEvent *event,
                               bool may_alias)
{
    Strings terms = split(arena, text, ",");
    EACH (term, terms) {
        char *name = (char *)*term, *equals = strchr(name, '=');
        uint64_t value = 1;
        if (equals)
            *equals = '\0';
        if (equals && !parse_number(equals + 1, &value))
            return arena_printf(arena, "'%s' is not a number", equals + 1);
        const char *alias =
            equals || !may_alias ? NULL : read_pmu_file(arena, pmu, "events/", name);
        const char *format = is_word_in(name, "config config1 config2")
                                 ? name
                                 : read_pmu_file(arena, pmu, "format/", name);
        const char *problem = alias ? apply_terms(arena, pmu, alias, event, false) : NULL;
        if (problem)
            return problem;
        if (!alias && !format)
            return arena_printf(arena, "the PMU '%s' has no event or term '%s'", pmu, name);
        if (!alias && !place_term(&event->attr, format, value))
            return arena_printf(arena, "the value of '%s' is too large for %s", name, format);
    }
    return NULL;
}

static const char *parse_pmu_event(Arena *arena, const char *name, PerfEvent *event)
{
    Strings parts = split(arena, name, "/");
    if (parts.count != 2 || !ends_with(name, "/"))
        return "an event of a PMU is written pmu/terms/";
    int type = perf_pmu_type(arena, parts.at[0]);
    if (type < 0)
        return arena_printf(arena, "this machine has no PMU called '%s'", parts.at[0]);
    event->attr.type = type;
    event->cpus = read_pmu_file(arena, parts.at[0], "", "cpumask");
    if (!event->cpus)
        event->cpus = read_pmu_file(arena, parts.at[0], "", "cpus");
    return apply_terms(arena, parts.at[0], parts.at[1], event, true);
}

const char *perf_breakpoint(uint64_t address, uint64_t length, const char *mode, PerfEvent *event)
{
    bool executes = strchr(mode, 'x');
    if (!*mode || mode[strspn(mode, "rwx")] || (executes && mode[1]))
        return "the mode of a watchpoint is r, w, rw or x";
    if (length != 1 && length != 2 && length != 4 && length != 8)
        return "the length of a watchpoint is 1, 2, 4 or 8";
    event->default_period = 1;
    event->attr.type = PERF_TYPE_BREAKPOINT;
    event->attr.bp_addr = address;
    event->attr.bp_len = executes ? sizeof(long) : length;
    event->attr.bp_type = (strchr(mode, 'r') ? HW_BREAKPOINT_R : 0) |
                          (strchr(mode, 'w') ? HW_BREAKPOINT_W : 0) |
                          (executes ? HW_BREAKPOINT_X : 0);
    return NULL;
}

static const char *parse_memory_event(const char *text, PerfEvent *event)
{
    char *end;
    uint64_t address = strtoull(text, &end, 0), length = 4;
    if (*end == '/')
        length = strtoull(end + 1, &end, 0);
    if (end == text || (*end && *end != ':'))
        return "a breakpoint event is written mem:ADDRESS[/LENGTH][:rwx]";
    return perf_breakpoint(address, length, *end ? end + 1 : "rw", event);
}

const char *perf_event_parse(System *system, Arena *arena, const char *name, PerfEvent *event)
{
    *event = (PerfEvent){.name = name, .default_period = USUAL_PERIOD};
    for (const NamedEvent *named = named_events; named < named_events + named_event_count;
         named++) {
        if (is_word_in(name, named->names)) {
            event->attr = (struct perf_event_attr){.type = named->type, .config = named->config};
            event->default_period = named->default_period;
            return NULL;
        }
    }
    if (starts_with(name, "mem:"))
        return parse_memory_event(name + strlen("mem:"), event);
    if (strchr(name, '/'))
        return parse_pmu_event(arena, name, event);
    if (parse_cache_event(name, &event->attr))
        return NULL;
    EventFormat format = {0};
    if (name[0] == 'r' && name[1] && !name[1 + strspn(name + 1, "0123456789abcdefABCDEF")])
        event->attr =
            (struct perf_event_attr){.type = PERF_TYPE_RAW, .config = strtoull(name + 1, NULL, 16)};
    else if (tracefs_event_format(system, arena, name, &format))
        event->attr = (struct perf_event_attr){.type = PERF_TYPE_TRACEPOINT, .config = format.id};
    else
        return arena_printf(arena, "there is no perf event called '%s'", name);
    return NULL;
}

bool perf_event_covers(const PerfEvent *event, int cpu)
{
    const char *list = event->cpus;
    for (unsigned long low, high; list && next_range(&list, &low, &high);)
        if (low <= (unsigned long)cpu && (unsigned long)cpu <= high)
            return true;
    return !event->cpus;
}

int perf_open(struct perf_event_attr attr, pid_t pid, int cpu)
{
    attr.size = sizeof attr;
    int fd = (int)syscall(SYS_perf_event_open, &attr, pid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

const char *perf_explain(const struct perf_event_attr *attr, int error)
{
    if (error == ENOENT || error == ENODEV)
        return "this machine does not have that event";
    if (error == ENOSPC && attr->type == PERF_TYPE_BREAKPOINT)
        return "all of the processor's debug registers are in use";
    if (error == EINVAL && attr->type == PERF_TYPE_BREAKPOINT)
        return "the processor cannot watch that address, length and mode";
    if (error == EINVAL && attr->freq)
        return "the rate is above kernel.perf_event_max_sample_rate";
    if ((error == EOPNOTSUPP || error == EINVAL) && attr->sample_period)
        return "that event cannot sample, so it would never fire; counter() may still read it";
    return strerror(error);
}

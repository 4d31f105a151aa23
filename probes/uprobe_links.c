// Attaches programs to places in user programs: by one link for each file where the kernel has
// multi links, and else one by one.
#include "probes/uprobe.h"
#include "system/archive.h"
#include "system/features.h"

typedef VEC(uint64_t) Words;

// The places of one file, in the columns that a multi link takes.
typedef struct {
    const char *path;
    bool is_uretprobe;
    Words offsets, semaphores, cookies;
} Places;

static Places places_in(Attacher *attacher, const Site *site, bool is_uretprobe)
{
    // The file that was read, whatever its path has come to mean since.
    const char *path = site->binary
                           ? arena_printf(attacher->arena, "/proc/self/fd/%d", site->binary->fd)
                           : archive_file(attacher->arena, site->path);
    return (Places){.path = path, .is_uretprobe = is_uretprobe};
}

static void add_place(Arena *arena, Places *places, const Site *site, uint64_t offset,
                      unsigned roles)
{
    PUSH(arena, places->offsets, offset);
    PUSH(arena, places->semaphores, site->semaphore);
    PUSH(arena, places->cookies, site->cookie | (uint64_t)roles << COOKIE_ROLES_SHIFT);
}

static int link_together(Attacher *attacher, int program, const Places *places)
{
    UprobeMulti link = {
        .path = places->path,
        .offsets = places->offsets.at,
        .semaphores = places->semaphores.at,
        .cookies = places->cookies.at,
        .count = places->offsets.count,
        .is_return = places->is_uretprobe,
        .pid = attacher->pid,
    };
    return attacher_keep(attacher, link_uprobe_multi(program, &link));
}

static int link_singly(Attacher *attacher, int program, const Places *places, size_t index)
{
    struct perf_event_attr attr = {
        .type = perf_pmu_type(attacher->arena, "uprobe"),
        .config = places->semaphores.at[index] << 32 | places->is_uretprobe,
        .uprobe_path = (uintptr_t)places->path,
        .probe_offset = places->offsets.at[index],
    };
    pid_t pid = attacher->pid ? attacher->pid : -1;
    int cpu = attacher->pid ? -1 : 0;
    return attach_perf_event(attacher, program, attr, pid, cpu, places->cookies.at[index]);
}

static int link_places(Attacher *attacher, int program, const Places *places)
{
    if (!places->offsets.count)
        return 0;
    if (feature_present(attacher->system, FEATURE_UPROBE_MULTI))
        return link_together(attacher, program, places);

    int error = 0;
    for (size_t i = 0; i < places->offsets.count && !error; i++)
        error = link_singly(attacher, program, places, i);
    return error;
}

static int attach_sites(Attacher *attacher, int program, Site *const *sites, size_t count)
{
    Places places = places_in(attacher, sites[0], false);
    for (size_t i = 0; i < count; i++)
        add_place(attacher->arena, &places, sites[i], sites[i]->offset, 0);
    return link_places(attacher, program, &places);
}

// Attaches to the points that have one of the `wanted` roles, and tells the program those of
// `told`.
static int attach_points(Attacher *attacher, int program, Site *const *sites, size_t count,
                         unsigned wanted, unsigned told)
{
    Places places = places_in(attacher, sites[0], wanted == ROLE_RETURNED);
    for (size_t i = 0; i < count; i++) {
        EACH (point, sites[i]->points) {
            uint64_t offset = point->address;
            if (sites[i]->binary)
                binary_offset_of(sites[i]->binary, point->address, &offset);
            if (point->roles & wanted)
                add_place(attacher->arena, &places, sites[i], offset, point->roles & told);
        }
    }
    return link_places(attacher, program, &places);
}

static int attach_tracking(Attacher *attacher, int program, Site *const *sites, size_t count)
{
    return attach_points(attacher, program, sites, count, TRACKING_ROLES, TRACKING_ROLES);
}

static int attach_returns(Attacher *attacher, int program, Site *const *sites, size_t count)
{
    int error = attach_points(attacher, program, sites, count, ROLE_RETURNS, RETURNING_ROLES);
    if (error)
        return error;
    return attach_points(attacher, program, sites, count, ROLE_RETURNED, RETURNING_ROLES);
}

#define UPROBE \
    .program_type = BPF_PROG_TYPE_KPROBE, .exclusion = EXCLUDES_NOTHING, \
    .cookie = COOKIE_FROM_LINK, .has_registers = true, .newest_first = true
#define MULTI UPROBE, .attach_type = ATTACH_UPROBE_MULTI, .is_multi = true, .binds_to_process = true
#define AT_EXITS .is_return = true, .has_points = true, .attach = attach_returns

static const Mechanism multi = {MULTI, .attach = attach_sites};
static const Mechanism multi_tracking = {MULTI, .attach = attach_tracking};
static const Mechanism multi_return = {MULTI, AT_EXITS, .entry = &multi_tracking};

// Linux 6.1 runs the program of a perf event for any process that has the breakpoint, whoever set
// it.
static const Mechanism single = {UPROBE, .attach = attach_sites};
static const Mechanism single_tracking = {UPROBE, .attach = attach_tracking};
static const Mechanism single_return = {UPROBE, AT_EXITS, .entry = &single_tracking};

const Mechanism *uprobe_mechanism(System *system, bool is_return)
{
    if (feature_present(system, FEATURE_UPROBE_MULTI))
        return is_return ? &multi_return : &multi;
    return is_return ? &single_return : &single;
}

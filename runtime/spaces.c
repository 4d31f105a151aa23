// The mappings that exist at the start come from /proc. Later ones, and fork and exec, come from
// the kernel's perf side-band records, which arrive even for a process that is gone in a moment.
#include "runtime/spaces.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "system/perf.h"
#include "system/process.h"

enum { PAGE = 4096, BUFFER_SIZE = 128 * PAGE };

typedef struct Region {
    Mapping mapping;
    const char *route; // by which sonde can open the file
    Binary *binary;
    bool was_opened;
    struct Region *older; // a child shares its parent's list
} Region;

// A process between one exec and the next.
typedef struct Image {
    Region *regions;
    const char *root; // "" in sonde's own mount namespace
    bool was_reread;
    struct Image *older;
} Image;

struct Spaces {
    System *system;
    Arena *arena;
    Table images, roots, paths;
    VEC(struct perf_event_mmap_page *) buffers;
    int poller;
};

typedef struct {
    struct perf_event_header header;
    uint32_t pid, other; // the thread; in a fork, the parent process
    uint64_t start, length, offset;
    char path[];
} SideRecord;

Spaces *spaces_new(System *system)
{
    return NEW(system->arena, Spaces, .system = system, .arena = system->arena, .poller = -1);
}

static Image *image_of(const Spaces *spaces, uint32_t pid)
{
    return table_get_bytes(&spaces->images, &pid, sizeof pid);
}

// Holds a container's root and mounts, so that its files can be read after its processes are gone.
static const char *root_of(Spaces *spaces, Arena *scratch, uint32_t pid, const char *otherwise)
{
    struct statx ours, theirs;
    const char *path = arena_printf(scratch, "/proc/%u/root", pid);
    if (statx(AT_FDCWD, path, 0, STATX_INO | STATX_MNT_ID, &theirs) ||
        statx(AT_FDCWD, "/", 0, STATX_INO | STATX_MNT_ID, &ours))
        return otherwise;
    if (theirs.stx_mnt_id == ours.stx_mnt_id && theirs.stx_ino == ours.stx_ino)
        return "";
    const char *identity = arena_printf(scratch, "%llu %llu", theirs.stx_mnt_id, theirs.stx_ino);
    const char *root = table_get(&spaces->roots, identity);
    int fd = root ? -1 : open(path, O_PATH | O_CLOEXEC);
    if (fd >= 0) {
        arena_defer_close(spaces->arena, fd);
        arena_defer_close(spaces->arena, open(arena_printf(scratch, "/proc/%u/ns/mnt", pid),
                                              O_RDONLY | O_CLOEXEC));
        root = arena_printf(spaces->arena, "/proc/self/fd/%d", fd);
        *table_place(spaces->arena, &spaces->roots, arena_strdup(spaces->arena, identity)) =
            (void *)root;
    }
    return root ? root : otherwise;
}

static Image *begin_image(Spaces *spaces, uint32_t pid, Region *regions, const char *root)
{
    Image *image = NEW(spaces->arena, Image, regions, root, false, image_of(spaces, pid));
    *table_place_bytes(spaces->arena, &spaces->images, NEW(spaces->arena, uint32_t, pid),
                       sizeof pid) = image;
    return image;
}

static const char *keep_path(Spaces *spaces, const char *path)
{
    const char *kept = table_get(&spaces->paths, path);
    if (!kept)
        table_add(spaces->arena, &spaces->paths, kept = arena_strdup(spaces->arena, path));
    return kept;
}

static void add_region(Spaces *spaces, Arena *scratch, Image *image, uint32_t pid, Mapping mapping)
{
    const char *route =
        ends_with(mapping.path, " (deleted)")
            ? arena_printf(scratch, "/proc/%u/map_files/%lx-%lx", pid, mapping.start, mapping.end)
            : arena_printf(scratch, "%s%s", image->root, mapping.path);
    mapping.path = keep_path(spaces, mapping.path);
    image->regions =
        NEW(spaces->arena, Region, mapping, keep_path(spaces, route), .older = image->regions);
}

static void read_process(Spaces *spaces, uint32_t pid)
{
    Arena *scratch = arena_new();
    Mappings mappings = process_mappings(scratch, (pid_t)pid);
    Image *image =
        mappings.count ? begin_image(spaces, pid, NULL, root_of(spaces, scratch, pid, "")) : NULL;
    EACH (mapping, mappings)
        add_region(spaces, scratch, image, pid, *mapping);
    arena_free(scratch);
}

static void unmap_buffer(void *buffer)
{
    munmap(buffer, PAGE + BUFFER_SIZE);
}

// Every record wakes the reader, since a container must be found while it runs.
static void open_buffer(Spaces *spaces, pid_t only, int cpu)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE,
                                   .config = PERF_COUNT_SW_DUMMY,
                                   .sample_type = PERF_SAMPLE_TIME,
                                   .inherit = only != 0,
                                   .mmap = 1,
                                   .comm = 1,
                                   .task = 1,
                                   .watermark = 1,
                                   .sample_id_all = 1,
                                   .comm_exec = 1,
                                   .wakeup_watermark = 1};
    int fd = perf_open(attr, only ? only : -1, cpu);
    if (fd < 0)
        return;
    arena_defer_close(spaces->arena, fd);
    void *buffer = mmap(NULL, PAGE + BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (buffer == MAP_FAILED)
        return;
    arena_defer(spaces->arena, unmap_buffer, buffer);
    PUSH(spaces->arena, spaces->buffers, buffer);
    epoll_ctl(spaces->poller, EPOLL_CTL_ADD, fd,
              &(struct epoll_event){.events = EPOLLIN | EPOLLET});
}

void spaces_track(Spaces *spaces, pid_t only)
{
    if (spaces->poller >= 0)
        return;
    spaces->poller = epoll_create1(EPOLL_CLOEXEC);
    arena_defer_close(spaces->arena, spaces->poller);
    for (int cpu = 0; cpu < system_cpus(spaces->system); cpu++)
        open_buffer(spaces, only, cpu);
    Pids pids = only ? (Pids){&only, 1, 1} : process_ids_in(spaces->arena, "/proc");
    EACH (pid, pids)
        read_process(spaces, *pid);
}

int spaces_descriptor(const Spaces *spaces)
{
    return spaces->poller;
}

static uint64_t time_of(const SideRecord *record)
{
    return *(const uint64_t *)((const char *)record + record->header.size - 8);
}

static int by_time(const void *a, const void *b)
{
    return ORDER(time_of(*(SideRecord *const *)a), time_of(*(SideRecord *const *)b));
}

static void apply(Spaces *spaces, Arena *scratch, const SideRecord *record)
{
    Image *image =
        image_of(spaces, record->header.type == PERF_RECORD_FORK ? record->other : record->pid);
    const char *root = image ? image->root : "";
    if (record->header.type == PERF_RECORD_FORK && record->pid != record->other)
        begin_image(spaces, record->pid, image ? image->regions : NULL, root);
    if (record->header.type == PERF_RECORD_COMM && record->header.misc & PERF_RECORD_MISC_COMM_EXEC)
        begin_image(spaces, record->pid, NULL, root_of(spaces, scratch, record->pid, root));
    if (record->header.type == PERF_RECORD_MMAP && image && record->path[0] == '/' &&
        record->path[1] != '/')
        add_region(
            spaces, scratch, image, record->pid,
            (Mapping){record->start, record->start + record->length, record->offset, record->path});
}

void spaces_update(Spaces *spaces)
{
    Arena *scratch = arena_new();
    VEC(SideRecord *) records = {0};
    epoll_wait(spaces->poller, (struct epoll_event[64]){0}, 64, 0);
    EACH (each, spaces->buffers) {
        struct perf_event_mmap_page *buffer = *each;
        size_t size = __atomic_load_n(&buffer->data_head, __ATOMIC_ACQUIRE) - buffer->data_tail;
        char *bytes = size ? arena_alloc(scratch, size) : NULL;
        for (size_t at = 0; at < size; at += 8)
            memcpy(bytes + at, (char *)buffer + PAGE + (buffer->data_tail + at) % BUFFER_SIZE, 8);
        __atomic_store_n(&buffer->data_tail, buffer->data_tail + size, __ATOMIC_RELEASE);
        for (size_t at = 0; at < size; at += LAST(records)->header.size)
            PUSH(scratch, records, (SideRecord *)(bytes + at));
    }
    SORT(records, by_time);
    EACH (record, records)
        apply(spaces, scratch, *record);
    arena_free(scratch);
}

static Region *region_at(const Image *image, uint64_t address)
{
    for (Region *region = image ? image->regions : NULL; region; region = region->older)
        if (address >= region->mapping.start && address < region->mapping.end)
            return region;
    return NULL;
}

// Of the programs that have had this process id, the newest whose code ends where this one's did.
static Region *find_region(const Spaces *spaces, const StackHeader *owner, uint64_t address,
                           Image **matched)
{
    for (Image *image = image_of(spaces, owner->pid); image; image = image->older) {
        const Region *code = region_at(image, owner->image - 1);
        if (!code || code->mapping.end != round_up(owner->image, PAGE))
            continue;
        *matched = *matched ? *matched : image;
        if (region_at(image, address))
            return region_at(image, address);
    }
    return NULL;
}

bool spaces_find(Spaces *spaces, const StackHeader *owner, uint64_t address, Placed *placed)
{
    Image *matched = NULL;
    Region *region = find_region(spaces, owner, address, &matched);
    if (!region) {
        spaces_update(spaces);
        region = find_region(spaces, owner, address, &matched);
    }
    // Records can be lost, so a process that is still there is asked once more.
    Image *newest = image_of(spaces, owner->pid);
    if (!region && !(newest && newest->was_reread)) {
        read_process(spaces, owner->pid);
        newest = image_of(spaces, owner->pid);
        (newest ? newest : begin_image(spaces, owner->pid, NULL, ""))->was_reread = true;
        region = find_region(spaces, owner, address, &matched);
    }
    if (!region)
        return false;
    if (!region->was_opened)
        region->binary = binary_open(spaces->system, region->route);
    region->was_opened = true;
    *placed = (Placed){region->binary, region->mapping.path,
                       address - region->mapping.start + region->mapping.offset, 0};
    if (placed->binary && !binary_address_of(placed->binary, placed->offset, &placed->address))
        placed->binary = NULL;
    return true;
}

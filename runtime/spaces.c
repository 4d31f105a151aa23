// The mappings that exist at the start come from /proc, and later ones from the side band.
#include "runtime/spaces.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <signal.h>
#include <sys/sysmacros.h>

#include "runtime/mapped_files.h"
#include "runtime/side_band.h"

enum {
    FEW_IMAGES = 1000,
    // A script can move a stack from one map to another while a sweep reads them.
    SWEEPS_TO_FORGET = 2,
};

typedef struct Region {
    Mapping mapping;
    uint64_t time;        // of the mapping; 0 if it was there from the start
    MappedFile *file;     // NULL if it could not be reached
    struct Region *older; // a child shares its parent's list
    struct Region *copy;  // during a sweep
} Region;

// A process between one exec and the next.
typedef struct Image {
    uint32_t pid;
    Region *regions;
    Root *root;
    bool was_reread, is_kept;
    int idle_sweeps;
    struct Image *older;
} Image;

// A sweep replaces all of this with a copy of what is still needed.
typedef struct {
    Arena *arena;
    VEC(Image *) images; // oldest first
    Table newest, paths;
} Known;

struct Spaces {
    System *system;
    SideBand band;
    Roots roots;
    MappedFiles files;
    int epoch_ends;
    Known known;
    size_t needed_images; // at the last sweep
};

static void release(void *resource)
{
    Spaces *spaces = resource;
    mapped_files_sweep(&spaces->files);
    roots_sweep(&spaces->roots);
    arena_free(spaces->known.arena);
}

Spaces *spaces_new(System *system)
{
    Spaces *spaces = NEW(system->arena, Spaces, system, {.poller = -1}, .known = {arena_new()});
    arena_defer(system->arena, release, spaces);
    return spaces;
}

static Image *image_of(const Known *known, uint32_t pid)
{
    return table_get_bytes(&known->newest, &pid, sizeof pid);
}

static Image *add_image(Known *known, Image image)
{
    image.older = image_of(known, image.pid);
    Image *added = arena_copy(known->arena, &image, sizeof image);
    *table_place_bytes(known->arena, &known->newest, &added->pid, sizeof added->pid) = added;
    PUSH(known->arena, known->images, added);
    return added;
}

static Image *begin_program(Spaces *spaces, uint32_t pid, Root *likely_root)
{
    Root *root = root_of(spaces->system->arena, &spaces->roots, pid, likely_root);
    return add_image(&spaces->known, (Image){pid, NULL, root});
}

static Region *new_region(Known *known, Region region)
{
    const char *path = table_get(&known->paths, region.mapping.path);
    if (!path)
        table_add(known->arena, &known->paths,
                  path = arena_strdup(known->arena, region.mapping.path));
    region.mapping.path = path;
    return arena_copy(known->arena, &region, sizeof region);
}

static void add_region(Spaces *spaces, Image *image, Mapping mapping, uint64_t time)
{
    Region region = {
        .mapping = mapping,
        .time = time,
        .file = mapped_file(&spaces->files, (pid_t)image->pid, image->root, &mapping, time),
        .older = image->regions,
    };
    image->regions = new_region(&spaces->known, region);
}

static void read_process(Spaces *spaces, uint32_t pid)
{
    Arena *scratch = arena_new();
    Mappings mappings = process_mappings(scratch, (pid_t)pid, 'x');
    Image *image = mappings.count ? begin_program(spaces, pid, NULL) : NULL;
    EACH (mapping, mappings)
        add_region(spaces, image, *mapping, 0);
    arena_free(scratch);
}

void spaces_track(Spaces *spaces, pid_t only, int epoch_ends)
{
    if (spaces->band.poller >= 0)
        return;

    spaces->epoch_ends = epoch_ends;
    spaces->band = side_band_open(spaces->system, only);
    Pids pids = only ? (Pids){&only, 1, 1} : process_ids_in(spaces->known.arena, "/proc");
    EACH (pid, pids)
        read_process(spaces, *pid);
}

void spaces_resume_cpu(Spaces *spaces, int cpu)
{
    if (spaces->band.poller >= 0)
        side_band_add_cpu(&spaces->band, spaces->system->arena, cpu);
}

int spaces_descriptor(const Spaces *spaces)
{
    return spaces->band.poller;
}

static void apply(Spaces *spaces, const SideRecord *record)
{
    Known *known = &spaces->known;
    uint32_t type = record->header.type;
    Image *image = image_of(known, type == PERF_RECORD_FORK ? record->other : record->pid);
    Root *root = image ? image->root : NULL;
    if (type == PERF_RECORD_FORK && record->pid != record->other)
        add_image(known, (Image){record->pid, image ? image->regions : NULL, root});
    if (type == PERF_RECORD_COMM && record->header.misc & PERF_RECORD_MISC_COMM_EXEC)
        begin_program(spaces, record->pid, root);
    if (type != PERF_RECORD_MMAP2 || !image || record->path[0] != '/' || record->path[1] == '/')
        return;

    Mapping mapping = {
        .start = record->start,
        .end = record->start + record->length,
        .offset = record->offset,
        .device = makedev(record->major, record->minor),
        .inode = record->inode,
        .path = record->path,
    };
    add_region(spaces, image, mapping, side_record_time(record));
}

void spaces_update(Spaces *spaces)
{
    Arena *scratch = arena_new();
    SideRecords records = side_band_read(&spaces->band, scratch);
    EACH (record, records)
        apply(spaces, *record);
    arena_free(scratch);
}

// The first from `region` on, going back in time.
static Region *region_from(Region *region, uint64_t address)
{
    for (; region; region = region->older)
        if (address >= region->mapping.start && address < region->mapping.end)
            return region;
    return NULL;
}

static Region *region_at(const Image *image, uint64_t address)
{
    return region_from(image->regions, address);
}

// Of several files that have been at an address, the last to come before the owner's epoch ended.
static const Region *region_in_epoch(const Spaces *spaces, const Image *image,
                                     const StackHeader *owner, uint64_t address)
{
    Region *region = region_at(image, address);
    if (!region || !region_from(region->older, address))
        return region;

    StackHeader key = {.pid = owner->pid, .image = owner->image};
    uint64_t end = UINT64_MAX;
    bpf_map_lookup_elem(spaces->epoch_ends, &key, &end);
    while (region && region->time > end)
        region = region_from(region->older, address);
    return region;
}

// Of the programs that have had one process id, the next whose code ends where the owner's did.
static Image *next_match(Image *image, const StackHeader *owner)
{
    uint64_t code_end = owner->image & ((1ULL << EPOCH_SHIFT) - 1);
    for (; image; image = image->older) {
        const Region *code = region_at(image, code_end - 1);
        if (code && code->mapping.end == round_up(code_end, PAGE))
            break;
    }
    return image;
}

static Image *find_image(const Spaces *spaces, const StackHeader *owner, uint64_t address)
{
    Image *image = next_match(image_of(&spaces->known, owner->pid), owner);
    while (image && !region_at(image, address))
        image = next_match(image->older, owner);
    return image;
}

// Records can be lost, so a process that is still there is asked once more.
static Image *find_image_thoroughly(Spaces *spaces, const StackHeader *owner, uint64_t address)
{
    spaces_update(spaces);
    Image *image = find_image(spaces, owner, address),
          *newest = image_of(&spaces->known, owner->pid);
    if (image || (newest && newest->was_reread))
        return image;
    read_process(spaces, owner->pid);
    newest = image_of(&spaces->known, owner->pid);
    (newest ? newest : add_image(&spaces->known, (Image){owner->pid}))->was_reread = true;
    return find_image(spaces, owner, address);
}

bool spaces_find(Spaces *spaces, const StackHeader *owner, uint64_t address, Placed *placed)
{
    const Image *image = find_image(spaces, owner, address);
    image = image ? image : find_image_thoroughly(spaces, owner, address);
    const Region *region = image ? region_in_epoch(spaces, image, owner, address) : NULL;
    if (!region)
        return false;

    *placed = (Placed){
        .binary = region->file ? mapped_file_binary(spaces->system, region->file) : NULL,
        .path = region->mapping.path,
        .offset = address - region->mapping.start + region->mapping.offset,
    };
    if (placed->binary && !binary_address_of(placed->binary, placed->offset, &placed->address))
        placed->binary = NULL;
    return true;
}

static bool is_running(const Known *known, const Image *image)
{
    return image == image_of(known, image->pid) && image->pid &&
           (!kill((pid_t)image->pid, 0) || errno == EPERM);
}

static void mark_needs(const Image *image)
{
    if (image->root)
        image->root->is_needed = true;
    for (const Region *region = image->regions; region; region = region->older)
        if (region->file)
            region->file->is_needed = true;
}

// A file that is held open keeps its disk space, and keeps its file system mounted.
bool spaces_need_sweep(Spaces *spaces)
{
    EACH (image, spaces->known.images)
        if (is_running(&spaces->known, *image))
            mark_needs(*image);

    bool holds_deserted = false;
    EACH (root, spaces->roots) {
        holds_deserted |= !(*root)->is_needed;
        (*root)->is_needed = false;
    }
    EACH (file, spaces->files.files) {
        holds_deserted |= !(*file)->is_needed;
        (*file)->is_needed = false;
    }
    return holds_deserted || spaces->known.images.count > 2 * spaces->needed_images + FEW_IMAGES;
}

void spaces_keep(Spaces *spaces, const StackHeader *owner)
{
    for (Image *image = next_match(image_of(&spaces->known, owner->pid), owner); image;
         image = next_match(image->older, owner))
        image->is_kept = true;
}

static Region *copy_regions(Known *known, Region *region)
{
    Region *first = NULL, **link = &first;
    for (; region && !region->copy; region = region->older) {
        *link = region->copy = new_region(known, *region);
        link = &(*link)->older;
    }
    *link = region ? region->copy : NULL;
    return first;
}

void spaces_sweep(Spaces *spaces)
{
    Known kept = {arena_new()};
    spaces->needed_images = 0;
    EACH (each, spaces->known.images) {
        Image image = **each;
        bool is_needed = image.is_kept || is_running(&spaces->known, *each);
        spaces->needed_images += is_needed;
        image.idle_sweeps = is_needed ? 0 : image.idle_sweeps + 1;
        if (image.idle_sweeps == SWEEPS_TO_FORGET)
            continue;
        mark_needs(&image);
        image.regions = copy_regions(&kept, image.regions);
        image.is_kept = false;
        add_image(&kept, image);
    }
    mapped_files_sweep(&spaces->files);
    roots_sweep(&spaces->roots);
    arena_free(spaces->known.arena);
    spaces->known = kept;
}

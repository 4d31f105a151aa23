// The mappings that exist at the start come from /proc, and later ones from the side band.
#include "runtime/spaces.h"

#include <errno.h>
#include <signal.h>

#include "runtime/roots.h"
#include "runtime/side_band.h"
#include "system/process.h"

enum {
    FEW_IMAGES = 1000,
    // A script can move a stack from one map to another while a sweep reads them.
    SWEEPS_TO_FORGET = 2,
};

typedef struct Region {
    Mapping mapping;
    uint32_t pid; // that mapped it
    Binary *binary;
    bool was_opened;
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
    Known known;
    size_t needed_images; // at the last sweep
};

static void release(void *resource)
{
    Spaces *spaces = resource;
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

static void add_region(Known *known, Image *image, Mapping mapping)
{
    image->regions = new_region(known, (Region){mapping, image->pid, .older = image->regions});
}

static void read_process(Spaces *spaces, uint32_t pid)
{
    Arena *scratch = arena_new();
    Mappings mappings = process_mappings(scratch, (pid_t)pid);
    Image *image = mappings.count ? begin_program(spaces, pid, NULL) : NULL;
    EACH (mapping, mappings)
        add_region(&spaces->known, image, *mapping);
    arena_free(scratch);
}

void spaces_track(Spaces *spaces, pid_t only)
{
    if (spaces->band.poller >= 0)
        return;
    spaces->band = side_band_open(spaces->system, only);
    Pids pids = only ? (Pids){&only, 1, 1} : process_ids_in(spaces->known.arena, "/proc");
    EACH (pid, pids)
        read_process(spaces, *pid);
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
    if (type == PERF_RECORD_MMAP && image && record->path[0] == '/' && record->path[1] != '/')
        add_region(
            known, image,
            (Mapping){record->start, record->start + record->length, record->offset, record->path});
}

void spaces_update(Spaces *spaces)
{
    Arena *scratch = arena_new();
    SideRecords records = side_band_read(&spaces->band, scratch);
    EACH (record, records)
        apply(spaces, *record);
    arena_free(scratch);
}

static Region *region_at(const Image *image, uint64_t address)
{
    for (Region *region = image->regions; region; region = region->older)
        if (address >= region->mapping.start && address < region->mapping.end)
            return region;
    return NULL;
}

// Of the programs that have had one process id, the next whose code ends where the owner's did.
static Image *next_match(Image *image, const StackHeader *owner)
{
    for (; image; image = image->older) {
        const Region *code = region_at(image, owner->image - 1);
        if (code && code->mapping.end == round_up(owner->image, PAGE))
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

static Binary *open_region(Spaces *spaces, Root *root, const Region *region)
{
    const Mapping *mapping = &region->mapping;
    const char *route = ends_with(mapping->path, " (deleted)")
                            ? arena_printf(spaces->known.arena, "/proc/%u/map_files/%lx-%lx",
                                           region->pid, mapping->start, mapping->end)
                            : NULL;
    return root_open(spaces->system, root, mapping->path, route);
}

bool spaces_find(Spaces *spaces, const StackHeader *owner, uint64_t address, Placed *placed)
{
    const Image *image = find_image(spaces, owner, address);
    image = image ? image : find_image_thoroughly(spaces, owner, address);
    Region *region = image ? region_at(image, address) : NULL;
    if (!region)
        return false;
    if (!region->was_opened)
        region->binary = open_region(spaces, image->root, region);
    region->was_opened = true;
    *placed = (Placed){region->binary, region->mapping.path,
                       address - region->mapping.start + region->mapping.offset, 0};
    if (placed->binary && !binary_address_of(placed->binary, placed->offset, &placed->address))
        placed->binary = NULL;
    return true;
}

static bool is_running(const Known *known, const Image *image)
{
    return image == image_of(known, image->pid) && image->pid &&
           (!kill((pid_t)image->pid, 0) || errno == EPERM);
}

bool spaces_need_sweep(Spaces *spaces)
{
    EACH (image, spaces->known.images)
        if ((*image)->root && !(*image)->root->is_needed)
            (*image)->root->is_needed = is_running(&spaces->known, *image);
    bool has_deserted_root = false;
    EACH (root, spaces->roots) {
        has_deserted_root |= !(*root)->is_needed;
        (*root)->is_needed = false;
    }
    return has_deserted_root || spaces->known.images.count > 2 * spaces->needed_images + FEW_IMAGES;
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
        if (image.root)
            image.root->is_needed = true;
        image.regions = copy_regions(&kept, image.regions);
        image.is_kept = false;
        add_image(&kept, image);
    }
    roots_sweep(&spaces->roots);
    arena_free(spaces->known.arena);
    spaces->known = kept;
}

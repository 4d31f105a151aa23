#include "runtime/mapped_files.h"

#include <fcntl.h>
#include <time.h>
#include <unistd.h>

enum { SECOND = 1000000000 };

static bool is_unchanged(const MappedFile *file)
{
    struct stat status;
    return !fstat(file->fd, &status) && status.st_mtim.tv_sec == file->modified.tv_sec &&
           status.st_mtim.tv_nsec == file->modified.tv_nsec;
}

static int64_t nanoseconds_of(struct statx_timestamp time)
{
    return time.tv_sec * SECOND + time.tv_nsec;
}

// Overlays and btrfs give stat other device numbers than a mapping has, and an overlay can mark the
// top of an inode's. That number is soon used again, but not by a file older than the mapping.
static bool is_file_of(int fd, const Mapping *mapping, uint64_t time)
{
    struct statx status;
    if (statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &status) || !S_ISREG(status.stx_mode) ||
        (uint32_t)status.stx_ino != (uint32_t)mapping->inode)
        return false;

    int64_t now = (int64_t)system_clock(CLOCK_REALTIME);
    int64_t mapped = now - (int64_t)(system_clock(CLOCK_MONOTONIC) - time);
    int64_t modified = nanoseconds_of(status.stx_mtime);
    return !time || modified <= mapped || modified > now;
}

// Another user can have put anything at the path, so it is looked at before it is really opened.
static int open_if_mapped(Arena *scratch, const char *route, const Mapping *mapping, uint64_t time)
{
    int handle = open(route, O_PATH | O_CLOEXEC), fd = -1;
    if (handle < 0)
        return -1;

    if (is_file_of(handle, mapping, time))
        fd = open(arena_printf(scratch, "/proc/self/fd/%d", handle), O_RDONLY | O_CLOEXEC);
    close(handle);
    return fd;
}

static void add_file(MappedFiles *files, MappedFile *file)
{
    if (!files->arena)
        files->arena = arena_new();
    PUSH(files->arena, files->files, file);
    *table_place_bytes(files->arena, &files->by_identity, file->identity, sizeof file->identity) =
        file;
}

MappedFile *mapped_file(MappedFiles *files, pid_t pid, const Root *root, const Mapping *mapping,
                        uint64_t time)
{
    const uint64_t identity[] = {mapping->device, mapping->inode};
    MappedFile *file = table_get_bytes(&files->by_identity, identity, sizeof identity);
    if (file && is_unchanged(file))
        return file;

    Arena *arena = arena_new();
    const char *path = JOIN(arena, root ? root->path : "", mapping->path);
    int fd = open_if_mapped(arena, path, mapping, time);
    if (fd < 0)
        fd = open_if_mapped(arena, mapping_route(arena, pid, mapping), mapping, time);

    struct stat status;
    if (fd >= 0)
        arena_defer_close(arena, fd);
    if (fd < 0 || fstat(fd, &status)) {
        arena_free(arena);
        return NULL;
    }

    file = NEW(arena, MappedFile, .arena = arena, .identity = {identity[0], identity[1]},
               .path = path, .fd = fd, .modified = status.st_mtim);
    add_file(files, file);
    return file;
}

Binary *mapped_file_binary(System *system, MappedFile *file)
{
    if (!file->was_read && is_unchanged(file))
        file->binary =
            binary_adopt(system, file->arena, fcntl(file->fd, F_DUPFD_CLOEXEC, 0), file->path);
    file->was_read = true;
    return file->binary;
}

void mapped_files_sweep(MappedFiles *files)
{
    MappedFiles kept = {0};
    EACH (each, files->files) {
        MappedFile *file = *each;
        if (!file->is_needed) {
            arena_free(file->arena);
            continue;
        }
        file->is_needed = false;
        add_file(&kept, file);
    }

    if (files->arena)
        arena_free(files->arena);
    *files = kept;
}

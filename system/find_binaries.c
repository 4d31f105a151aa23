// From a probe's target to the files that it means.
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "system/archive.h"
#include "system/process.h"

typedef struct {
    System *system;
    Arena *arena;
    pid_t pid; // or 0
    Mappings mappings;
    FoundFiles files;
} Search;

static void add_file(Search *search, const char *path, const char *route)
{
    PUSH(search->arena, search->files, {.path = path, .route = route});
}

static const char *in_root(Search *search, const char *path)
{
    return arena_printf(search->arena, "/proc/%d/root%s", search->pid, path);
}

static bool is_the_process_own(const Search *search, const char *path)
{
    return search->pid && *path == '/' && !starts_with(path, "/proc/");
}

// The path by which sonde reaches what the process calls `path`.
static const char *as_reached(Search *search, const char *path)
{
    if (!is_the_process_own(search, path))
        return path;

    const char *theirs = in_root(search, path), *file = archive_file(search->arena, theirs);
    bool is_other = !access(file, F_OK) && !is_same_file(file, archive_file(search->arena, path));
    return is_other ? theirs : path;
}

static const char *unmarked_path(Arena *arena, const Mapping *mapping)
{
    size_t mark = ends_with(mapping->path, DELETED_MARK) ? strlen(DELETED_MARK) : 0;
    return arena_strndup(arena, mapping->path, strlen(mapping->path) - mark);
}

static void add_mapping(Search *search, const Mapping *mapping, const char *path)
{
    // That route takes a capability, which the path does not.
    const char *route = mapping_route(search->arena, search->pid, mapping);
    bool is_deleted = ends_with(mapping->path, DELETED_MARK);
    add_file(search, path, is_deleted || !access(route, F_OK) ? route : path);
}

// The path without links, as the process's mappings would spell it. A link inside a container leads
// to a file of the container.
static const char *resolve(Search *search, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC};
    int root = AT_FDCWD;
    if (is_the_process_own(search, path)) {
        root = open(in_root(search, "/"), O_PATH | O_CLOEXEC);
        how.resolve = RESOLVE_IN_ROOT;
    }
    int fd = (int)syscall(SYS_openat2, root, path, &how, sizeof how);
    if (root >= 0)
        close(root);
    if (fd < 0)
        return NULL;

    char resolved[PATH_MAX];
    ssize_t length =
        readlink(arena_printf(search->arena, "/proc/self/fd/%d", fd), resolved, sizeof resolved);
    close(fd);
    return length > 0 ? arena_strndup(search->arena, resolved, length) : NULL;
}

static const Mapping *mapping_of(Search *search, const char *path)
{
    Arena *arena = search->arena;
    if (!search->pid)
        return NULL;

    const char *resolved = resolve(search, path);
    if (!resolved) {
        const char *folder = resolve(search, dirname(arena_strdup(arena, path)));
        const char *name = basename(arena_strdup(arena, path));
        resolved = folder ? JOIN(arena, folder, same(folder, "/") ? "" : "/", name) : path;
    }
    EACH (mapping, search->mappings)
        if (same(unmarked_path(arena, mapping), resolved))
            return mapping;
    return NULL;
}

static void add_path(Search *search, const char *path)
{
    const char *reached = as_reached(search, path);
    const Mapping *mapping = mapping_of(search, path);
    if (mapping)
        add_mapping(search, mapping, reached);
    else if (!access(archive_file(search->arena, reached), F_OK))
        add_file(search, reached, reached);
}

static void add_matches(Search *search, const char *pattern)
{
    glob_t found;
    size_t count = glob(as_reached(search, pattern), GLOB_MARK, NULL, &found) ? 0 : found.gl_pathc;
    for (size_t i = 0; i < count; i++)
        if (!ends_with(found.gl_pathv[i], "/"))
            add_path(search, arena_strdup(search->arena, found.gl_pathv[i]));
    globfree(&found);
}

// "libc", "libc.so" and "libc.so.6" all name libc.so.6.
static bool names_library(const char *target, const char *path)
{
    const char *file = strrchr(path, '/') + 1;
    if (!starts_with(file, target) || !strstr(file, ".so"))
        return false;

    const char *rest = file + strlen(target);
    return !*rest || *rest == '.' || (*rest == '-' && rest[1] >= '0' && rest[1] <= '9');
}

static void add_mapped(Search *search, const char *target)
{
    Table seen = {0};
    EACH (mapping, search->mappings) {
        const char *path = unmarked_path(search->arena, mapping);
        bool is_named =
            wildcard_match(target, strrchr(path, '/') + 1) || names_library(target, path);
        if (is_named && table_add(search->arena, &seen, mapping->path))
            add_mapping(search, mapping, as_reached(search, path));
    }
}

static void add_cached_library(Search *search, const char *target)
{
    Text listing = {0};
    run_command((const char *[]){"/sbin/ldconfig", "-p", NULL}, NULL, STDOUT_FILENO, &listing);

    char *cursor = text_finish(&listing, search->arena);
    for (char *line; !search->files.count && (line = next_line(&cursor));) {
        const char *arrow = strstr(line, "=> /");
        if (arrow && strstr(line, search->system->arch->library_tag) &&
            names_library(target, arrow))
            add_path(search, strchr(arrow, '/'));
    }
}

FoundFiles find_binaries(System *system, Arena *arena, const char *target, pid_t pid)
{
    Search search = {.system = system, .arena = arena, .pid = pid};
    if (pid)
        search.mappings = process_mappings(arena, pid, 'x');

    if (strchr(target, '/')) {
        (has_wildcard(target) ? add_matches : add_path)(&search, target);
        return search.files;
    }

    add_mapped(&search, target);
    if (same(target, "*") || search.files.count)
        return search.files;
    if (starts_with(target, "lib"))
        add_cached_library(&search, target);

    Strings folders = split(arena, getenv("PATH") ? getenv("PATH") : "", ":");
    PUSH(arena, folders, ".");
    EACH (folder, folders)
        if (!search.files.count)
            add_matches(&search, JOIN(arena, *folder, "/", target));
    return search.files;
}

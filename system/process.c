#include "system/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "system/archive.h"

Mappings process_mappings(Arena *arena, pid_t pid)
{
    Mappings mappings = {0};
    Arena *scratch = arena_new();
    char *cursor = read_file(scratch, arena_printf(scratch, "/proc/%d/maps", pid), 1 << 28, NULL);
    for (char *line; (line = next_line(&cursor));) {
        // start-end rwxp offset device inode path
        char *at = strchr(line, ' '), *path = strchr(line, '/');
        if (!at || !path || at[3] != 'x')
            continue;
        Mapping mapping = {.offset = strtoull(at + 6, NULL, 16), .path = arena_strdup(arena, path)};
        mapping.start = strtoull(line, &at, 16);
        mapping.end = strtoull(at + 1, NULL, 16);
        PUSH(arena, mappings, mapping);
    }
    arena_free(scratch);
    return mappings;
}

Pids process_ids_in(Arena *arena, const char *folder)
{
    Pids pids = {0};
    DIR *entries = opendir(folder);
    if (!entries)
        return pids;
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (entry->d_name[0] >= '1' && entry->d_name[0] <= '9')
            PUSH(arena, pids, (pid_t)strtol(entry->d_name, NULL, 10));
    closedir(entries);
    return pids;
}

Pids process_threads(Arena *arena, pid_t pid)
{
    return process_ids_in(arena, arena_printf(arena, "/proc/%d/task", pid));
}

// The path by which sonde reaches what process `pid` calls `path`. `pid` may be 0.
static const char *process_path(Arena *arena, pid_t pid, const char *path)
{
    if (!pid || *path != '/' || starts_with(path, "/proc/"))
        return path;
    const char *theirs = arena_printf(arena, "/proc/%d/root%s", pid, path);
    const char *file = archive_file(arena, theirs);
    return access(file, F_OK) || is_same_file(file, archive_file(arena, path)) ? path : theirs;
}

static void add_matches(Arena *arena, const char *pattern, Strings *paths)
{
    glob_t found;
    if (!glob(pattern, GLOB_MARK, NULL, &found))
        for (size_t i = 0; i < found.gl_pathc; i++)
            if (!ends_with(found.gl_pathv[i], "/"))
                PUSH(arena, *paths, arena_strdup(arena, found.gl_pathv[i]));
    globfree(&found);
}

// "libc", "libc.so" and "libc.so.6" all name libc.so.6.
static bool names_library(const char *target, const char *path)
{
    const char *file = strrchr(path, '/') + 1, *rest = file + strlen(target);
    if (!starts_with(file, target) || !strstr(file, ".so"))
        return false;
    return !*rest || *rest == '.' || (*rest == '-' && rest[1] >= '0' && rest[1] <= '9');
}

static void add_mapped(Arena *arena, const char *target, pid_t pid, Strings *paths)
{
    Table seen = {0};
    Mappings mappings = process_mappings(arena, pid);
    EACH (mapping, mappings)
        if ((same(target, "*") || names_library(target, mapping->path)) &&
            table_add(arena, &seen, mapping->path))
            PUSH(arena, *paths, process_path(arena, pid, mapping->path));
}

static void add_cached_library(System *system, Arena *arena, const char *target, Strings *paths)
{
    Text listing = {0};
    run_command((const char *[]){"/sbin/ldconfig", "-p", NULL}, NULL, STDOUT_FILENO, &listing);
    char *cursor = text_finish(&listing, arena);
    for (char *line; !paths->count && (line = next_line(&cursor));) {
        const char *path = strstr(line, "=> /");
        if (path && strstr(line, system->arch->library_tag) && names_library(target, path))
            PUSH(arena, *paths, path + 3);
    }
}

Strings find_binaries(System *system, Arena *arena, const char *target, pid_t pid)
{
    Strings paths = {0};
    if (strchr(target, '/')) {
        const char *path = process_path(arena, pid, target);
        if (has_wildcard(path))
            add_matches(arena, path, &paths);
        else if (!access(archive_file(arena, path), F_OK))
            PUSH(arena, paths, path);
        return paths;
    }
    if (pid)
        add_mapped(arena, target, pid, &paths);
    if (same(target, "*") || paths.count)
        return paths;
    if (starts_with(target, "lib"))
        add_cached_library(system, arena, target, &paths);
    Strings folders = split(arena, getenv("PATH") ? getenv("PATH") : "", ":");
    PUSH(arena, folders, ".");
    EACH (folder, folders)
        if (!paths.count)
            add_matches(arena,
                        process_path(arena, pid, arena_printf(arena, "%s/%s", *folder, target)),
                        &paths);
    return paths;
}

void reset_signals(void)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
}

static _Noreturn void become_command(const char *const *argv, int input, int output, int captured)
{
    reset_signals();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(input, STDIN_FILENO);
    dup2(output, captured);
    execvp(argv[0], (char *const *)argv);
    dprintf(STDERR_FILENO, "cannot run %s: %m\n", argv[0]);
    _exit(127);
}

int run_command(const char *const *argv, const char *input, int captured, Text *output)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return -errno;
    int source = memfd_create("input", MFD_CLOEXEC);
    if (input)
        write_all(source, input, strlen(input));
    lseek(source, 0, SEEK_SET);
    pid_t child = fork();
    if (!child)
        become_command(argv, source, ends[1], captured);
    int status = -errno;
    close(source);
    close(ends[1]);
    char chunk[4096];
    for (ssize_t got; (got = read(ends[0], chunk, sizeof chunk)) > 0;)
        text_append(output, chunk, got);
    close(ends[0]);
    if (child > 0)
        waitpid(child, &status, 0);
    return status;
}

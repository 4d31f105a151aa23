#include "system/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

Mappings process_mappings(Arena *arena, pid_t pid, char permission)
{
    Mappings mappings = {0};
    Arena *scratch = arena_new();
    char *cursor = read_file(scratch, arena_printf(scratch, "/proc/%d/maps", pid), 1 << 28, NULL);
    for (char *line; (line = next_line(&cursor));) {
        // start-end rwxp offset major:minor inode path
        char *permissions = strchr(line, ' '), *path = strchr(line, '/'), *at;
        if (!permissions || !path || !memchr(permissions, permission, strlen(" rwxp")))
            continue;

        Mapping mapping = {.path = arena_strdup(arena, path)};
        mapping.start = strtoull(line, &at, 16);
        mapping.end = strtoull(at + 1, &at, 16);
        mapping.offset = strtoull(permissions + strlen(" rwxp"), &at, 16);
        unsigned major = strtoul(at, &at, 16), minor = strtoul(at + 1, &at, 16);
        mapping.device = makedev(major, minor);
        mapping.inode = strtoull(at, NULL, 10);
        PUSH(arena, mappings, mapping);
    }
    arena_free(scratch);
    return mappings;
}

const char *mapping_route(Arena *arena, pid_t pid, const Mapping *mapping)
{
    return arena_printf(arena, "/proc/%d/map_files/%lx-%lx", pid, mapping->start, mapping->end);
}

pid_t process_status(pid_t pid, const char *field)
{
    Arena *scratch = arena_new();
    const char *path = arena_printf(scratch, "/proc/%d/status", pid);
    const char *status = read_file(scratch, path, 1 << 20, NULL);
    const char *line = status ? strstr(status, JOIN(scratch, "\n", field, ":")) : NULL;
    pid_t number = line ? (pid_t)strtol(strchr(line, ':') + 1, NULL, 10) : 0;
    arena_free(scratch);
    return number;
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

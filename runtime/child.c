// The command of -c. It waits on a pipe, not in a stopped state, so if sonde dies it ends too.
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/session.h"
#include "system/process.h"

enum { GRACE_MILLISECONDS = 1000 };

// Words are split at spaces, with no shell. Quotes at the start of a word keep it whole.
static Strings split_command(Arena *arena, const char *text)
{
    Strings words = {0};
    while (*(text += strspn(text, " \t\n"))) {
        const char *closing = strchr("'\"", *text) ? strchr(text + 1, *text) : NULL;
        size_t length = closing ? (size_t)(closing + 1 - text) : strcspn(text, " \t\n");
        bool groups = closing && memchr(text, ' ', length); // bpftrace passes other quotes on
        PUSH(arena, words, arena_strndup(arena, text + groups, length - 2 * (size_t)groups));
        text += length;
    }
    return words;
}

static _Noreturn void await_release(const char *path, Strings argv, int ends[2])
{
    char byte;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(ends[1]);
    if (read(ends[0], &byte, 1) != 1)
        _exit(0);
    reset_signals();
    execv(path, (char *const *)argv.at);
    dprintf(STDERR_FILENO, "ERROR: cannot run %s: %m\n", path);
    _exit(127);
}

bool child_spawn(Session *session, const char *command)
{
    Strings argv = split_command(session->arena, command);
    Strings found =
        argv.count ? find_binaries(session->system, session->arena, argv.at[0], 0) : argv;
    if (!found.count || access(found.at[0], X_OK))
        return diag_error(session->diagnostics, NOWHERE,
                          "cannot run '%s': there is no such program", command);
    PUSH(session->arena, argv, NULL);
    int ends[2];
    pid_t pid = pipe2(ends, O_CLOEXEC) ? -1 : fork();
    if (pid < 0)
        return diag_error(session->diagnostics, NOWHERE, "cannot start '%s': %s", command,
                          strerror(errno));
    if (!pid)
        await_release(found.at[0], argv, ends);
    close(ends[0]);
    session->child = (Child){pid, ends[1], (int)syscall(SYS_pidfd_open, pid, 0)};
    return true;
}

void child_release(Child *child)
{
    if (child->pid)
        write_all(child->go, "", 1);
}

void child_end(Child *child)
{
    if (!child->pid)
        return;
    close(child->go);
    kill(child->pid, SIGTERM);
    if (poll(&(struct pollfd){child->pidfd, POLLIN, 0}, 1, GRACE_MILLISECONDS) < 1)
        kill(child->pid, SIGKILL);
    waitpid(child->pid, NULL, 0);
    close(child->pidfd);
    child->pid = 0;
}

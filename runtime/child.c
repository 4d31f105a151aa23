// The command of -c. It waits on a pipe, not in a stopped state, so if sonde dies it ends too.
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "runtime/session.h"
#include "system/process.h"

enum { GRACE_MILLISECONDS = 1000, LONGEST_START_NANOSECONDS = 2000000000 };

static const char blanks[] = " \t\n";

// Returns false if a quote is left open.
static bool take_word(const char **cursor, Text *word)
{
    const char *at = *cursor;
    char quote = '\0';
    for (; *at && (quote || !strchr(blanks, *at)); at++) {
        bool may_escape = *at == '\\' && at[1] && quote != '\'';
        if (may_escape && at[1] == '\n')
            at++;
        else if (may_escape && (!quote || strchr("\"\\$`", at[1])))
            text_char(word, *++at);
        else if (*at == quote)
            quote = '\0';
        else if (!quote && (*at == '"' || *at == '\''))
            quote = *at;
        else
            text_char(word, *at);
    }
    *cursor = at;
    return !quote;
}

// Quotes and backslashes mean what they do to a shell. wordexp would also expand variables and
// patterns, and refuse the likes of `;` and `(`.
static bool split_command(Arena *arena, const char *text, Strings *words)
{
    while (*(text += strspn(text, blanks))) {
        Text word = {0};
        bool is_closed = take_word(&text, &word);
        PUSH(arena, *words, text_finish(&word, arena));
        if (!is_closed)
            return false;
    }
    return true;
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
    Strings argv = {0};
    if (!split_command(session->arena, command, &argv))
        return diag_error(session->diagnostics, NOWHERE, "cannot run '%s': a quote is not closed",
                          command);

    FoundFiles found = {0};
    if (argv.count && *argv.at[0])
        found = find_binaries(session->system, session->arena, argv.at[0], 0);
    if (!found.count || access(found.at[0].path, X_OK))
        return diag_error(session->diagnostics, NOWHERE,
                          "cannot run '%s': there is no such program", command);
    PUSH(session->arena, argv, NULL);

    int ends[2];
    pid_t pid = pipe2(ends, O_CLOEXEC) ? -1 : fork();
    if (pid < 0)
        return diag_error(session->diagnostics, NOWHERE, "cannot start '%s': %s", command,
                          strerror(errno));
    if (!pid)
        await_release(found.at[0].path, argv, ends);

    close(ends[0]);
    session->child =
        (Child){.pid = pid, .go = ends[1], .pidfd = (int)syscall(SYS_pidfd_open, pid, 0)};
    return true;
}

void child_release(Child *child)
{
    if (child->pid)
        write_all(child->go, "", 1);
}

static size_t writable_mappings(pid_t pid, const Site *site)
{
    struct stat status = {0};
    fstat(site->binary->fd, &status);

    Arena *scratch = arena_new();
    Mappings mappings = process_mappings(scratch, pid, 'w');
    size_t count = 0;
    EACH (mapping, mappings)
        count += (uint32_t)mapping->inode == (uint32_t)status.st_ino &&
                 site->semaphore - mapping->offset < mapping->end - mapping->start;
    arena_free(scratch);
    return count;
}

// Returns false if the child has ended. Past the deadline, it is stopped wherever it is.
static bool await_stop(pid_t pid, uint64_t deadline, int *signal)
{
    for (;;) {
        siginfo_t info = {0};
        if (waitid(P_PID, pid, &info, WSTOPPED | WEXITED | WNOHANG | WNOWAIT))
            return false;
        if (info.si_pid) {
            bool is_signal = info.si_status < NSIG; // sonde's own stops have higher bits set
            *signal = is_signal ? info.si_status : 0;
            return info.si_code == CLD_TRAPPED;
        }

        if (system_clock(CLOCK_MONOTONIC) > deadline)
            ptrace(PTRACE_INTERRUPT, pid, 0, 0);
        usleep(10);
    }
}

// A late semaphore's page is first writable twice, and then, once its file is relocated, only once.
void child_release_relocated(Child *child, const Sites *sites, void (*then)(void *), void *context)
{
    uint64_t deadline = system_clock(CLOCK_MONOTONIC) + LONGEST_START_NANOSECONDS;
    bool is_held =
        !ptrace(PTRACE_SEIZE, child->pid, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC) &&
        !ptrace(PTRACE_INTERRUPT, child->pid, 0, 0);
    child_release(child);

    Arena *scratch = arena_new();
    bool *was_doubled = arena_alloc(scratch, sites->count);
    int signal = 0;
    while (is_held && (is_held = await_stop(child->pid, deadline, &signal))) {
        size_t ready = 0;
        for (size_t i = 0; i < sites->count; i++) {
            size_t mappings = writable_mappings(child->pid, sites->at[i]);
            was_doubled[i] |= mappings > 1;
            ready += was_doubled[i] && mappings == 1;
        }
        if (ready == sites->count || system_clock(CLOCK_MONOTONIC) > deadline)
            break;
        ptrace(PTRACE_SYSCALL, child->pid, 0, signal);
    }
    arena_free(scratch);

    then(context);
    if (is_held)
        ptrace(PTRACE_DETACH, child->pid, 0, signal);
}

void child_report_death(Session *session)
{
    siginfo_t info = {0};
    if (!session->child.pid ||
        waitid(P_PID, session->child.pid, &info, WEXITED | WNOHANG | WNOWAIT))
        return;

    // Ctrl-C goes to the command as well.
    session_read_signals(session);
    if (!info.si_pid || info.si_code == CLD_EXITED || info.si_status == session->stop_signal)
        return;

    const char *name = sigabbrev_np(info.si_status);
    diag_warning(session->diagnostics, NOWHERE, "the command died of signal %d%s%s (%s)",
                 info.si_status, name ? ", SIG" : "", name ? name : "", strsignal(info.si_status));
}

void child_end(Child *child)
{
    if (!child->pid)
        return;

    close(child->go);
    kill(child->pid, SIGTERM);
    if (poll(&(struct pollfd){.fd = child->pidfd, .events = POLLIN}, 1, GRACE_MILLISECONDS) < 1)
        kill(child->pid, SIGKILL);
    waitpid(child->pid, NULL, 0);
    close(child->pidfd);
    child->pid = 0;
}

// A thread that stops the probes on time, whatever the run loop is busy with: at a signal, or at
// the end of --duration. It reads the signals first, and passes them on. A second one ends sonde at
// once.
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "runtime/session.h"
#include "system/process.h"

enum {
    MILLISECOND = 1000000,
    LONGEST_WAIT = 1 << 30,
    // `timeout` and `sudo` send one signal twice: to the process, and to its group.
    ECHO_TIME = 250 * MILLISECOND,
};

typedef struct Stopper {
    pthread_t thread;
    int signals, relay, quit;
    State *state;
    Child child;
    uint64_t deadline, first_signal_time; // or 0
} Stopper;

static void stop_probes(Stopper *stopper)
{
    __atomic_store_n(&stopper->state->live, false, __ATOMIC_SEQ_CST);
}

static void end_at_once(Stopper *stopper, int number)
{
    if (stopper->child.pid)
        syscall(SYS_pidfd_send_signal, stopper->child.pidfd, SIGTERM, NULL, 0);
    reset_signals();
    signal(number, SIG_DFL);
    raise(number);
}

static void hear_signal(Stopper *stopper)
{
    struct signalfd_siginfo heard;
    if (read(stopper->signals, &heard, sizeof heard) != sizeof heard)
        return;

    if (heard.ssi_signo != SIGUSR1 && heard.ssi_signo != SIGUSR2) {
        uint64_t now = system_clock(CLOCK_MONOTONIC);
        stop_probes(stopper);
        if (!stopper->first_signal_time)
            stopper->first_signal_time = now;
        if (now - stopper->first_signal_time > ECHO_TIME && heard.ssi_signo != SIGHUP)
            end_at_once(stopper, (int)heard.ssi_signo);
    }
    write_all(stopper->relay, &heard, sizeof heard);
}

static void *keep_watch(void *context)
{
    enum { SIGNALS, QUIT };
    Stopper *stopper = context;
    struct pollfd waits[] = {[SIGNALS] = {.fd = stopper->signals, .events = POLLIN},
                             [QUIT] = {.fd = stopper->quit, .events = POLLIN}};
    while (!waits[QUIT].revents) {
        uint64_t now = system_clock(CLOCK_MONOTONIC), wait = LONGEST_WAIT;
        if (stopper->deadline > now)
            wait = MIN(wait, (stopper->deadline - now) / MILLISECOND + 1);
        else if (stopper->deadline)
            stop_probes(stopper);

        poll(waits, COUNT_OF(waits), (int)wait);
        if (waits[SIGNALS].revents)
            hear_signal(stopper);
    }
    return NULL;
}

bool stopper_start(Run *run, uint64_t deadline)
{
    Session *session = run->session;
    int relay[2];
    if (pipe2(relay, O_CLOEXEC | O_NONBLOCK))
        return diag_error(session->diagnostics, NOWHERE, "cannot watch for signals: %s",
                          explain_error(run, errno));
    arena_defer_close(session->arena, relay[0]);
    arena_defer_close(session->arena, relay[1]);

    Stopper *stopper = NEW(run->arena, Stopper, .signals = session->signals, .relay = relay[1],
                           .quit = eventfd(0, EFD_CLOEXEC), .state = run->state,
                           .child = session->child, .deadline = deadline);
    int error =
        stopper->quit < 0 ? errno : pthread_create(&stopper->thread, NULL, keep_watch, stopper);
    arena_defer_close(run->arena, stopper->quit);
    if (error)
        return diag_error(session->diagnostics, NOWHERE, "cannot watch for signals: %s",
                          explain_error(run, error));

    session->signals = relay[0];
    run->stopper = stopper;
    return true;
}

void stopper_end(Run *run)
{
    if (!run->stopper)
        return;

    eventfd_write(run->stopper->quit, 1);
    pthread_join(run->stopper->thread, NULL);
    run->session->signals = run->stopper->signals;
    run->stopper = NULL;
}

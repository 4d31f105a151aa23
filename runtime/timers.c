// The thread that fires interval clauses, so that they keep time while output is blocked.
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <time.h>

#include "runtime/session.h"

enum { SECOND = 1000000000 };

typedef struct {
    const Loaded *loaded;
    uint64_t period, due;
} Timer;

struct Timers {
    VEC(Timer) timers;
    int stop;
    pthread_t thread;
};

// Of timers that are due together, the first in the script fires first. A late one catches up.
static void *keep_time(void *argument)
{
    struct Timers *all = argument;
    for (;;) {
        Timer *next = all->timers.at;
        EACH (timer, all->timers)
            next = timer->due < next->due ? timer : next;
        uint64_t now = system_clock(CLOCK_MONOTONIC), wait = MAX(next->due, now) - now;
        struct timespec timeout = {(time_t)(wait / SECOND), (long)(wait % SECOND)};
        int stopped = ppoll(&(struct pollfd){all->stop, POLLIN, 0}, 1, &timeout, NULL);
        if (stopped > 0)
            return NULL;
        if (!stopped && !__atomic_load_n(&next->loaded->is_detached, __ATOMIC_RELAXED))
            fire_program(next->loaded->program, NULL);
        next->due += stopped ? 0 : next->period;
    }
}

void timers_start(Run *run)
{
    struct Timers *all = arena_alloc(run->arena, sizeof *all);
    uint64_t now = system_clock(CLOCK_MONOTONIC);
    EACH (loaded, run->loaded)
        if (loaded->unit->mechanism->trigger == TRIGGER_TIMER)
            PUSH(run->arena, all->timers,
                 {loaded, loaded->sites.at[0]->number, now + loaded->sites.at[0]->number});
    if (!all->timers.count)
        return;
    all->stop = eventfd(0, EFD_CLOEXEC);
    arena_defer_close(run->arena, all->stop);
    int error = pthread_create(&all->thread, NULL, keep_time, all);
    if (error)
        diag_error(run->session->diagnostics, NOWHERE, "cannot start the timers: %s",
                   strerror(error));
    run->timers = error ? NULL : all;
}

void timers_stop(Run *run)
{
    if (!run->timers)
        return;
    eventfd_write(run->timers->stop, 1);
    pthread_join(run->timers->thread, NULL);
    run->timers = NULL;
}

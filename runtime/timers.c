// The thread that fires interval clauses, so that they keep time while the run loop is busy.
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <time.h>

#include "runtime/session.h"

enum {
    SECOND = 1000000000,
    LONGEST_DELAY = SECOND / 2, // that a late timer makes up for; the ticks before it are missed
};

typedef struct {
    Loaded *loaded;
    uint64_t period, due;
    VEC(MapHeader *) frozen;
} Timer;

struct Timers {
    VEC(Timer) timers;
    const Barrier *barrier;
    pthread_mutex_t *freezing;
    const State *state;
    int stop;
    pthread_t thread;
};

// codegen/frozen.c says why. `frozen` is set before the generation ends, for map_prints.c.
static void freeze(MapHeader *header)
{
    uint64_t generation = __atomic_load_n(&header->generation, __ATOMIC_SEQ_CST);
    if (!__atomic_fetch_add(&header->readers, 1, __ATOMIC_SEQ_CST))
        header->first_read = generation;

    __atomic_store_n(&header->frozen, header->generation + 1, __ATOMIC_SEQ_CST);
    uint64_t next = __atomic_add_fetch(&header->generation, 1, __ATOMIC_SEQ_CST);
    __atomic_store_n(&header->frozen, next, __ATOMIC_SEQ_CST);
}

static void thaw(MapHeader *header)
{
    __atomic_store_n(&header->frozen, 0, __ATOMIC_SEQ_CST);
    __atomic_fetch_sub(&header->readers, 1, __ATOMIC_SEQ_CST);
}

// The clause does not look at `live` itself, since it must run once its maps are frozen.
static void fire(const struct Timers *all, const Timer *timer)
{
    if (!__atomic_load_n(&all->state->live, __ATOMIC_RELAXED) ||
        __atomic_load_n(&timer->loaded->is_detached, __ATOMIC_RELAXED))
        return;

    if (!timer->frozen.count) {
        fire_program(timer->loaded->program, NULL);
        return;
    }

    pthread_mutex_lock(all->freezing);
    EACH (header, timer->frozen)
        freeze(*header);
    barrier_wait(all->barrier);
    fire_program(timer->loaded->program, NULL);
    EACH (header, timer->frozen)
        thaw(*header);
    pthread_mutex_unlock(all->freezing);
}

static void schedule_next(Timer *timer)
{
    uint64_t now = system_clock(CLOCK_MONOTONIC);
    timer->due += timer->period;
    if (timer->due + LONGEST_DELAY >= now)
        return;

    uint64_t missed = (now - LONGEST_DELAY - timer->due) / timer->period;
    timer->due += missed * timer->period;
    __atomic_fetch_add(&timer->loaded->missed_ticks, missed, __ATOMIC_RELAXED);
}

// Of timers that are due together, the first in the script fires first.
static void *keep_time(void *argument)
{
    struct Timers *all = argument;
    for (;;) {
        Timer *next = all->timers.at;
        EACH (timer, all->timers)
            if (timer->due < next->due)
                next = timer;

        uint64_t now = system_clock(CLOCK_MONOTONIC), wait = MAX(next->due, now) - now;
        struct timespec timeout = {.tv_sec = (time_t)(wait / SECOND),
                                   .tv_nsec = (long)(wait % SECOND)};
        int stopped = ppoll(&(struct pollfd){.fd = all->stop, .events = POLLIN}, 1, &timeout, NULL);
        if (stopped > 0)
            return NULL;
        if (!stopped) {
            fire(all, next);
            schedule_next(next);
        }
    }
}

static void add_timer(Run *run, struct Timers *all, Loaded *loaded, uint64_t now)
{
    uint64_t period = loaded->sites.at[0]->number;
    Timer timer = {.loaded = loaded, .period = period, .due = now + period};
    EACH (plan, loaded->unit->frozen) {
        PUSH(run->arena, timer.frozen, session_find_map(run->session, (*plan)->name)->header);
        all->barrier = session_make_barrier(run->session);
    }
    PUSH(run->arena, all->timers, timer);
}

void timers_start(Run *run)
{
    struct Timers *all =
        NEW(run->arena, struct Timers, .state = run->state, .freezing = &run->session->freezing);
    uint64_t now = system_clock(CLOCK_MONOTONIC);
    EACH (loaded, run->loaded)
        if (loaded->unit->mechanism->trigger == TRIGGER_TIMER)
            add_timer(run, all, loaded, now);
    if (!all->timers.count)
        return;

    all->stop = eventfd(0, EFD_CLOEXEC);
    arena_defer_close(run->arena, all->stop);
    int error = pthread_create(&all->thread, NULL, keep_time, all);
    if (error)
        diag_error(run->session->diagnostics, NOWHERE, "cannot start the timers: %s",
                   strerror(error));
    else
        run->timers = all;
}

void timers_stop(Run *run)
{
    if (!run->timers)
        return;

    eventfd_write(run->timers->stop, 1);
    pthread_join(run->timers->thread, NULL);
    run->timers = NULL;
}

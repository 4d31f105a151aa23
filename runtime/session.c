// The event loop, and the maps that a session's programs share.
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "runtime/session.h"
#include "system/process.h"

enum {
    RECORDS_PER_TURN = 4096,
    // While records flow, programs do not wake the reader; it looks this often, in milliseconds.
    BUSY_PERIOD = 1,
    BUSY_FOR = 20,
    // A program may have read the flag just before it was set, so the reader looks once more.
    DROWSY_PERIOD = 20,
    IDLE_PERIOD = 1000,
    MILLISECOND = 1000000,
};

bool session_open(Session *session)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction action;
        // Under nohup, a hang-up stays ignored.
        if (numbers[i] != SIGHUP || sigaction(SIGHUP, NULL, &action) ||
            action.sa_handler != SIG_IGN)
            sigaddset(&wanted, numbers[i]);
    }
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    signal(SIGPIPE, SIG_IGN);
    session->signals = signalfd(-1, &wanted, SFD_NONBLOCK | SFD_CLOEXEC);
    arena_defer_close(session->arena, session->signals);
    session->announcements = -1;
    pthread_mutex_init(&session->freezing, NULL);

    pid_t process = session->pid ? process_status(session->pid, "Tgid") : 0;
    if (process && process != session->pid)
        return diag_error(
            session->diagnostics, NOWHERE,
            "%d is a thread of process %d; use -p %d, and /tid == %d/ for that thread",
            session->pid, process, process, session->pid);
    session->pidfd = session->pid ? (int)syscall(SYS_pidfd_open, session->pid, 0) : -1;
    if (session->pid && session->pidfd < 0)
        return diag_error(session->diagnostics, NOWHERE, "cannot trace process %d: %s",
                          session->pid, strerror(errno));
    return true;
}

void session_close(Session *session)
{
    child_end(&session->child);
    while (session->runs.count)
        run_close(LAST(session->runs));
    while (session->maps.count)
        session_drop_map(session, LAST(session->maps));
    output_close(&session->output);
}

void session_read_signals(Session *session)
{
    struct signalfd_siginfo signal;
    while (read(session->signals, &signal, sizeof signal) == sizeof signal) {
        bool is_users = signal.ssi_signo == SIGUSR1 || signal.ssi_signo == SIGUSR2;
        session->stopping |= !is_users;
        session->stop_signal = is_users ? session->stop_signal : (int)signal.ssi_signo;
        EACH (run, session->runs)
            if (is_users)
                run_fire(*run, TRIGGER_SIGNAL, signal.ssi_signo);
    }
}

const Barrier *session_make_barrier(Session *session)
{
    Barrier *barrier = &session->barrier;
    if (barrier->outer)
        return barrier;

    barrier->inner = bpf_map_create(BPF_MAP_TYPE_ARRAY, "barrier", 4, 4, 1, NULL);
    LIBBPF_OPTS(bpf_map_create_opts, options, .inner_map_fd = barrier->inner);
    barrier->outer = bpf_map_create(BPF_MAP_TYPE_ARRAY_OF_MAPS, "barrier", 4, 4, 1, &options);
    arena_defer_close(session->arena, barrier->inner);
    arena_defer_close(session->arena, barrier->outer);
    return barrier;
}

// Updating a map of maps waits for every running BPF program.
void barrier_wait(const Barrier *barrier)
{
    bpf_map_update_elem(barrier->outer, &(uint32_t){0}, &barrier->inner, BPF_ANY);
}

void session_barrier(Session *session)
{
    barrier_wait(session_make_barrier(session));
}

void session_note_writers(Session *session)
{
    bool any_live = false;
    EACH (run, session->runs)
        any_live |= (*run)->is_live;
    EACH (store, session->maps)
        (*store)->is_written = any_live;
}

static bool consume(Session *session, size_t most)
{
    bool any = false;
    EACH (run, session->runs)
        any |= run_consume(*run, most);
    return any;
}

static void report_read_errors(Session *session)
{
    EACH (store, session->maps) {
        if ((*store)->read_error)
            diag_error(session->diagnostics, NOWHERE, "cannot read all of %s: %s",
                       (*store)->plan.name, strerror((*store)->read_error));
        (*store)->read_error = 0;
    }
}

static void finish_turn(Session *session)
{
    report_read_errors(session);
    output_end_turn(&session->output);
    EACH (run, session->runs)
        report_new_losses(*run);
    if (session->diagnostics->list.count) {
        Text text = {0};
        diag_take(session->diagnostics, session->style, &text);
        output_remark(&session->output, text.bytes, text.length);
        text_free(&text);
    }
    session->stopping |= session->output.error != 0;
}

void session_drain(Session *session)
{
    consume(session, (size_t)RECORDS_PER_TURN * 64);
    finish_turn(session);
}

static int choose_timeout(Session *session, uint64_t now)
{
    uint64_t quiet = (now - session->last_record) / MILLISECOND;
    bool was_asleep = true;
    EACH (run, session->runs) {
        was_asleep &= (*run)->state->reader_asleep != 0;
        __atomic_store_n(&(*run)->state->reader_asleep, quiet >= BUSY_FOR, __ATOMIC_SEQ_CST);
    }
    uint64_t timeout = quiet < BUSY_FOR ? BUSY_PERIOD : (was_asleep ? IDLE_PERIOD : DROWSY_PERIOD);
    if (session->wake_time)
        timeout = MIN(timeout,
                      session->wake_time > now ? (session->wake_time - now) / MILLISECOND + 1 : 0);
    return (int)timeout;
}

bool session_wait(Session *session, int extra)
{
    enum { EXTRA, SIGNALS, PROCESS, CHILD, METRICS, SPACES, ANNOUNCEMENTS, RINGS };
    Spaces *spaces = session->output.renderer.symbolizer->spaces;
    int fixed[RINGS] = {extra,
                        session->signals,
                        session->pidfd,
                        session->child.pid ? session->child.pidfd : -1,
                        metrics_descriptor(session),
                        spaces_descriptor(spaces),
                        session->announcements};
    struct pollfd waits[RINGS + session->runs.count];
    for (size_t i = 0; i < COUNT_OF(waits); i++)
        waits[i] = (struct pollfd){
            i < RINGS ? fixed[i] : session->runs.at[i - RINGS]->storages[STORAGE_RING], POLLIN, 0};
    poll(waits, COUNT_OF(waits), choose_timeout(session, system_clock(CLOCK_MONOTONIC)));
    if (waits[SPACES].revents)
        spaces_update(spaces);
    if (waits[ANNOUNCEMENTS].revents)
        watchers_hear(session);
    bool had_records = consume(session, RECORDS_PER_TURN);
    uint64_t now = system_clock(CLOCK_MONOTONIC);
    session->last_record = had_records ? now : session->last_record;
    if (waits[SIGNALS].revents)
        session_read_signals(session);
    metrics_serve(session);
    session->stopping |= waits[PROCESS].revents || waits[CHILD].revents;
    finish_turn(session);
    if (session->stopping)
        return waits[EXTRA].revents;

    EACH (store, session->maps)
        map_clean_tallies(session, *store, now);
    sweep_when_due(session, now);
    if (session->watches_modules)
        kernel_symbols_update(session->output.renderer.symbolizer->kernel);
    return waits[EXTRA].revents;
}

MapStore *session_find_map(const Session *session, const char *name)
{
    EACH (store, session->maps)
        if (same((*store)->plan.name, name))
            return *store;
    return NULL;
}

void session_drop_map(Session *session, MapStore *store)
{
    size_t kept = 0;
    EACH (each, session->maps)
        if (*each != store)
            session->maps.at[kept++] = *each;
    session->maps.count = kept;
    arena_free(store->arena);
}

MapView session_read_map(Session *session, Arena *arena, MapStore *store)
{
    pthread_mutex_lock(&session->freezing);
    MapView view = map_read(arena, store, store->header->generation);
    pthread_mutex_unlock(&session->freezing);
    return view;
}

void session_print_map(Session *session, MapStore *store, uint64_t top, uint64_t divisor)
{
    Arena *arena = arena_new();
    MapView view = session_read_map(session, arena, store);
    view.top = top;
    view.divisor = divisor;
    output_map(&session->output, arena, &view);
    arena_free(arena);
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(MapStore *const *)a)->plan.name, (*(MapStore *const *)b)->plan.name);
}

void session_print_maps(Session *session, bool all)
{
    SORT(session->maps, by_name);
    EACH (store, session->maps) {
        map_print_backlog(session, *store);
        if (all && *(*store)->plan.name == '@')
            session_print_map(session, *store, 0, 0);
    }
    report_read_errors(session);
}

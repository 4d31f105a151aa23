// A session is everything that sonde has running: one program, or in the REPL one for each input.
#pragma once

#include <pthread.h>

#include "probes/attach.h"
#include "runtime/maps.h"
#include "runtime/output.h"

typedef struct Session Session;
struct Delivery;

// A unit that is in the kernel, for some of its sites.
typedef struct {
    const Unit *unit;
    Sites sites;
    int program, entry_program;
    int runs; // the map that counts them, if a perf event runs it
    size_t first_link, link_count;
    uint64_t misses_at_start, misses;
    uint64_t missed_ticks; // of a timer
    bool has_uncounted_misses;
    bool miss_reported, is_detached;
    bool is_chained; // the program is an earlier unit's, which attaches it
} Loaded;

// The rows that a clause has sent for one print.
typedef struct {
    uint64_t number;
    Arena *arena;
    MapView view;
} SentRows;

typedef struct {
    Session *session;
    Arena *arena;
    Program *program;
    int *storages; // descriptors
    State *state;
    struct ring_buffer *ring;
    void (**handlers)(struct Delivery *);
    VEC(Loaded) loaded;
    Attacher attacher;
    size_t refused, left_out; // sites: all, and those that a wildcard matched
    const char *first_refusal;
    uint64_t *reported;   // of each counter
    size_t budget;        // records left in this turn
    VEC(MapStore *) maps; // one for each of the program's
    VEC(SentRows) snapshots;
    uint64_t last_miss_check;
    bool is_live, is_ending;
    struct Timers *timers;
    struct Stopper *stopper;
    void *owner;
} Run;

typedef struct {
    pid_t pid;
    int go, pidfd; // `go` lets it run
} Child;

typedef struct {
    int fd;
    void *memory; // NULL unless it can be mapped
} SessionStorage;

typedef struct {
    int outer, inner;
} Barrier;

struct Session {
    Arena *arena;
    System *system;
    Diagnostics *diagnostics;
    DiagStyle style;
    Output output;
    VEC(Run *) runs;
    VEC(MapStore *) maps;
    Child child;
    pid_t pid; // from -p
    int pidfd, signals, stop_signal;
    Barrier barrier;
    pthread_mutex_t freezing; // held while a timer's clause has maps frozen
    bool follows;             // so the probes cannot be bound to the one process
    bool quiet, verbose, shows_verifier, shows_stats;
    bool stopping;                   // because of a signal, or because the process has ended
    uint64_t wake_time, last_record; // CLOCK_MONOTONIC; session_wait returns by the first, if set
    uint64_t next_sweep;
    size_t skipped_commands;  // of system(), after a signal
    Table storages, watchers; // those that all runs share, by name
    int announcements;        // a socket on which the kernel tells of its devices, or -1
    bool is_following, watches_modules;
    Table captures;
    struct Metrics *metrics;
};

// session.c
// Blocks the signals that the session reads.
bool session_open(Session *session);
void session_close(Session *session);
// Waits for something to happen, and handles it. Returns whether `extra`, which may be -1, is
// readable.
bool session_wait(Session *session, int extra);
// Handles all records that are waiting, and flushes the output.
void session_drain(Session *session);
void session_read_signals(Session *session);
// Returns when every program that was running has finished.
void session_barrier(Session *session);
// The same, for another thread.
const Barrier *session_make_barrier(Session *session);
void barrier_wait(const Barrier *barrier);
// Tells the maps that a run has started or stopped.
void session_note_writers(Session *session);
MapStore *session_find_map(const Session *session, const char *name);
// What the map holds now.
MapView session_read_map(Session *session, Arena *arena, MapStore *store);
void session_drop_map(Session *session, MapStore *store);
void session_print_map(Session *session, MapStore *store, uint64_t top, uint64_t divisor);
// Without `all`, only those whose last print was put off.
void session_print_maps(Session *session, bool all);

// run.c
// Loads and attaches a program, but leaves it dormant. `arena` holds the program and must outlive
// the run. After a failure, nothing is left in the kernel.
Run *run_open(Session *session, Arena *arena, Program *program);
// Runs the `begin` clauses and makes the probes live.
void run_start(Run *run);
// Fires the programs that sonde itself triggers. `number` selects a signal, or is 0.
void run_fire(Run *run, Trigger trigger, uint64_t number);
// Whether there is nothing left to wait for.
bool run_is_over(const Run *run);
// Stops the probes, runs the `end` clauses and reports losses. The links stay until run_close.
void run_stop(Run *run);
void run_detach(Run *run, Loaded *loaded);
void run_close(Run *run);
// Returns whether there were records.
bool run_consume(Run *run, size_t most);
int fire_program(int program, uint32_t *result);

// loader.c
bool load_program(Run *run);
// What an errno from the kernel means, with the setting or limit behind it if there is one.
const char *explain_error(Run *run, int error);
// A refusal fails a site that was named exactly, and is counted for one that a wildcard matched.
bool refuse_site(Run *run, const Site *site, const char *reason);

// storages.c
// Returns a descriptor, or -1 after reporting why.
int create_storage(Run *run, const Storage *storage);
bool create_storages(Run *run);

// watchers.c
bool attach_watcher(Run *run, const Unit *watcher, int program);
// Once a run is attached, puts to use whatever its watchers keep.
void watchers_start(Run *run);
// Reads the session's announcements.
void watchers_hear(Session *session);

// links.c
bool attach_program(Run *run);
// Lets the command of -c run, and attaches what has to wait for it to start.
void release_command(Run *run);
void close_links(int *links, size_t count);

// handlers.c
typedef struct Delivery {
    Run *run;
    const Action *action;
    const char *record;
    size_t size;
} Delivery;

bool bind_handlers(Run *run);

// map_prints.c
typedef struct {
    MapStore *store;
    PrintKind kind;
    uint64_t subject, top, divisor;
    bool has_room; // in the output
} MapPrint;

void map_print(Run *run, const MapPrint *print);
// Once the probes have stopped, prints whatever was cleared and has not been shown.
void map_print_backlog(Session *session, MapStore *store);
bool map_has_backlog(const MapStore *store);
void map_clean_tallies(Session *session, MapStore *store, uint64_t now);

// snapshots.c
void snapshot_add_row(const Delivery *delivery, uint64_t number, const Argument *fields);
// The caller frees its arena.
SentRows snapshot_take(Run *run, uint64_t number);

// stopper.c
// `deadline` is by CLOCK_MONOTONIC, or 0.
bool stopper_start(Run *run, uint64_t deadline);
void stopper_end(Run *run);

// losses.c
void note_miss_baseline(Run *run);
void note_final_misses(Run *run);
void report_new_losses(Run *run);
// Whether `misses` is all of them.
bool misses_are_known(const Run *run, const Loaded *loaded);
// Adds up the programs of the clause that starts at `first`, and returns the one after them.
const Loaded *run_clause_stats(const Run *run, const Loaded *first, ClauseStats *stats);
// With --stats, also the figures of each clause.
void report_total_losses(Run *run);

// sweep.c
void sweep_when_due(Session *session, uint64_t now);

// timers.c
void timers_start(Run *run);
void timers_stop(Run *run);

// trials.c: these return whether all went well.
bool run_tests(Run *run);
bool run_benchmarks(Run *run);

// child.c
// The child waits, and runs the command only when it is released.
bool child_spawn(Session *session, const char *command);
void child_release(Child *child);
// The same, but holds it to call `then` once it has relocated the files of these sites' semaphores.
void child_release_relocated(Child *child, const Sites *sites, void (*then)(void *), void *context);
void child_report_death(Session *session);
void child_end(Child *child);

// metrics.c
bool metrics_open(Session *session, const char *address);
int metrics_descriptor(const Session *session);
void metrics_serve(Session *session);

// The life of one program: load, attach, begin, live, end, detach.
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <time.h>
#include <unistd.h>

#include "runtime/progress.h"
#include "runtime/session.h"

static int deliver(void *context, void *record, size_t size)
{
    Run *run = context;
    uint64_t index = ((const RecordHeader *)record)->action;
    if (index < run->program->actions.count && size >= run->program->actions.at[index]->fixed_size)
        run->handlers[index](&(Delivery){run, run->program->actions.at[index], record, size});
    return --run->budget && !run->session->output.error ? 0 : -EAGAIN;
}

static void release_ring(void *ring)
{
    ring_buffer__free(ring);
}

static bool open_ring(Run *run)
{
    run->ring = ring_buffer__new(run->storages[STORAGE_RING], deliver, run, NULL);
    arena_defer(run->arena, release_ring, run->ring);
    return run->ring || diag_error(run->session->diagnostics, NOWHERE,
                                   "cannot open the ring buffer: %s", explain_error(run, errno));
}

bool run_consume(Run *run, size_t most)
{
    run->budget = most;
    run->session->output.renderer.config = &run->program->config;
    ring_buffer__consume(run->ring);
    return run->budget != most;
}

Run *run_open(Session *session, Arena *arena, Program *program)
{
    Run *run = NEW(arena, Run, .session = session, .arena = arena, .program = program);
    size_t maps_before = session->maps.count;
    run->reported = arena_alloc(arena, program->counters.count * sizeof(uint64_t));
    Progress *progress = progress_begin("Attaching");
    bool ready = bind_handlers(run) && load_program(run) && open_ring(run) && attach_program(run);
    if (ready)
        watchers_start(run);
    progress_end(progress);
    PUSH(session->arena, session->runs, run);
    if (ready)
        return run;
    run_close(run);
    while (session->maps.count > maps_before)
        session_drop_map(session, LAST(session->maps));
    return NULL;
}

int fire_program(int program, uint32_t *result)
{
    LIBBPF_OPTS(bpf_test_run_opts, options);
    int error = bpf_prog_test_run_opts(program, &options);
    if (result)
        *result = options.retval;
    return error;
}

static int iterate(Run *run, const Loaded *loaded)
{
    if (loaded->sites.at[0]->path) {
        diag_note(run->session->diagnostics, NOWHERE, "Program pinned to %s",
                  loaded->sites.at[0]->path);
        return 0;
    }
    char byte;
    int file =
        loaded->link_count ? bpf_iter_create(run->attacher.links.at[loaded->first_link]) : -ENOENT;
    // The kernel stops after a million objects that wrote nothing, and goes on when asked again.
    while (file >= 0 && read(file, &byte, 1) < 0 && errno == EAGAIN)
        run_consume(run, SIZE_MAX);
    return file < 0 ? file : close(file);
}

void run_fire(Run *run, Trigger trigger, uint64_t number)
{
    uint64_t request = run->state->exit_request;
    if (trigger == TRIGGER_END)
        run->state->exit_request = 0; // an `end` clause may exit too, with a status of its own
    EACH (loaded, run->loaded) {
        if (loaded->unit->mechanism->trigger != trigger || loaded->sites.at[0]->number != number ||
            loaded->is_detached || run->state->exit_request)
            continue;
        int error = trigger == TRIGGER_ITERATOR ? iterate(run, loaded)
                                                : fire_program(loaded->program, NULL);
        if (error)
            diag_error(run->session->diagnostics, loaded->unit->span, "cannot run this clause: %s",
                       strerror(-error));
        run_consume(run, SIZE_MAX);
    }
    if (trigger == TRIGGER_END && !run->state->exit_request)
        run->state->exit_request = request;
}

void run_start(Run *run)
{
    run->state->start_time = system_clock(CLOCK_BOOTTIME);
    run->state->child = run->session->child.pid;
    run_fire(run, TRIGGER_BEGIN, 0);
    if (run->state->exit_request || run->session->stopping)
        return;
    note_miss_baseline(run);
    run->state->live = true;
    EACH (loaded, run->loaded)
        run->is_live |= fires_while_live(loaded->unit->mechanism->trigger);
    session_note_writers(run->session);
    timers_start(run);
    run_fire(run, TRIGGER_ITERATOR, 0);
}

bool run_is_over(const Run *run)
{
    return run->state->exit_request || !run->is_live;
}

void run_stop(Run *run)
{
    __atomic_store_n(&run->state->live, false, __ATOMIC_SEQ_CST);
    timers_stop(run);
    note_final_misses(run);
    bool has_results = run->program->maps.count || run->program->counters.count;
    if ((run->attacher.links.count || run->attacher.samplers.count) && has_results)
        session_barrier(run->session);
    run->is_live = false;
    session_note_writers(run->session);
    output_end_background(&run->session->output);
    run_consume(run, SIZE_MAX);
    if (run->session->skipped_commands)
        diag_warning(run->session->diagnostics, NOWHERE,
                     "%zu system() commands were still waiting, and were not run",
                     run->session->skipped_commands);
    run->is_ending = true;
    run_fire(run, TRIGGER_END, 0);
}

void run_detach(Run *run, Loaded *loaded)
{
    if (loaded->link_count)
        close_links(run->attacher.links.at + loaded->first_link, loaded->link_count);
    sampling_end(&run->attacher, loaded->program);
    __atomic_store_n(&loaded->is_detached, true, __ATOMIC_RELAXED);
}

void run_close(Run *run)
{
    Session *session = run->session;
    timers_stop(run);
    stopper_end(run);
    Progress *progress = progress_begin("Detaching");
    sampling_end(&run->attacher, -1);
    close_links(run->attacher.links.at, run->attacher.links.count);
    progress_end(progress);
    EACH (snapshot, run->snapshots)
        arena_free(snapshot->arena);

    size_t kept = 0;
    EACH (each, session->runs)
        if (*each != run)
            session->runs.at[kept++] = *each;
    session->runs.count = kept;
}

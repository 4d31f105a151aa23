// Attaches loaded programs to their sites, and detaches them.
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/session.h"

enum { MOST_CLOSERS = 64, CLOSER_STACK = 256 << 10 };

// One site that the kernel refuses fails a whole multi link, and is not named. Halving finds it.
static bool attach_sites(Run *run, const Mechanism *mechanism, int program, Site *const *sites,
                         size_t count)
{
    session_read_signals(run->session);
    run->attacher.failure = NULL;
    int error =
        run->session->stopping ? 0 : mechanism->attach(&run->attacher, program, sites, count);
    if (!error)
        return true;
    const char *reason = run->attacher.failure ? run->attacher.failure : explain_error(run, -error);
    if (error == -EMFILE || error == -ENOMEM || error == -EPERM || error == -EACCES ||
        mechanism->cookie == COOKIE_FROM_SYSCALL)
        return diag_error(run->session->diagnostics, sites[0]->span, "cannot attach to %s: %s",
                          sites[0]->probe, reason);
    if (count == 1)
        return refuse_site(run, sites[0],
                           error == -524 ? "the kernel cannot probe that instruction"
                                         : reason); // ENOTSUPP
    return attach_sites(run, mechanism, program, sites, count / 2) &&
           attach_sites(run, mechanism, program, sites + count / 2, count - count / 2);
}

static bool attach_copy(Run *run, const Loaded *loaded, const Mechanism *mechanism, int program)
{
    const Sites *sites = &loaded->sites;
    for (size_t first = 0, end = 1; first < sites->count; first = end++) {
        // A uprobe link covers one file.
        while (mechanism->is_multi && end < sites->count &&
               sites->at[end]->binary == sites->at[first]->binary)
            end++;
        if (!attach_sites(run, mechanism, program, sites->at + first, end - first))
            return false;
    }
    return true;
}

static bool attach_loaded(Run *run, Loaded *loaded)
{
    const Mechanism *mechanism = loaded->unit->mechanism;
    run->attacher.needs_cookies = loaded->unit->uses_cookie;
    loaded->first_link = run->attacher.links.count;

    // The entry's program goes on last if it may share an instruction, so that it runs first there.
    int programs[] = {loaded->entry_program, loaded->program};
    const Mechanism *mechanisms[] = {mechanism->entry, mechanism};
    size_t refused = run->refused, left_out = run->left_out;
    bool attached = true;
    for (int turn = 0; turn < 2 && attached; turn++) {
        int which = mechanism->has_points ? 1 - turn : turn;
        if (!programs[which])
            continue;
        run->refused = refused; // each program has the same sites refused
        run->left_out = left_out;
        attached = attach_copy(run, loaded, mechanisms[which], programs[which]);
    }
    loaded->link_count = run->attacher.links.count - loaded->first_link;
    return attached;
}

static bool waits_for_command(const Run *run, const Loaded *loaded)
{
    EACH (site, loaded->sites)
        if ((*site)->has_late_semaphore)
            return run->session->child.pid;
    return false;
}

// Clauses on one site run in the script's order, whichever end of its list the kernel adds to. But
// where a function's first instruction is also its last, its return comes after its entry.
static bool attach_in_order(Run *run, bool after_command)
{
    enum { OLDEST_FIRST, EXITS, NEWEST_FIRST, ROUNDS };
    size_t count = run->loaded.count;
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < count; i++) {
            Loaded *loaded = &run->loaded.at[round == OLDEST_FIRST ? i : count - 1 - i];
            const Mechanism *mechanism = loaded->unit->mechanism;
            int own_round = mechanism->newest_first ? NEWEST_FIRST : OLDEST_FIRST;
            if (mechanism->has_points)
                own_round = EXITS;

            bool is_due = round == own_round && waits_for_command(run, loaded) == after_command;
            if (is_due && mechanism->attach && !loaded->is_chained && !attach_loaded(run, loaded))
                return false;
        }
    }
    return true;
}

static void attach_after_command(void *context)
{
    Run *run = context;
    if (!attach_in_order(run, true))
        run->session->stopping = true;
}

void release_command(Run *run)
{
    Sites late = {0};
    EACH (loaded, run->loaded)
        EACH (site, loaded->sites)
            if ((*site)->has_late_semaphore)
                PUSH(run->arena, late, *site);

    Child *child = &run->session->child;
    if (child->pid && late.count)
        child_release_relocated(child, &late, attach_after_command, run);
    else
        child_release(child);
}

bool attach_program(Run *run)
{
    const Session *session = run->session;
    run->attacher = (Attacher){.system = session->system,
                               .arena = run->arena,
                               .pid = session->follows ? 0 : session->pid,
                               .child = session->child.pid};
    if (!attach_in_order(run, false))
        return false;

    if (run->refused && run->refused >= run->program->probe_count && !run->attacher.links.count &&
        !run->attacher.samplers.count)
        return diag_error(session->diagnostics, NOWHERE,
                          "the kernel refused every site; the first was %s", run->first_refusal);
    if (run->left_out)
        diag_note(session->diagnostics, NOWHERE,
                  "left out %zu site%s that the kernel refused (-v names them)", run->left_out,
                  run->left_out == 1 ? "" : "s");
    return true;
}

typedef struct {
    int *links;
    size_t count, next;
} Closing;

static void *close_some(void *argument)
{
    Closing *closing = argument;
    for (size_t i; (i = __atomic_fetch_add(&closing->next, 1, __ATOMIC_RELAXED)) < closing->count;
         closing->links[i] = -1)
        if (closing->links[i] >= 0)
            close(closing->links[i]);
    return NULL;
}

// Closing a link mostly means waiting for an RCU grace period, and threads can wait together.
void close_links(int *links, size_t count)
{
    Closing closing = {links, count, 0};
    pthread_t closers[MOST_CLOSERS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, CLOSER_STACK);
    size_t started = 0;
    while (started + 1 < MIN(count, MOST_CLOSERS) &&
           !pthread_create(&closers[started], &attributes, close_some, &closing))
        started++;
    close_some(&closing);
    while (started)
        pthread_join(closers[--started], NULL);
    pthread_attr_destroy(&attributes);
}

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
    const char *reason = run->attacher.failure ? run->attacher.failure : strerror(-error);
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
    size_t refused = run->refused, left_out = run->left_out;
    run->attacher.needs_cookies = loaded->unit->uses_cookie;
    loaded->first_link = run->attacher.links.count;
    if (loaded->entry_program && !attach_copy(run, loaded, mechanism->entry, loaded->entry_program))
        return false;
    run->refused = refused; // the same sites are about to be refused again
    run->left_out = left_out;
    bool attached = attach_copy(run, loaded, mechanism, loaded->program);
    loaded->link_count = run->attacher.links.count - loaded->first_link;
    return attached;
}

// Clauses on one site run in the script's order, whichever end of its list the kernel adds to.
bool attach_program(Run *run)
{
    const Session *session = run->session;
    run->attacher = (Attacher){session->system, run->arena, session->follows ? 0 : session->pid,
                               session->child.pid};
    for (size_t i = 0; i < 2 * run->loaded.count; i++) {
        bool backward = i >= run->loaded.count;
        Loaded *loaded = &run->loaded.at[backward ? 2 * run->loaded.count - 1 - i : i];
        const Mechanism *mechanism = loaded->unit->mechanism;
        if (mechanism->attach && mechanism->newest_first == backward && !attach_loaded(run, loaded))
            return false;
    }
    if (run->refused && run->refused >= run->program->probe_count && !run->attacher.links.count)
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

// Keeps up with the machine: attaches the watchers (codegen/watchers.c), starts --follow's set of
// processes, and hears from the kernel of CPUs and modules that arrive.
#include <errno.h>
#include <linux/netlink.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/session.h"
#include "system/process.h"

static bool is_in(const uint64_t *set, pid_t pid)
{
    return __atomic_load_n(&set[pid / 64], __ATOMIC_RELAXED) >> pid % 64 & 1;
}

static void add_to(uint64_t *set, pid_t pid)
{
    __atomic_fetch_or(&set[pid / 64], 1ULL << pid % 64, __ATOMIC_SEQ_CST);
}

// The watcher is on already, so a process that a round misses is one whose parent it has just
// added.
static void start_following(Session *session, uint64_t *followed)
{
    add_to(followed, session->child.pid ? session->child.pid : session->pid);

    for (bool has_grown = session->pid; has_grown;) {
        has_grown = false;
        Arena *scratch = arena_new();
        Pids pids = process_ids_in(scratch, "/proc");
        EACH (pid, pids) {
            if (!is_in(followed, *pid) && is_in(followed, process_status(*pid, "PPid"))) {
                add_to(followed, *pid);
                has_grown = true;
            }
        }
        arena_free(scratch);
    }
}

bool attach_watcher(Run *run, const Unit *watcher, int program)
{
    Session *session = run->session;
    Attacher attacher = {.system = session->system, .arena = session->arena};
    const char *tracepoint = watcher->sites.at[0]->function;
    int error = tracepoint ? watcher->mechanism->attach(&attacher, program, watcher->sites.at, 1)
                           : fire_program(program, NULL);
    if (error)
        return diag_error(session->diagnostics, watcher->span, "this needs the tracepoint %s: %s",
                          tracepoint ? tracepoint : "of sonde's own", strerror(-error));
    EACH (link, attacher.links)
        arena_defer_close(session->arena, *link);
    table_add(session->arena, &session->watchers, arena_strdup(session->arena, watcher->function));
    return true;
}

// The socket only hears the kernel's own announcements, and sends nothing.
static void listen_to_kernel(Session *session)
{
    enum { KERNEL_GROUP = 1 };
    struct sockaddr_nl address = {.nl_family = AF_NETLINK, .nl_groups = KERNEL_GROUP};
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_KOBJECT_UEVENT);
    if (fd < 0)
        return;

    arena_defer_close(session->arena, fd);
    if (!bind(fd, (struct sockaddr *)&address, sizeof address))
        session->announcements = fd;
}

void watchers_start(Run *run)
{
    Session *session = run->session;
    Symbolizer *symbolizer = session->output.renderer.symbolizer;

    const SessionStorage *followed = table_get(&session->storages, FOLLOWED_STORAGE);
    if (followed && !session->is_following) {
        start_following(session, followed->memory);
        session->is_following = true;
    }

    const SessionStorage *machine = table_get(&session->storages, MACHINE_STORAGE);
    session->watches_modules = table_get(&session->watchers, "sonde_loads");
    if (session->watches_modules)
        kernel_symbols_watch(symbolizer->kernel, machine->memory);

    const SessionStorage *epoch_ends = table_get(&session->storages, EPOCH_ENDS_STORAGE);
    if (epoch_ends)
        spaces_track(symbolizer->spaces, session->follows ? 0 : session->pid, epoch_ends->fd);

    bool minds_machine = session->watches_modules || epoch_ends || run->attacher.samplers.count;
    if (minds_machine && session->announcements < 0)
        listen_to_kernel(session);
}

void watchers_hear(Session *session)
{
    const char *prefix = "online@/devices/system/cpu/cpu";
    char message[4096] = "";
    while (recv(session->announcements, message, sizeof message - 1, 0) > 0 || errno == ENOBUFS) {
        if (!starts_with(message, prefix))
            continue;

        int cpu = (int)strtol(message + strlen(prefix), NULL, 10);
        EACH (run, session->runs)
            sampling_resume_cpu(&(*run)->attacher, cpu);
        spaces_resume_cpu(session->output.renderer.symbolizer->spaces, cpu);
    }
}

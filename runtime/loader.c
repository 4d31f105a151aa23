// Loads a program's units into the kernel, and explains a refusal in the script's terms.
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "runtime/linker.h"
#include "runtime/session.h"
#include "system/features.h"

typedef struct {
    Run *run;
    const Unit *unit;
    const Mechanism *mechanism;
    const char *name;
    Strings followers; // the functions of further units that it runs
    Linked linked;
    struct btf *btf;
    struct bpf_func_info *functions;
} Image;

static void release_btf(void *btf)
{
    btf__free(btf);
}

// A global function is verified once, and not at each call. All it knows of its request is the
// size.
static int describe_operation(struct btf *btf, int integer)
{
    int request = btf__add_ptr(btf, btf__add_struct(btf, "request", sizeof(TableRequest)));
    int prototype = btf__add_func_proto(btf, integer);
    btf__add_func_param(btf, "request", request);
    btf__add_func_param(btf, "order", integer);
    return btf__add_func(btf, "table_operation", BTF_FUNC_GLOBAL, prototype);
}

// The kernel wants BTF for a program that has callbacks, and for one that others attach to.
static void describe_functions(Image *image)
{
    Arena *arena = image->run->arena;
    struct btf *btf = image->btf = btf__new_empty();
    arena_defer(arena, release_btf, btf);
    int integer = btf__add_int(btf, "long", 8, BTF_INT_SIGNED), pointer = btf__add_ptr(btf, 0);
    int inner =
        btf__add_func(btf, "subprogram", BTF_FUNC_STATIC, btf__add_func_proto(btf, integer));
    int prototype = btf__add_func_proto(btf, integer);
    btf__add_func_param(btf, "ctx", pointer);
    int outer = btf__add_func(btf, image->name, BTF_FUNC_STATIC, prototype);
    int operation = describe_operation(btf, integer);
    btf__load_into_kernel(btf);

    const Linked *linked = &image->linked;
    size_t operations = 0;
    image->functions = arena_alloc(arena, linked->function_starts.count * sizeof *image->functions);
    for (size_t i = 0; i < linked->function_starts.count; i++) {
        uint32_t start = linked->function_starts.at[i];
        image->functions[i] =
            (struct bpf_func_info){.insn_off = start, .type_id = i ? inner : outer};
        if (operations < linked->operation_starts.count &&
            linked->operation_starts.at[operations] == start) {
            image->functions[i].type_id = operation;
            operations++;
        }
    }
}

// Returns false if a storage could not be made. `own` gets those that only this copy uses.
static bool patch(Image *image, const Site *site, Descriptors *own)
{
    Run *run = image->run;
    Descriptors made = {0}; // their indexes
    EACH (each, image->linked.patches) {
        struct bpf_insn *load = &image->linked.instructions.at[each->instruction];
        const Storage *storage =
            each->storage == NO_STORAGE ? NULL : &run->program->storages.at[each->storage];
        bool is_due = storage && storage->per_load;
        EACH (index, made)
            is_due &= *index != each->storage;
        if (is_due) {
            int fd = run->storages[each->storage] = create_storage(run, storage);
            if (fd < 0)
                return false;
            PUSH(run->arena, made, each->storage);
            if (each->storage == image->unit->run_counter)
                arena_defer_close(run->arena, fd);
            else
                PUSH(run->arena, *own, fd);
        }
        load->imm = storage ? run->storages[each->storage] : (int)site->cookie;
        if (!storage)
            load[1].imm = (int)(site->cookie >> 32);
    }
    return true;
}

static int try_load(const Image *image, const Site *site, char *log, size_t log_size)
{
    const Mechanism *mechanism = image->mechanism;
    int owner = 0;
    bool is_program = false;
    uint32_t target = mechanism->target ? mechanism->target(image->run->session->system, site,
                                                            &owner, &is_program)
                                        : 0;
    LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = mechanism->attach_type,
                .attach_btf_id = target, .attach_prog_fd = is_program ? owner : 0,
                .attach_btf_obj_fd = is_program ? 0 : owner, .prog_btf_fd = btf__fd(image->btf),
                .func_info = image->functions, .func_info_cnt = image->linked.function_starts.count,
                .func_info_rec_size = sizeof *image->functions, .log_level = log != NULL,
                .log_buf = log, .log_size = log_size);
    int program = bpf_prog_load(
        mechanism->program_type, image->name, config_license(&image->run->program->config),
        image->linked.instructions.at, image->linked.instructions.count, &options);
    if (owner)
        close(owner);
    return program;
}

// The verifier's verdict is the last line before its statistics. Newer ones indent their advice.
static const char *verdict(char *log)
{
    const char *last = NULL;
    for (char *line; (line = next_line(&log));)
        if (*line && *line != ' ' && !starts_with(line, "processed ") &&
            !starts_with(line, "verification time"))
            last = line;
    return last;
}

const char *explain_error(Run *run, int error)
{
    struct rlimit limit;
    if (error == EMFILE && !getrlimit(RLIMIT_NOFILE, &limit))
        return arena_printf(run->arena,
                            "it takes more than the %lu open files that `ulimit -Hn` allows",
                            limit.rlim_max);
    if (error != EPERM && error != EACCES)
        return strerror(error);

    const char *restriction = kernel_restriction(run->session->system);
    if (restriction)
        return restriction;
    if (has_all_privileges())
        return strerror(error);

    // Debian's kernels have this level.
    const char *paranoia =
        read_file(run->arena, "/proc/sys/kernel/perf_event_paranoid", PAGE, NULL);
    if (error == EACCES && paranoia && strtol(paranoia, NULL, 10) > 2)
        return "kernel.perf_event_paranoid is above 2, so this takes CAP_SYS_ADMIN";
    return "this kernel asks for CAP_SYS_ADMIN here, and not only CAP_BPF and CAP_PERFMON";
}

static const char *explain(Run *run, const char *reason, int error)
{
    Arena *arena = run->arena;
    System *system = run->session->system;
    if (!reason || error == EMFILE)
        return explain_error(run, error);
    if (kernel_restriction(system) && error == EINVAL)
        return kernel_restriction(system);
    if (strstr(reason, "JIT") && !feature_present(system, FEATURE_JIT))
        return "its loops need the BPF JIT, and net.core.bpf_jit_enable is 0";
    if (error == E2BIG || strstr(reason, "too complex") || strstr(reason, "too large"))
        return "it is too complex for the kernel to verify; use `for` in place of `unroll`, give "
               "str() and strncmp() smaller sizes, or split the clause";
    if (strstr(reason, "combined stack size"))
        return "it needs more stack than the kernel allows; nest fewer loops, or put parts of long "
               "expressions in variables";
    if (strstr(reason, "helper call is not allowed") || strstr(reason, "cannot use helper") ||
        strstr(reason, "unknown func"))
        return arena_printf(
            arena, "the kernel does not allow one of its builtins in this probe (%s)", reason);
    return arena_printf(arena, "the kernel says '%s'; -v shows the verifier's log", reason);
}

bool refuse_site(Run *run, const Site *site, const char *reason)
{
    Diagnostics *diagnostics = run->session->diagnostics;
    uint64_t policy = run->program->config.missing_probes;
    run->refused++;
    if (site->is_exact && policy == MISSING_ERROR)
        return diag_error(diagnostics, site->span, "cannot attach to %s: %s", site->probe, reason);
    if (site->is_exact ? policy == MISSING_WARN : run->session->verbose)
        diag_warning(diagnostics, site->is_exact ? site->span : NOWHERE, "cannot attach to %s: %s",
                     site->probe, reason);
    run->first_refusal = run->first_refusal
                             ? run->first_refusal
                             : arena_printf(run->arena, "%s: %s", site->probe, reason);
    run->left_out += !site->is_exact;
    return true;
}

// Returns a descriptor; 0 if the site is left out; or -1 after an error.
static int load_copy(Image *image, const Site *site)
{
    Run *run = image->run;
    const Session *session = run->session;
    Descriptors own = {0};
    int program = patch(image, site, &own) ? try_load(image, site, NULL, 0) : 0;
    if (program < 0 || (program && session->shows_verifier)) {
        Arena *scratch = arena_new();
        char *log = arena_alloc(scratch, run->program->config.log_size + 1);
        int again = try_load(image, site, log, run->program->config.log_size);
        if (again > 0)
            close(again);
        if (session->shows_verifier || session->verbose)
            write_all(STDERR_FILENO, log, strlen(log));
        const char *reason = program < 0 ? explain(run, verdict(log), -program) : NULL;
        if (reason && image->mechanism->target && !site->is_exact)
            program = -!refuse_site(run, site, reason);
        else if (reason)
            program = -!diag_error(session->diagnostics, image->unit->span,
                                   "the kernel refuses this clause: %s", reason);
        arena_free(scratch);
    } else if (!program) {
        program = -1;
    }
    EACH (fd, own)
        close(*fd);
    if (program > 0)
        arena_defer_close(run->arena, program);
    return program;
}

static bool prepare(Image *image, Linker *linker)
{
    Strings functions = {0};
    PUSH(image->run->arena, functions, image->name);
    EACH (follower, image->followers)
        PUSH(image->run->arena, functions, *follower);
    if (!link_program(linker, functions, &image->linked, image->run->session->diagnostics))
        return false;
    if (!image->unit->uses_scratch)
        drop_guard_if_stack_is_small(image->run->session->system, &image->linked);
    describe_functions(image);
    return true;
}

static bool is_on_perf_tracepoint(const Unit *unit, const char *event)
{
    EACH (site, unit->sites)
        if (unit->mechanism->program_type == BPF_PROG_TYPE_TRACEPOINT &&
            same((*site)->detail, event))
            return true;
    return false;
}

// A perf tracepoint takes 64 programs, of all tracers together. So where there are many clauses,
// one program runs the next few as well. For each of those, `chained` gets its number among the
// loaded.
static Strings choose_followers(Run *run, const Unit *unit, size_t *chained)
{
    enum { MOST_PROGRAMS = 32 };
    const Unit *first = run->program->units.at, *end = first + run->program->units.count;
    const Site *site = unit->sites.at[0];
    Strings followers = {0};
    if (unit->sites.count > 1 || !is_on_perf_tracepoint(unit, site->detail))
        return followers;

    size_t clauses = 0;
    for (const Unit *other = first; other < end; other++)
        clauses += is_on_perf_tracepoint(other, site->detail);

    for (const Unit *next = unit + 1; next < end; next++) {
        if (!is_on_perf_tracepoint(next, site->detail))
            continue;
        bool is_alike = next->sites.count == 1 && next->sites.at[0]->cookie == site->cookie;
        if (!is_alike || followers.count == (clauses - 1) / MOST_PROGRAMS)
            break;
        PUSH(run->arena, followers, next->function);
        chained[next - first] = run->loaded.count + 1;
    }
    return followers;
}

static bool load_unit(Run *run, Linker *linker, const Unit *unit, size_t *chained)
{
    size_t leader = chained[unit - run->program->units.at];
    if (leader) {
        int program = run->loaded.at[leader - 1].program;
        PUSH(run->arena, run->loaded,
             {.unit = unit, .sites = unit->sites, .program = program, .is_chained = true});
        return true;
    }

    const Mechanism *mechanism = unit->mechanism;
    Image main = {run, unit, mechanism, unit->function},
          entry = {run, unit, mechanism->entry, unit->entry_function};
    main.followers = choose_followers(run, unit, chained);
    if (!prepare(&main, linker) || (entry.name && !prepare(&entry, linker)))
        return false;
    size_t each = mechanism->cookie == COOKIE_FROM_LOAD ? 1 : unit->sites.count;
    for (size_t first = 0; first < unit->sites.count && !run->session->stopping; first += each) {
        Loaded loaded = {
            unit, {unit->sites.at + first, each, each}, load_copy(&main, unit->sites.at[first])};
        if (unit->run_counter != NO_STORAGE)
            loaded.runs = run->storages[unit->run_counter];
        if (loaded.program > 0 && entry.name)
            loaded.entry_program = load_copy(&entry, unit->sites.at[first]);
        if (loaded.program < 0 || loaded.entry_program < 0)
            return false;
        if (loaded.program && (loaded.entry_program || !entry.name))
            PUSH(run->arena, run->loaded, loaded);
        session_read_signals(run->session);
    }
    return true;
}

static bool load_watcher(Run *run, Linker *linker, const Unit *watcher)
{
    if (table_get(&run->session->watchers, watcher->function))
        return true;

    Image image = {
        .run = run, .unit = watcher, .mechanism = watcher->mechanism, .name = watcher->function};
    int program = prepare(&image, linker) ? load_copy(&image, watcher->sites.at[0]) : -1;
    return program > 0 && attach_watcher(run, watcher, program);
}

bool load_program(Run *run)
{
    Linker *linker = linker_new(run->session->system, run->arena, run->program);
    if (!create_storages(run))
        return false;
    EACH (watcher, run->program->watchers)
        if (!load_watcher(run, linker, watcher))
            return false;

    size_t *chained = arena_alloc(run->arena, run->program->units.count * sizeof *chained);
    EACH (unit, run->program->units)
        if (!run->session->stopping && !load_unit(run, linker, unit, chained))
            return false;
    return true;
}

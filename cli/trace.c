// The main job: compile a script, run it, and print what it gathered.
#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "cli/app.h"
#include "system/features.h"

bool wants_colour(int fd)
{
    const char *choice = getenv("BPFTRACE_COLOR"), *refusal = getenv("NO_COLOR");
    if (same(choice, "always") || same(choice, "never"))
        return same(choice, "always");
    return isatty(fd) && !(refusal && *refusal) && !same(getenv("TERM"), "dumb");
}

const Source *app_source(App *app)
{
    const Options *options = &app->options;
    if (options->text)
        return source_new(app->arena, "stdin", options->text, strlen(options->text));
    if (!options->file)
        diag_error(&app->diagnostics, NOWHERE,
                   "there is no script: give -e PROGRAM, a file, or - for standard input");
    return options->file ? source_read(app->arena, options->file, &app->diagnostics) : NULL;
}

Node *app_parse(App *app, const Source *source, Syntax syntax)
{
    Node *tree = source ? parse(app->workspace.arena, source, syntax,
                                workspace_oracle(&app->workspace), &app->diagnostics)
                        : NULL;
    if (tree && app->options.shows_tree) {
        Text dump = {0};
        tree_dump(&dump, tree, 0);
        write_all(STDOUT_FILENO, dump.bytes, dump.length);
        text_free(&dump);
    }
    return tree;
}

bool app_open_output(App *app)
{
    Output *output = &app->session.output;
    const Options *options = &app->options;
    int fd = options->output_path
                 ? open(options->output_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644)
                 : STDOUT_FILENO;
    if (fd < 0)
        return diag_error(&app->diagnostics, NOWHERE, "cannot write %s: %s", options->output_path,
                          strerror(errno));
    output->fd = fd;
    output->has_colour = wants_colour(fd) && isatty(fd);
    output->renderer.for_terminal = isatty(fd) && options->format != &json_format;
    return true;
}

// A wide attach can need a descriptor for each site. The child has already inherited the old limit.
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (!getrlimit(RLIMIT_NOFILE, &limit))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

// With fewer, the files that describe the machine would seem to be missing.
static bool has_descriptors(App *app)
{
    enum { FEWEST_DESCRIPTORS = 64 };
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_max >= FEWEST_DESCRIPTORS)
        return true;
    return diag_error(&app->diagnostics, NOWHERE,
                      "sonde needs %d open files, and `ulimit -Hn` allows %lu", FEWEST_DESCRIPTORS,
                      limit.rlim_max);
}

bool app_open_session(App *app)
{
    Options *options = &app->options;
    GenOptions *generation = &options->generation;
    generation->names = names_new(app->arena);
    generation->counts_hits = options->stats;
    generation->only_process = options->invocation.pid;
    if (options->task == TASK_COMPILE)
        return true;

    if (getrandom(&generation->seed, sizeof generation->seed, GRND_INSECURE) < 0)
        return diag_error(&app->diagnostics, NOWHERE, "cannot get random numbers: %s",
                          strerror(errno));
    if (!has_descriptors(app))
        return false;
    if (!may_trace())
        return diag_error(
            &app->diagnostics, NOWHERE,
            "tracing needs root, or the capabilities CAP_BPF and CAP_PERFMON; try sudo");
    if (!kernel_is_recent_enough(app->system))
        return diag_error(
            &app->diagnostics, NOWHERE,
            "this kernel is too old: sonde needs Linux 6.1, or a backport of its BPF");

    Session *session = &app->session;
    *session = (Session){app->arena,
                         app->system,
                         &app->diagnostics,
                         app->style,
                         .pid = options->invocation.pid,
                         .quiet = options->quiet,
                         .verbose = options->invocation.verbose,
                         .shows_verifier = options->shows_verifier,
                         .shows_stats = options->stats};
    session->output = (Output){
        options->format,
        {symbolizer_new(app->system), generation->names, &app->workspace.definitions.config, false},
        app->style,
        STDOUT_FILENO,
        .buffering = options->buffering};
    session->follows = generation->follows = options->follow;
    bool opened =
        session_open(session) && (!options->command || child_spawn(session, options->command));
    raise_descriptor_limit();
    return opened && (!options->metrics || metrics_open(session, options->metrics));
}

static void show_types(const Script *script, Arena *arena)
{
    Text out = {0};
    EACH (map, script->maps)
        text_printf(&out, "%s[%s]: %s\n", (*map)->name,
                    (*map)->key ? type_describe(arena, (*map)->key) : "",
                    type_describe(arena, (*map)->value));
    EACH (instance, script->instances) {
        text_printf(&out, "%s (%zu sites)\n", (*instance)->sites.at[0]->probe,
                    (*instance)->sites.count);
        EACH (fetch, (*instance)->fetches)
            text_printf(&out, "  %s: %s\n", fetch->name,
                        type_describe_c(arena, fetch->variable->type));
        EACH (variable, (*instance)->variables)
            if (*(*variable)->name && (*variable)->type)
                text_printf(&out, "  %s: %s\n", (*variable)->name,
                            type_describe(arena, (*variable)->type));
    }
    write_all(STDOUT_FILENO, out.bytes, out.length);
    text_free(&out);
}

Program *app_compile(App *app, const Node *items)
{
    // Until something is attached, Ctrl-C can simply end the process.
    sigset_t held;
    sigprocmask(SIG_BLOCK, NULL, &held);
    if (!app->options.invocation.interactive)
        sigprocmask(SIG_UNBLOCK, &held, NULL);
    const Script *script = items ? check_script(&app->workspace, items) : NULL;
    if (script && app->options.shows_types)
        show_types(script, app->workspace.arena);
    Program *program = script ? generate(&app->workspace, script, &app->options.generation) : NULL;
    sigprocmask(SIG_SETMASK, &held, NULL);
    return program;
}

static void notify_ready(void)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!path || strlen(path) >= sizeof address.sun_path)
        return;
    strcpy(address.sun_path, path);
    address.sun_path[0] = *path == '@' ? '\0' : *path;
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    sendto(fd, "READY=1", strlen("READY=1"), 0, (struct sockaddr *)&address,
           offsetof(struct sockaddr_un, sun_path) + strlen(path));
    close(fd);
}

// Returns whether all tests and benchmarks, if any, went well.
static bool keep_running(App *app, Run *run)
{
    Session *session = &app->session;
    const Options *options = &app->options;
    if (options->invocation.mode != MODE_TRACE)
        return options->invocation.mode == MODE_TEST ? run_tests(run) : run_benchmarks(run);

    output_begin_background(&session->output);
    session_drain(session);
    notify_ready();
    if (!run->state->exit_request)
        release_command(run);
    session->wake_time = options->duration ? system_clock(CLOCK_MONOTONIC) + options->duration : 0;
    bool waits_anyway = options->command || options->metrics;
    if (!run->state->exit_request && !stopper_start(run, session->wake_time))
        return false;

    while (!session->stopping && !run->state->exit_request && (waits_anyway || !run_is_over(run)) &&
           (!session->wake_time || system_clock(CLOCK_MONOTONIC) < session->wake_time))
        session_wait(session, -1);
    return true;
}

int app_trace(App *app, Program *program, Epilogue *epilogue, void *context)
{
    Session *session = &app->session;
    Output *output = &session->output;
    if (!program->units.count) {
        diag_flush(&app->diagnostics, app->style);
        fputs("No probes to attach\n", stderr);
        return 1;
    }
    if (app->options.stats)
        arena_defer_close(app->arena, bpf_enable_stats(BPF_STATS_RUN_TIME));
    Run *run = run_open(session, app->arena, program);
    if (!run || !app_open_output(app))
        return 1;
    if (session->stopping) {
        diag_note(&app->diagnostics, NOWHERE, "stopped before tracing began");
        return 0;
    }
    diag_flush(&app->diagnostics, app->style);
    if (!session->quiet)
        output->format->attached(output, program->probe_count - run->refused);
    if (!app->options.dry_run)
        run_start(run);
    output_make_room(output);
    if (app->options.dry_run)
        return 0;
    bool passed = keep_running(app, run);
    child_report_death(session);
    run_stop(run);
    if (!output->format->is_for_machines)
        text_add(&output->pending, "\n\n");
    if (epilogue)
        epilogue(app, context);
    else if (app->options.invocation.mode == MODE_TRACE)
        session_print_maps(session, program->config.print_maps_on_exit);
    output_finish(output);
    report_total_losses(run);
    output_flush(output);
    if (output->error)
        diag_error(&app->diagnostics, NOWHERE, "cannot write the output: %s",
                   strerror(output->error));
    return passed ? (int)(run->state->exit_request & 0xff) : 1;
}

static int write_object(App *app, const Program *program)
{
    const char *path = app->options.object_path;
    int fd = path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644) : -1;
    if (path &&
        (fd < 0 || !write_all(fd, program->objects.at[0].bytes, program->objects.at[0].size) ||
         close(fd)))
        diag_error(&app->diagnostics, NOWHERE, "cannot write %s: %s", path, strerror(errno));
    return 0;
}

int run_script(App *app)
{
    const Node *items = app_parse(app, app_source(app), SYNTAX_SCRIPT);
    Program *program = items && app_open_session(app) ? app_compile(app, items) : NULL;
    if (!program)
        return 1;
    return app->options.task == TASK_COMPILE ? write_object(app, program)
                                             : app_trace(app, program, NULL, NULL);
}

// Reads the command line and hands over to a task.
#include <bpf/libbpf.h>
#include <errno.h>
#include <llvm-c/ErrorHandling.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/app.h"
#include "stdlib/stdlib.h"

static void llvm_gave_up(const char *reason)
{
    if (strstr(reason, "out of insn range"))
        reason =
            "a clause is too long for BPF's jumps; split it, or use `for` in place of `unroll`";
    fprintf(stderr, "ERROR: %s\n", reason);
    _exit(1);
}

static int print_libbpf(enum libbpf_print_level level UNUSED, const char *format, va_list arguments)
{
    return vfprintf(stderr, format, arguments);
}

static int format_task(App *app, Text *out)
{
    const Source *source = app_source(app);
    return !source || !format_script(app->arena, source, workspace_oracle(&app->workspace), out,
                                     &app->diagnostics);
}

static int run_task(App *app, Text *out)
{
    const Options *options = &app->options;
    bool has_script = options->text || options->file;
    switch (options->task) {
    case TASK_HELP:
        print_usage(out);
        return 0;
    case TASK_VERSION:
        text_add(out, "sonde " SONDE_VERSION "\n");
        return 0;
    case TASK_INFO:
        print_info(app, out);
        return 0;
    case TASK_REFERENCE:
        print_reference(app, out);
        return 0;
    case TASK_LIST:
        return list_task(app, out);
    case TASK_FORMAT:
        return format_task(app, out);
    case TASK_PROFILE:
        return profile_program(app);
    default:
        if (options->task == TASK_REPL || (!has_script && isatty(STDIN_FILENO)))
            return run_repl(app);
        bool is_c =
            options->file && (ends_with(options->file, ".o") || ends_with(options->file, ".c"));
        return is_c ? run_object(app) : run_script(app);
    }
}

static int run(App *app, int argc, char **argv, Text *out)
{
    if (!parse_options(argc, argv, app->system, &app->options, &app->diagnostics)) {
        diag_flush(&app->diagnostics, app->style);
        fputs("USAGE:\n    sonde [options] (-e PROGRAM | FILE); --help lists the options.\n"
              "    A script's own options go after --.\n",
              stderr);
        return 1;
    }
    app->style.no_warnings = app->options.no_warnings;
    libbpf_set_print(app->options.shows_libbpf ? print_libbpf : NULL);
    app->workspace = (Workspace){app->arena, app->system, standard_library(app->arena, c_header),
                                 &app->options.invocation, &app->diagnostics};
    workspace_begin(&app->workspace);
    return run_task(app, out);
}

int main(int argc, char **argv)
{
    setlocale(LC_CTYPE, "C.UTF-8");
    LLVMInstallFatalErrorHandler(llvm_gave_up);
    Arena *arena = arena_new();
    App app = {.arena = arena,
               .system = system_new(arena),
               .diagnostics = {.arena = arena},
               .style = {wants_colour(STDERR_FILENO), false}};
    Text out = {0};
    int status = run(&app, argc, argv, &out);
    if (!write_all(STDOUT_FILENO, out.bytes, out.length))
        diag_error(&app.diagnostics, NOWHERE, "cannot write the output: %s", strerror(errno));
    status = app.diagnostics.errors ? 1 : status;
    diag_flush(&app.diagnostics, app.style);
    if (app.session.arena)
        session_close(&app.session);
    text_free(&out);
    arena_free(arena);
    return status;
}

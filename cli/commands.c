// The REPL's commands.
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "cli/repl.h"
#include "sema/checker.h"
#include "system/btf.h"

static void complain(Repl *repl, const char *format, const char *detail)
{
    diag_error(&repl->app->diagnostics, NOWHERE, format, detail);
}

static void show(Repl *repl, Text *text)
{
    repl_say(repl, "%s", text_string(text));
    text_free(text);
}

static void list_clauses(Repl *repl, const char *argument UNUSED)
{
    if (!repl->clauses.count)
        repl_say(repl, "nothing is attached\n");
    EACH (clause, repl->clauses) {
        const Run *run = clause->input->run;
        const Loaded *first = run->loaded.at;
        while (first->unit->clause != clause->index)
            first++;
        ClauseStats stats;
        run_clause_stats(run, first, &stats);
        size_t line = strcspn(clause->text, "\n");
        repl_say(repl, "[%zu] %8lu hits  %.*s%s\n", clause->number, stats.hits, (int)line,
                 clause->text, clause->text[line] ? " ..." : "");
    }
}

static void detach(Repl *repl, const char *which)
{
    bool all = same(which, "all"), found = all;
    for (size_t i = repl->clauses.count; i--;) {
        size_t number = repl->clauses.at[i].number;
        if (!all && !same(which, arena_printf(repl->app->workspace.arena, "%zu", number)))
            continue;
        detach_clause(repl, &repl->clauses.at[i]);
        repl_say(repl, "[%zu] detached\n", number);
        found = true;
    }
    if (!found)
        complain(repl, "there is no clause '%s'; :list shows the numbers", which);
}

static void list_maps(Repl *repl, const char *argument UNUSED)
{
    Arena *arena = repl->app->workspace.arena;
    if (!repl->app->session.maps.count)
        repl_say(repl, "there are no maps\n");
    EACH (each, repl->app->session.maps) {
        const MapPlan *plan = &(*each)->plan;
        size_t keys = session_read_map(&repl->app->session, arena, *each).rows.count;
        if (plan->key)
            repl_say(repl, "%s[%s]: %s, %zu key%s\n", plan->name, type_describe(arena, plan->key),
                     type_describe(arena, plan->value), keys, keys == 1 ? "" : "s");
        else
            repl_say(repl, "%s: %s\n", plan->name, type_describe(arena, plan->value));
    }
}

static MapStore *require_map(Repl *repl, const char *name)
{
    MapStore *store = session_find_map(&repl->app->session, name);
    if (!store)
        complain(repl, "there is no map '%s'; :maps shows them", name);
    return store;
}

static void drop(Repl *repl, const char *name)
{
    MapStore *store = require_map(repl, name);
    if (!store)
        return;
    EACH (clause, repl->clauses) {
        EACH (plan, clause->input->run->program->maps) {
            if (same((*plan)->name, name)) {
                diag_error(&repl->app->diagnostics, NOWHERE,
                           "%s is in use by the input of clause %zu; detach that first", name,
                           clause->number);
                return;
            }
        }
    }
    Definitions *definitions = &repl->app->workspace.definitions;
    size_t kept = 0;
    EACH (map, definitions->maps)
        if (!same((*map)->name, name))
            definitions->maps.at[kept++] = *map;
    definitions->maps.count = kept;
    session_drop_map(&repl->app->session, store);
}

static void watch(Repl *repl, const char *argument)
{
    App *app = repl->app;
    Strings words = split(app->workspace.arena, argument, " \t");
    MapStore *store = require_map(repl, words.at[0]);
    uint64_t period = 1000000000;
    if (words.count > 1 && (!parse_duration(words.at[1], &period) || period < 10000000)) {
        complain(repl, "'%s' is not an interval of 10ms or more", words.at[1]);
        return;
    }
    if (store && !repl->editor)
        session_print_map(&app->session, store, 0, 0);
    if (!store || !repl->editor)
        return;
    Output *output = &app->session.output;
    text_add(&output->pending, "\033[?1049h"); // the alternate screen
    output->is_muted = true;
    do {
        struct winsize window = {0};
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
        text_printf(&output->pending, "\033[H\033[2J%s, every %.2f s; any key ends\n\n",
                    store->plan.name, (double)period / 1e9);
        Arena *arena = arena_new();
        MapView view = session_read_map(&app->session, arena, store);
        view.top = window.ws_row > 4 ? window.ws_row - 4 : 20;
        view.largest_first = summary_of(view.value)->shape <= SHAPE_FIGURES;
        output_map(output, arena, &view);
        arena_free(arena);
        output_flush(output);
    } while (!editor_wait_for_key(repl->editor, system_clock(CLOCK_MONOTONIC) + period));
    output->is_muted = false;
    text_add(&output->pending, "\033[?1049l");
}

static void show_probes(Repl *repl, const char *pattern)
{
    Text text = {0};
    list_probes(repl->app, pattern, !has_wildcard(pattern), &text);
    show(repl, &text);
}

static void show_type(Repl *repl, const char *subject)
{
    App *app = repl->app;
    Text text = {0};
    bool is_tagged = starts_with(subject, "struct ") || starts_with(subject, "union ") ||
                     starts_with(subject, "enum ");
    const Type *function = btf_function(kernel_btf(app->system, NULL), subject);
    if (function && !is_macro_or_builtin(&app->workspace, subject)) {
        text_printf(&text, "%s %s(", type_describe_c(app->workspace.arena, function->target),
                    subject);
        EACH (parameter, function->fields)
            text_printf(&text, "%s%s %s", parameter == function->fields.at ? "" : ", ",
                        type_describe_c(app->workspace.arena, parameter->type), parameter->name);
        text_add(&text, function->is_variadic ? ", ...)\n" : ")\n");
    } else if (!is_tagged && classify_input(app, subject) == SYNTAX_SCRIPT) {
        list_probes(app, subject, true, &text);
    } else {
        const Type *type = type_of_text(
            app, "begin {}",
            is_tagged ? arena_printf(app->workspace.arena, "*(%s *)0", subject) : subject);
        if (type)
            describe_type(app->workspace.arena, type, &text);
    }
    show(repl, &text);
}

static void load(Repl *repl, const char *path)
{
    App *app = repl->app;
    Arena *arena = arena_new(), *outer = app->workspace.arena;
    const Source *source = source_read(arena, path, &app->diagnostics);
    if (!source) {
        arena_free(arena);
        return;
    }
    app->workspace.arena = arena;
    run_input(repl, arena, source, SYNTAX_SCRIPT);
    app->workspace.arena = outer;
}

static void save_as(Repl *repl, const char *path, int flags)
{
    Text script = {0};
    text_printf(&script, "#!/usr/bin/env sonde\n\n%s", text_string(&repl->definitions));
    EACH (clause, repl->clauses) {
        text_printf(&script, "%s\n\n", clause->text);
        EACH (plan, clause->input->run->program->maps)
            if (*(*plan)->name == '$')
                diag_warning(&repl->app->diagnostics, NOWHERE,
                             "clause %zu uses %s, which was set at the prompt and is not saved",
                             clause->number, (*plan)->name);
    }
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0755);
    if (fd < 0 && errno == EEXIST)
        complain(repl, "%s exists; :save! replaces it", path);
    else if (fd < 0 || !write_all(fd, script.bytes, script.length))
        diag_error(&repl->app->diagnostics, NOWHERE, "cannot write %s: %s", path, strerror(errno));
    else
        repl_say(repl, "saved %zu clause%s to %s\n", repl->clauses.count,
                 repl->clauses.count == 1 ? "" : "s", path);
    if (fd >= 0)
        close(fd);
    text_free(&script);
}

static void save(Repl *repl, const char *path)
{
    save_as(repl, path, O_EXCL);
}

static void replace(Repl *repl, const char *path)
{
    save_as(repl, path, O_TRUNC | O_NOFOLLOW);
}

static void quit(Repl *repl, const char *argument UNUSED)
{
    repl->quitting = true;
}

static void help(Repl *repl, const char *name);

static const struct {
    const char *name, *takes, *help;
    void (*run)(Repl *repl, const char *argument);
} commands[] = {
    {":list", "", "the live clauses and their hits", list_clauses},
    {":detach", "N|all", "detach a clause; its maps stay", detach},
    {":maps", "", "the maps and their types", list_maps},
    {":drop", "@m", "forget a map and its type", drop},
    {":watch", "@m [interval]", "a live view of a map", watch},
    {":probes", "PATTERN", "the probes that match", show_probes},
    {":type", "EXPR|TYPE|FUNCTION", "a type, its members, or a function's parameters", show_type},
    {":load", "FILE", "run a script here", load},
    {":save", "FILE", "write the live clauses as a script", save},
    {":save!", "FILE", "the same, over an existing file", replace},
    {":help", "[NAME]", "this, or help on a builtin or provider", help},
    {":quit", "", "run the end clauses, print the maps and leave, as Ctrl-D does", quit},
};

static void help(Repl *repl, const char *name)
{
    Text text = {0};
    if (!*name)
        text_add(&text, "A clause attaches at once:     do_sys_openat2 filename\n"
                        "                               kretprobe:vfs_read { @us[comm] = "
                        "hist(duration / 1000); }\n"
                        "A statement runs once:         clear(@us)\n"
                        "An expression or map prints:   @us\n\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (!*name || same(commands[i].name + 1, name + (*name == ':')))
            text_printf(&text, "%-7s %-19s %s\n", commands[i].name, commands[i].takes,
                        commands[i].help);
    if (*name && !print_help_on(repl->app, name, &text) && !text.length)
        complain(repl, "there is no builtin, provider or command called '%s'", name);
    show(repl, &text);
}

Strings command_names(Arena *arena)
{
    Strings names = {0};
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        PUSH(arena, names, commands[i].name);
    return names;
}

void run_command_line(Repl *repl, const char *line)
{
    Arena *arena = repl->app->workspace.arena;
    Nearest nearest = {.wanted = arena_strndup(arena, line, strcspn(line, " \t\r\n"))};
    line += strlen(nearest.wanted);
    line += strspn(line, " \t");
    char *argument = arena_strndup(arena, line, strcspn(line, "\r\n"));
    while (ends_with(argument, " "))
        argument[strlen(argument) - 1] = '\0';
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        nearest_consider(&nearest, commands[i].name);
        if (!same(commands[i].name, nearest.wanted) &&
            !(same(nearest.wanted, ":q") && commands[i].run == quit))
            continue;
        if (!*argument && *commands[i].takes && *commands[i].takes != '[')
            diag_error(&repl->app->diagnostics, NOWHERE, "it is written %s %s", commands[i].name,
                       commands[i].takes);
        else
            commands[i].run(repl, argument);
        return;
    }
    complain(repl, "there is no command %s; :help lists them", nearest.wanted);
    diag_suggest(&repl->app->diagnostics, &nearest);
}

// --profile-prog: perf events inside a running BPF program. It is an ordinary script, with one
// fentry and one fexit clause that read all the events.
#include <unistd.h>

#include "cli/app.h"

// Commas between a PMU's slashes belong to its event.
static Strings split_events(Arena *arena, const char *list)
{
    Strings events = {0};
    bool inside = false;
    for (const char *start = list, *at = list;; at++) {
        inside ^= *at == '/' && !starts_with(start, "mem:");
        if ((!*at || (*at == ',' && !inside)) && at > start)
            PUSH(arena, events, arena_strndup(arena, start, at - start));
        if (!*at)
            return events;
        start = *at == ',' && !inside ? at + 1 : start;
    }
}

static const char *usual_events(void)
{
    int cycles = perf_open(
        (struct perf_event_attr){.type = PERF_TYPE_HARDWARE, .config = PERF_COUNT_HW_CPU_CYCLES}, 0,
        -1);
    if (cycles >= 0)
        close(cycles);
    return cycles >= 0 ? "cycles,instructions" : "cpu-clock";
}

// The counters are read last on the way in and first on the way out. The kernel does not let a
// program run inside itself on one CPU, so the CPU and the program identify a run.
static const char *write_script(Arena *arena, const char *target, const Strings *events)
{
    Text readings = {0}, sums = {0};
    for (size_t i = 0; i < events->count; i++) {
        text_printf(&readings, "counter(\"%s\"), ", events->at[i]);
        text_printf(&sums, "  @total[%zu] = sum($now.%zu - $start.%zu);\n", i, i, i);
    }
    const char *read = text_finish(&readings, arena);
    return arena_printf(arena,
                        "fentry:bpf:%s { @start[cpu, func] = (%s); }\n"
                        "fexit:bpf:%s {\n  $now = (%s);\n  let $start;\n  if (!find(@start, (cpu, "
                        "func), $start)) { return; }\n  @runs = count();\n%s}\n",
                        target, read, target, read, text_finish(&sums, arena));
}

static uint64_t value_at(Arena *arena, MapStore *store, uint64_t key)
{
    MapView view = map_read(arena, store, 0);
    EACH (row, view.rows)
        if (!view.key || *(const uint64_t *)row->key == key)
            return *row->value;
    return 0;
}

static void report(App *app, void *context)
{
    const Strings *events = context;
    Session *session = &app->session;
    Text *out = &session->output.pending;
    bool is_json = session->output.format == &json_format;
    uint64_t runs = value_at(app->arena, session_find_map(session, "@runs"), 0);
    text_printf(out,
                is_json ? "{\"type\": \"program_profile\", \"data\": {\"runs\": %lu, \"events\": {"
                        : "%18lu runs\n",
                runs);
    for (size_t i = 0; i < events->count; i++) {
        uint64_t total = value_at(app->arena, session_find_map(session, "@total"), i);
        double mean = runs ? (double)total / (double)runs : 0;
        if (is_json)
            text_printf(out, "%s\"%s\": {\"total\": %lu, \"per_run\": %.2f}", i ? ", " : "",
                        events->at[i], total, mean);
        else
            text_printf(out, "%18lu %-28s %14.2f per run\n", total, events->at[i], mean);
    }
    text_add(out, is_json ? "}}}\n" : "");
}

// By id, the first function is the program itself, and the rest are its subprograms.
static const char *find_target(App *app)
{
    const char *given = app->options.profiled;
    bool is_id = !given[strspn(given, "0123456789")];
    Finder finder = {app->system, app->arena};
    if (!strpbrk(given, ":\"{} "))
        probe_find(&finder,
                   arena_printf(app->arena, is_id ? "fentry:bpf:%s:*" : "fentry:bpf:%s", given));
    if (!finder.sites.count)
        diag_error(&app->diagnostics, NOWHERE,
                   "no running BPF program that has BTF has the %s '%s'; `sonde -l 'fentry:bpf:*'` "
                   "lists them",
                   is_id ? "id" : "name", given);
    if (!finder.sites.count)
        return NULL;
    return is_id ? arena_printf(app->arena, "%s:%s", given, finder.sites.at[0]->function) : given;
}

int profile_program(App *app)
{
    Strings events =
        split_events(app->arena, app->options.events ? app->options.events : usual_events());
    EACH (name, events) {
        const char *problem = strpbrk(*name, "\"\\") ? "that is not the name of an event"
                                                     : perf_event_parse(app->system, app->arena,
                                                                        *name, &(PerfEvent){0});
        if (problem)
            return !diag_error(&app->diagnostics, NOWHERE, "--events %s: %s", *name, problem);
    }
    const char *target = app_open_session(app) ? find_target(app) : NULL;
    if (!target)
        return 1;
    const char *script = write_script(app->arena, target, &events);
    Program *program = app_compile(
        app, app_parse(app, source_new(app->arena, "--profile-prog", script, strlen(script)),
                       SYNTAX_SCRIPT));
    return program ? app_trace(app, program, report, &events) : 1;
}

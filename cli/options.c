#include "cli/options.h"

#include <getopt.h>
#include <unistd.h>

#include "system/features.h"

enum {
    CGROUP = 256,
    DEBUGINFO,
    DRY_RUN,
    DURATION,
    EMIT_ELF,
    EMIT_LLVM,
    EVENTS,
    FOLLOW,
    FORMAT,
    IGNORED,
    IGNORED_WITH_VALUE,
    INCLUDE,
    INFO,
    MAX_EVENTS,
    METRICS,
    MODE,
    NO_FEATURE,
    NO_WARNINGS,
    PROBE_FILTER,
    PROFILE_PROG,
    REFERENCE,
    STATS,
    TEST,
    BENCH,
    TRACEABLE,
    UNSAFE,
    VERIFY,
};

typedef struct {
    int key; // its letter, if it has one
    const char *name, *value, *help;
} OptionRow;

static const OptionRow rows[] = {
    {'e', NULL, "PROGRAM", "run this program"},
    {'i', "interactive", NULL, "open the REPL"},
    {'l', "list", NULL, "list the probes that match a pattern, or those of a script"},
    {'c', "cmd", "COMMAND", "run a command, with no shell, and end when it does"},
    {'p', "pid", "PID", "trace only this process, and end when it does"},
    {FOLLOW, "follow", NULL, "trace only the -c or -p process and its descendants"},
    {CGROUP, "cgroup", "PATH", "trace only this cgroup and those below it"},
    {DURATION, "duration", "TIME", "end after this long, such as 10s; a bare number is seconds"},
    {MAX_EVENTS, "max-events", "N", "end after N events"},
    {'f', NULL, "FORMAT", "text, json, folded or flamegraph"},
    {'o', "output", "FILE", "write results to a file"},
    {'B', NULL, "MODE", "buffer results by line, full or none"},
    {METRICS, "metrics", "[HOST:]PORT", "serve the maps to Prometheus"},
    {STATS, "stats", NULL, "show each clause's sites, hits, cost and misses at the end"},
    {PROFILE_PROG, "profile-prog", "ID|NAME", "count perf events inside a running BPF program"},
    {EVENTS, "events", "A,B", "the events for --profile-prog"},
    {'I', NULL, "FOLDER", "look for C headers here too"},
    {INCLUDE, "include", "FILE", "include a C header"},
    {DEBUGINFO, "debuginfo", "FOLDER[:FOLDER]", "look for debug information here too"},
    {PROBE_FILTER, "probe-filter", "REGEX", "attach only the probes that match"},
    {TRACEABLE, "traceable-functions", "FILE", "read the list of kernel functions from a file"},
    {NO_FEATURE, "no-feature", "A,B", "act as if the kernel lacked these; --info names them"},
    {UNSAFE, "unsafe", NULL, "allow what can harm the system"},
    {'q', "quiet", NULL, "print no status messages"},
    {NO_WARNINGS, "no-warnings", NULL, "print no warnings"},
    {'k', "warnings", NULL, "warn of each failed read and missing key"},
    {'v', "verbose", NULL, "say more; with -l, show arguments"},
    {'d', "debug", "STAGE", "show ast, types, codegen, codegen-opt, dis, libbpf, verifier or all"},
    {DRY_RUN, "dry-run", NULL, "attach, and then end at once"},
    {TEST, "test", NULL, "run the test: clauses"},
    {BENCH, "bench", NULL, "time the bench: clauses"},
    {MODE, "mode", "MODE", "test, bench, format or codegen"},
    {FORMAT, "fmt", NULL, "print a script in the standard layout"},
    {EMIT_ELF, "emit-elf", "FILE", "write the BPF object, and do not run it"},
    {EMIT_LLVM, "emit-llvm", "FILE", "write FILE.original.ll and FILE.optimized.ll"},
    {VERIFY, "verify-llvm-ir", NULL, "check the generated IR"},
    {INFO, "info", NULL, "show what this kernel and this build can do"},
    {REFERENCE, "builtins", NULL, "print the reference of builtins"},
    {'V', "version", NULL, "print the version"},
    {'h', "help", NULL, "print this"},
    // sonde needs neither: the kernel counts semaphores, and any process can be unwound.
    {IGNORED, "usdt-file-activation", NULL, NULL},
    {IGNORED_WITH_VALUE, "dwarf-pid", "PID", NULL},
};

void print_usage(Text *out)
{
    text_add(out, "USAGE:\n"
                  "    sonde [options] -e PROGRAM [parameters] [-- --name=value ...]\n"
                  "    sonde [options] FILE [parameters]      a script, - for standard input, or "
                  "prog.c or prog.o\n"
                  "    sonde [options]                        the REPL\n\nOPTIONS:\n");
    for (const OptionRow *row = rows; row < rows + COUNT_OF(rows) && row->help; row++) {
        size_t start = out->length;
        text_add(out, "    ");
        if (row->key < 256)
            text_printf(out, "-%c%s", row->key, row->name ? ", " : "");
        text_printf(out, "%s%s %s", row->name ? "--" : "", row->name ? row->name : "",
                    row->value ? row->value : "");
        text_printf(out, "%*s%s\n", (int)(34 - (out->length - start)), "", row->help);
    }
    text_add(out, "\nEXAMPLES:\n"
                  "    sonde -e 'do_sys_openat2 filename'\n"
                  "    sonde -e 'kretprobe:vfs_read { @us[comm] = hist(duration / 1000); }'\n"
                  "    sonde -lv 'vfs_open'\n");
}

static bool set_stages(Arena *arena, Options *options, const char *list)
{
    Strings stages = split(arena, list, ",");
    EACH (stage, stages) {
        if (!is_word_in(*stage,
                        "all ast parse tree types codegen ir codegen-opt dis libbpf verifier"))
            return false;
        options->shows_tree |= is_word_in(*stage, "all ast parse tree");
        options->shows_types |= is_word_in(*stage, "all types");
        options->shows_libbpf |= is_word_in(*stage, "all libbpf");
        options->shows_verifier |= is_word_in(*stage, "all verifier");
        options->generation.show |= is_word_in(*stage, "all codegen ir") * SHOW_IR |
                                    is_word_in(*stage, "all codegen-opt") * SHOW_OPTIMIZED_IR |
                                    is_word_in(*stage, "all dis") * SHOW_INSTRUCTIONS;
    }
    return true;
}

static bool set_mode(Options *options, const char *mode)
{
    if (is_word_in(mode, "test bench"))
        options->invocation.mode = same(mode, "test") ? MODE_TEST : MODE_BENCH;
    else
        options->task = same(mode, "format") ? TASK_FORMAT : TASK_COMPILE;
    return is_word_in(mode, "test bench format codegen");
}

static bool disable_features(System *system, const char *list)
{
    Strings names = split(system->arena, list, ",");
    EACH (name, names)
        if (!feature_disable(system, *name))
            return false;
    return true;
}

static bool parse_positive(const char *text, uint64_t most, uint64_t *number)
{
    return parse_number(text, number) && *number && *number <= most;
}

// Returns false if the value is not one that the option takes.
static bool apply_checked(int key, const char *value, System *system, Options *options)
{
    uint64_t number = 0;
    switch (key) {
    case 'p':
        options->invocation.pid =
            !value[strspn(value, "0123456789")] && parse_positive(value, 1 << 22, &number)
                ? (pid_t)number
                : 0;
        return options->invocation.pid;
    case DURATION:
        return parse_duration(value, &options->duration);
    case MAX_EVENTS:
        return parse_positive(value, INT64_MAX, &options->generation.max_events);
    case 'f':
        return (options->format = output_format_named(value));
    case 'B':
        options->buffering =
            same(value, "line") ? BUFFER_LINE : (same(value, "none") ? BUFFER_NONE : BUFFER_FULL);
        return is_word_in(value, "line none full");
    case 'd':
        return set_stages(system->arena, options, value);
    case MODE:
    case TEST:
    case BENCH:
        return set_mode(options, key == MODE ? value : (key == TEST ? "test" : "bench"));
    case NO_FEATURE:
        return disable_features(system, value);
    case TRACEABLE:
        return !access(system->function_list = value, R_OK);
    default:
        return true;
    }
}

static bool apply(int key, const char *value, System *system, Options *options)
{
    Invocation *invocation = &options->invocation;
    const struct {
        int key;
        const char **text;
        bool *flag;
        Strings *list;
        Task task;
    } targets[] = {
        {'e', &options->text},
        {'c', &options->command},
        {'o', &options->output_path},
        {CGROUP, &options->generation.cgroup},
        {METRICS, &options->metrics},
        {EVENTS, &options->events},
        {PROBE_FILTER, &invocation->probe_filter},
        {EMIT_LLVM, &options->generation.ir_path},
        {PROFILE_PROG, &options->profiled, .task = TASK_PROFILE},
        {EMIT_ELF, &options->object_path, .task = TASK_COMPILE},
        {FOLLOW, .flag = &options->follow},
        {STATS, .flag = &options->stats},
        {UNSAFE, .flag = &invocation->unsafe},
        {'q', .flag = &options->quiet},
        {NO_WARNINGS, .flag = &options->no_warnings},
        {'k', .flag = &options->generation.reports_faults},
        {'v', .flag = &invocation->verbose},
        {DRY_RUN, .flag = &options->dry_run},
        {VERIFY, .flag = &options->generation.verifies},
        {'I', .list = &invocation->includes.folders},
        {INCLUDE, .list = &invocation->includes.files},
        {DEBUGINFO, .list = &system->debug_folders},
        {'i', .task = TASK_REPL},
        {'l', .task = TASK_LIST},
        {FORMAT, .task = TASK_FORMAT},
        {INFO, .task = TASK_INFO},
        {REFERENCE, .task = TASK_REFERENCE},
        {'V', .task = TASK_VERSION},
        {'h', .task = TASK_HELP},
    };
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        if (targets[i].key != key)
            continue;
        if (targets[i].text)
            *targets[i].text = value;
        if (targets[i].flag)
            *targets[i].flag = true;
        if (targets[i].list)
            PUSH(system->arena, *targets[i].list, value);
        options->task = targets[i].task ? targets[i].task : options->task;
    }
    return apply_checked(key, value, system, options);
}

static void take_operands(Arena *arena, Options *options, char **words)
{
    for (; *words; words++) {
        const char *word = *words, *equals = strchr(word, '=');
        if (starts_with(word, "--") && word[2])
            PUSH(arena, options->invocation.named,
                 {arena_strndup(arena, word + 2, strcspn(word + 2, "=")),
                  equals ? equals + 1 : NULL});
        else if (!options->text && !options->file)
            options->file = word;
        else
            PUSH(arena, options->invocation.positional, word);
    }
}

static bool is_consistent(Options *options, Diagnostics *diagnostics)
{
    options->invocation.has_child = options->command;
    options->invocation.serves_metrics = options->metrics;
    if (options->command && options->invocation.pid)
        return diag_error(diagnostics, NOWHERE, "-c and -p cannot be used together");
    if (options->follow && !options->command && !options->invocation.pid)
        return diag_error(diagnostics, NOWHERE, "--follow needs a process, from -c or -p");
    if (options->events && !options->profiled)
        return diag_error(diagnostics, NOWHERE, "--events belongs to --profile-prog");
    return true;
}

bool parse_options(int argc, char **argv, System *system, Options *options,
                   Diagnostics *diagnostics)
{
    struct option names[COUNT_OF(rows) + 1] = {0}, *name = names;
    char letters[2 * COUNT_OF(rows) + 1] = "", *letter = letters;
    for (const OptionRow *row = rows; row < rows + COUNT_OF(rows); row++) {
        if (row->name)
            *name++ = (struct option){row->name, row->value != NULL, NULL, row->key};
        if (row->key < 256)
            letter = stpcpy(letter, (char[]){(char)row->key, row->value ? ':' : '\0', '\0'});
    }
    *options = (Options){.format = &text_format};
    for (int key; (key = getopt_long(argc, argv, letters, names, NULL)) != -1;) {
        const OptionRow *row = rows;
        while (row < rows + COUNT_OF(rows) && row->key != key)
            row++;
        if (row == rows + COUNT_OF(rows))
            return false;
        if (!apply(key, optarg, system, options))
            return diag_error(
                diagnostics, NOWHERE, "%s%s cannot be '%s' (%s: %s)", row->name ? "--" : "-",
                row->name ? row->name : (char[]){(char)key, '\0'}, optarg, row->value, row->help);
    }
    take_operands(system->arena, options, argv + optind);
    return is_consistent(options, diagnostics);
}

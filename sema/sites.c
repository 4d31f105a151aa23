// Expands the probes of each clause into sites.
#include <regex.h>
#include <stdlib.h>

#include "sema/checker.h"

typedef struct {
    Workspace *workspace;
    Finder finder;
    regex_t filter;
    bool is_filtered;
} Resolver;

static const char *substitute_positional(Workspace *workspace, const char *text)
{
    const Strings *given = &workspace->invocation->positional;
    Text result = {0};
    for (bool is_quoted = false; *text;) {
        is_quoted ^= *text == '"';
        char *end = NULL;
        bool is_parameter = !is_quoted && text[0] == '$' && text[1] >= '1' && text[1] <= '9';
        size_t index = is_parameter ? strtoul(text + 1, &end, 10) : 0;
        if (!index)
            text_char(&result, *text++);
        else if (index <= given->count)
            text_add(&result, given->at[index - 1]);
        text = index ? end : text;
    }
    return text_finish(&result, workspace->arena);
}

static bool is_wanted(const Resolver *resolver, const Site *site)
{
    Trigger trigger = site->mechanism->trigger;
    Mode mode = resolver->workspace->invocation->mode;
    if (is_begin_or_end(trigger) || mode == MODE_LIST)
        return true;
    if ((trigger == TRIGGER_TEST) != (mode == MODE_TEST) ||
        (trigger == TRIGGER_BENCH) != (mode == MODE_BENCH))
        return false;
    return !resolver->is_filtered || !regexec(&resolver->filter, site->probe, 0, NULL, 0);
}

static void report_missing(Resolver *resolver, const Node *probe, const char *text, bool is_fatal)
{
    Diagnostics *diagnostics = resolver->workspace->diagnostics;
    const Finder *finder = &resolver->finder;
    const char *message =
        finder->missing ? finder->missing : arena_printf(finder->arena, "nothing matches %s", text);
    uint64_t policy = resolver->workspace->definitions.config.missing_probes;
    if (finder->error || (policy == MISSING_ERROR && is_fatal))
        diag_error(diagnostics, probe->span, "%s", finder->error ? finder->error : message);
    else if (policy == MISSING_WARN)
        diag_warning(diagnostics, probe->span, "%s; going on without it", message);
    else
        return;

    LAST(diagnostics->list).hint = finder->hint;
    if (!finder->error && policy == MISSING_ERROR)
        diag_hint(diagnostics, "%s%s`config = { missing_probes = warn }` goes on without it",
                  finder->hint ? finder->hint : "", finder->hint ? "\n      " : "");
}

static void report_unsafe_matches(Resolver *resolver, const char *text)
{
    const Strings *reasons = &resolver->finder.left_out;
    Diagnostics *diagnostics = resolver->workspace->diagnostics;
    if (!reasons->count)
        return;

    bool is_verbose = resolver->workspace->invocation->verbose;
    Text listed = {0};
    EACH (reason, *reasons)
        if (is_verbose)
            text_printf(&listed, "\n  %s", *reason);
    diag_note(diagnostics, NOWHERE, "%s: left out %zu match%s that cannot be probed safely%s%s",
              text, reasons->count, reasons->count == 1 ? "" : "es",
              is_verbose ? ":" : " (-v says why)", text_finish(&listed, diagnostics->arena));
}

// Returns whether the probe matched anything, wanted or not.
static bool add_probe(Resolver *resolver, const Node *probe, Clause *clause, Table *seen,
                      bool is_last_chance)
{
    Finder *finder = &resolver->finder;
    const char *text = substitute_positional(resolver->workspace, probe->text);
    if (!same(text, probe->text) && (!*text || ends_with(text, ":")))
        return !diag_error(resolver->workspace->diagnostics, probe->span,
                           "this probe is named by a parameter that the script was not given");
    probe_find(finder, text);
    if (finder->error || !finder->sites.count) {
        report_missing(resolver, probe, text, finder->is_exact || is_last_chance);
        return finder->error || finder->is_exact;
    }
    report_unsafe_matches(resolver, text);
    if (finder->warning)
        diag_warning(resolver->workspace->diagnostics, probe->span, "%s", finder->warning);
    EACH (each, finder->sites) {
        Site *site = *each;
        site->span = probe->span;
        site->label = child(probe, 0) ? child(probe, 0)->text : NULL;
        bool may_repeat = child(clause->node, CLAUSE_PROBES)->children.count > 1 &&
                          site->mechanism->trigger == TRIGGER_EVENT;
        if (is_wanted(resolver, site) &&
            (!may_repeat ||
             table_add(finder->arena, seen,
                       arena_printf(finder->arena, "%s %lx", site->probe, site->address))))
            PUSH(finder->arena, clause->sites, site);
    }
    return true;
}

static void add_clause(Resolver *resolver, const Node *node, Clauses *clauses)
{
    const Node *probes = child(node, CLAUSE_PROBES);
    Clause clause = {.node = node};
    Table seen = {0};
    bool matched = false;
    EACH (probe, probes->children)
        matched |= add_probe(resolver, *probe, &clause, &seen,
                             !matched && probe == &LAST(probes->children));
    if (clause.sites.count)
        PUSH(resolver->finder.arena, *clauses, clause);
}

bool resolve_clauses(Workspace *workspace, const Node *const *nodes, size_t count, Clauses *clauses)
{
    const Invocation *invocation = workspace->invocation;
    Resolver resolver = {.workspace = workspace,
                         .is_filtered = invocation->probe_filter,
                         .finder = {.system = workspace->system,
                                    .arena = workspace->arena,
                                    .pid = invocation->pid,
                                    .unsafe = invocation->unsafe,
                                    .listing = invocation->mode == MODE_LIST,
                                    .has_child = invocation->has_child}};
    if (resolver.is_filtered &&
        regcomp(&resolver.filter, invocation->probe_filter, REG_EXTENDED | REG_NOSUB))
        return diag_error(workspace->diagnostics, NOWHERE, "Invalid --probe-filter regex '%s'",
                          invocation->probe_filter);
    for (size_t i = 0; i < count; i++)
        add_clause(&resolver, nodes[i], clauses);
    if (resolver.is_filtered)
        regfree(&resolver.filter);
    return !workspace->diagnostics->errors;
}

// Checks a clause once for each layout of arguments among its sites.
#include "sema/checker.h"

enum { MOST_FETCHES = 64 };

typedef struct {
    Instance *instance;
    Lookups lookups;
    bool unresolved; // its fetches, or its `retval`, do not work on these sites
    Diagnostic reason;
} Layout;

typedef VEC(Layout) Layouts;

static Expr *check_default_action(Checker *checker, const Node *clause)
{
    if (checker->site->provider->has_no_event && !checker->instance->fetches.count)
        return fail(checker, child(clause, CLAUSE_PROBES)->span,
                    "%s has nothing to show, so it needs an action in braces",
                    checker->site->probe);
    if (checker->instance->fetches.count > MOST_FETCHES)
        return fail(checker, clause->span, "a clause with no action can show at most %d fetches",
                    MOST_FETCHES);
    Node call = {.kind = N_CALL, .span = child(clause, CLAUSE_PROBES)->span};
    return call_builtin(checker, checker->workspace->library->default_action, &call, 0);
}

// At the REPL's prompt, a value is shown.
static Expr *check_action(Checker *checker, const Node *node, bool shows_value)
{
    Expr *block = check_implied_lets(checker), *action = check_node(checker, node, !shows_value);
    if (action->type->kind != TY_VOID && shows_value) {
        action = expr_of(checker, E_CALL, &type_void, action->span, decay(checker, action), NULL);
        action->builtin = checker->workspace->library->show;
    }
    PUSH(checker->arena, block->operands, action);
    return block->operands.count > 1 ? block : action;
}

static void begin_instance(Checker *checker, const Node *clause, size_t index, Site *site)
{
    checker->instance = NEW(checker->arena, Instance, .clause = clause, .clause_index = index);
    checker->site = site;
    checker->lookups = (Lookups){0};
    checker->uses.count = 0;
    checker->variables = NULL;
    checker->branch = arena_alloc(checker->arena, sizeof(Branch));
    checker->copies = 1;
    checker->lacks_result = false;
    checker->instance->needs = site->needs;
    PUSH(checker->arena, checker->instance->sites, site);
    if (site->provider->selector)
        checker->instance->selector =
            site->provider->selector(checker->system, checker->arena, site);
}

static Layout check_layout(Checker *checker, const Node *clause, size_t index, Site *site)
{
    begin_instance(checker, clause, index, site);
    Instance *instance = checker->instance;
    Layout layout = {.instance = instance};
    Diagnostics *diagnostics = checker->diagnostics;
    size_t before = diagnostics->list.count;
    layout.unresolved = !check_fetches(checker, clause);
    if (!layout.unresolved) {
        if (child(clause, CLAUSE_PREDICATE))
            instance->predicate = check_condition(checker, child(clause, CLAUSE_PREDICATE));
        const Node *action = child(clause, CLAUSE_ACTION);
        instance->action = action ? check_action(checker, action, clause->number)
                                  : check_default_action(checker, clause);
    }

    layout.unresolved |= checker->lacks_result;
    if (layout.unresolved) {
        if (diagnostics->list.count > before)
            layout.reason = diagnostics->list.at[before];
        if (!site->is_exact)
            diag_rewind(diagnostics, before);
    }

    layout.lookups = checker->lookups;
    instance->uses =
        arena_copy(checker->arena, checker->uses.at, checker->uses.count * sizeof(MapUse));
    instance->use_count = checker->uses.count;
    return layout;
}

static bool joins_layout(Checker *checker, Layouts *layouts, Site *site)
{
    EACH (layout, *layouts) {
        // A site that was named exactly gets an error of its own.
        if (!(layout->unresolved && site->is_exact) &&
            site_answers_alike(checker, site, layout->instance->sites.at[0], &layout->lookups)) {
            PUSH(checker->arena, layout->instance->sites, site);
            return true;
        }
    }
    return false;
}

static void report_left_out(Checker *checker, const Clause *clause, const Layouts *layouts)
{
    const Layout *example = NULL;
    size_t count = 0;
    Text names = {0};
    EACH (layout, *layouts) {
        if (!layout->unresolved || layout->instance->sites.at[0]->is_exact ||
            !layout->reason.message)
            continue;
        // The layout that got furthest has the most telling error.
        if (!example || layout->reason.span.start > example->reason.span.start)
            example = layout;
        count += layout->instance->sites.count;
        EACH (site, layout->instance->sites)
            if (checker->workspace->invocation->verbose)
                text_printf(&names, "\n  %s", (*site)->probe);
    }
    const char *listed = text_finish(&names, checker->arena);
    if (example && count == clause->sites.count) {
        fail(checker, example->reason.span,
             "the fetches resolve in none of the %zu matches; for one, %s", count,
             example->reason.message);
        LAST(checker->diagnostics->list).hint = example->reason.hint;
    } else if (example) {
        diag_note(checker->diagnostics, NOWHERE, "%s: left out %zu of %zu matches, where %s%s%s",
                  child(child(clause->node, CLAUSE_PROBES), 0)->text, count, clause->sites.count,
                  strstr(example->reason.message, "retval") ? "there is no retval to read"
                                                            : "a fetch does not resolve",
                  *listed ? ":" : " (-v names them)", listed);
    }
}

void check_clause(Checker *checker, const Clause *clause, size_t index)
{
    Layouts layouts = {0};
    size_t errors = checker->diagnostics->errors;
    checker->clause_sites = clause->sites;
    EACH (site, clause->sites) {
        if (joins_layout(checker, &layouts, *site))
            continue;
        PUSH(checker->arena, layouts, check_layout(checker, clause->node, index, *site));
        if (!LAST(layouts).unresolved)
            PUSH(checker->arena, checker->script->instances, LAST(layouts).instance);
        if (checker->script->instances.count > checker->config->max_bpf_progs ||
            layouts.count > 4 * checker->config->max_bpf_progs) {
            fail(checker, (*site)->span,
                 "the script needs more than %lu BPF programs, one for each clause and layout of "
                 "arguments",
                 checker->config->max_bpf_progs);
            diag_hint(checker->diagnostics, "narrow the wildcard, or raise max_bpf_progs");
        }
        if (checker->diagnostics->errors > errors)
            return;
    }
    report_left_out(checker, clause, &layouts);
}

static size_t count_siblings(const Script *script, size_t index)
{
    const Instance *instance = script->instances.at[index];
    size_t count = 0;
    while (index && script->instances.at[index - 1]->clause == instance->clause)
        index--;
    for (;
         index < script->instances.count && script->instances.at[index]->clause == instance->clause;
         index++)
        if (script->instances.at[index]->sites.at[0]->mechanism == instance->sites.at[0]->mechanism)
            count += script->instances.at[index]->sites.count;
    return count;
}

bool replace_mechanisms(Checker *checker)
{
    const Script *script = checker->script;
    size_t *siblings = arena_alloc(checker->arena, script->instances.count * sizeof *siblings);
    for (size_t i = 0; i < script->instances.count; i++)
        siblings[i] = count_siblings(script, i);
    bool replaced = false;
    for (size_t i = 0; i < script->instances.count; i++) {
        EACH (each, script->instances.at[i]->sites) {
            Site *site = *each;
            const Mechanism *better =
                site->mechanism->replacement
                    ? site->mechanism->replacement(checker->system, site,
                                                   script->instances.at[i]->needs, siblings[i])
                    : NULL;
            if (better) {
                site->mechanism = better;
                site->signature = NULL;
                replaced = true;
            }
        }
    }
    return replaced;
}

const Type *check_type_of(Workspace *workspace, const Node *clause, const Node *subject)
{
    Clauses clauses = {0};
    if (!resolve_clauses(workspace, &clause, 1, &clauses) || !clauses.count)
        return NULL;
    Checker checker = {workspace,
                       workspace->arena,
                       workspace->system,
                       workspace->diagnostics,
                       &workspace->definitions.config,
                       .strict = true};
    begin_instance(&checker, clause, 0, clauses.at[0].sites.at[0]);
    check_fetches(&checker, clause);
    checker.in_fetch = checker.site->provider->describe;
    const Type *type = check_type(&checker, subject);
    return type->kind == TY_POISON ? NULL : type;
}

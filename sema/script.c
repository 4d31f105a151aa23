// Checks a whole script: passes over its clauses until every type has settled.
#include "sema/checker.h"

// Types only widen, so they settle quickly unless one feeds on itself, as in `@a = (@a, 1)`.
enum { MOST_PASSES = 64, USUAL_MAX_PROBES = 1024 };

static void run_pass(Checker *checker, const Clauses *clauses)
{
    checker->changed = checker->lacks_types = false;
    checker->work = 0;
    checker->script->instances.count = 0;
    for (size_t i = 0; i < clauses->count; i++)
        check_clause(checker, &clauses->at[i], i);
}

static bool settle_types(Checker *checker, const Clauses *clauses)
{
    Diagnostics *diagnostics = checker->diagnostics;
    size_t before = diagnostics->list.count;
    for (int pass = 0; pass < MOST_PASSES; pass++) {
        diag_rewind(diagnostics, before);
        run_pass(checker, clauses);
        if (checker->work > MOST_WORK)
            return false;
        if (checker->changed) {
            checker->strict = false;
        } else if (checker->lacks_types && !checker->strict && !diagnostics->errors) {
            checker->strict = true;
        } else if (diagnostics->errors || !replace_mechanisms(checker)) {
            return !diagnostics->errors;
        }
    }
    return diagnostics->errors
               ? false
               : diag_error(diagnostics, NOWHERE,
                            "the types of this script's variables and maps never settle");
}

static void settle_maps(Checker *checker)
{
    const Definitions *definitions = &checker->workspace->definitions;
    EACH (map, definitions->maps) {
        (*map)->uses = (*map)->event_uses = 0;
        (*map)->is_cleared_at_end = false;
        (*map)->last_writer = NULL;
    }
    EACH (instance, checker->script->instances)
        settle_map_uses(checker, *instance);
    EACH (instance, checker->script->instances)
        settle_frozen_maps(checker, *instance);

    EACH (each, definitions->maps) {
        Map *map = *each;
        map->plan = NULL;
        if (map->uses && !map->is_assigned)
            diag_warning(checker->diagnostics, map->value_span,
                         "nothing is ever stored in %s, so it reads as 0", map->name);
        if (map->uses && map->value)
            PUSH(checker->arena, checker->script->maps, map);
        else if (map->capacity && !checker->workspace->invocation->interactive)
            diag_warning(checker->diagnostics, map->value_span, "%s is declared but never used",
                         map->name);
    }
}

static bool count_probes(Checker *checker)
{
    Script *script = checker->script;
    size_t limited = 0,
           limit = script->config.max_probes ? script->config.max_probes : USUAL_MAX_PROBES;
    Table distinct = {0};
    EACH (instance, script->instances) {
        EACH (each, (*instance)->sites) {
            const Site *site = *each;
            // The copies of one USDT probe or source line count as one.
            script->probe_count +=
                !site->path || table_add(checker->arena, &distinct,
                                         arena_printf(checker->arena, "%zu %s",
                                                      (*instance)->clause_index, site->probe));
            limited += script->config.max_probes ||
                       (!site->mechanism->is_multi && site->mechanism->trigger == TRIGGER_EVENT);
            if (limited <= limit)
                continue;
            diag_error(
                checker->diagnostics, site->span, "the script has more than %zu sites%s", limit,
                script->config.max_probes ? "" : " that this kernel must attach one at a time");
            diag_hint(checker->diagnostics, "narrow the wildcard, or raise max_probes");
            return false;
        }
    }
    return true;
}

static bool check_options(Workspace *workspace)
{
    Text known = {0};
    EACH (line, workspace->option_help)
        text_printf(&known, "\n%s", *line);
    const char *help = text_finish(&known, workspace->arena);
    EACH (option, workspace->invocation->named) {
        bool declared = false;
        EACH (name, workspace->options_declared)
            declared |= same(*name, option->name);
        if (declared || workspace->invocation->interactive)
            continue;
        diag_error(workspace->diagnostics, NOWHERE,
                   same(option->name, "help") ? "the script was not run, because of --%s"
                                              : "the script has no option --%s",
                   option->name);
        diag_hint(workspace->diagnostics, *help ? "its options are:%s" : "it takes no options%s",
                  help);
        return false;
    }
    return true;
}

static bool find_clauses(Workspace *workspace, const Node *items, Clauses *clauses)
{
    Nodes nodes = {0};
    return read_items(workspace, items, &nodes) &&
           resolve_clauses(workspace, nodes.at, nodes.count, clauses);
}

Script *check_script(Workspace *workspace, const Node *items)
{
    Clauses clauses = {0};
    if (!find_clauses(workspace, items, &clauses))
        return NULL;
    Script *script = NEW(workspace->arena, Script, .config = workspace->definitions.config);
    Checker checker = {workspace,         workspace->arena,
                       workspace->system, workspace->diagnostics,
                       &script->config,   script};
    if (!settle_types(&checker, &clauses) || !count_probes(&checker) || !check_options(workspace))
        return NULL;
    settle_maps(&checker);
    return script;
}

bool find_script_sites(Workspace *workspace, const Node *items, Sites *sites)
{
    Clauses clauses = {0};
    bool found = find_clauses(workspace, items, &clauses);
    EACH (clause, clauses)
        EACH (site, clause->sites)
            PUSH(workspace->arena, *sites, *site);
    return found;
}

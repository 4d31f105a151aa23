// Runs one input of the REPL, so that it takes effect whole or not at all.
#include "cli/repl.h"
#include "system/kallsyms.h"

static bool matches_kernel_function(App *app, const char *pattern)
{
    EACH (function, *kernel_functions(app->system))
        if (wildcard_match(pattern, function->name))
            return true;
    return false;
}

static const char *skip_comments(const char *text)
{
    for (;;) {
        text += strspn(text, " \t\r\n");
        if (starts_with(text, "/*") && strstr(text, "*/"))
            text = strstr(text, "*/") + 2;
        else if (starts_with(text, "//"))
            text += strcspn(text, "\n");
        else
            return text;
    }
}

Syntax classify_input(App *app, const char *text)
{
    static const char word_characters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_*.";
    char word[256];
    text = skip_comments(text);
    size_t length = strspn(text, word_characters);
    if (length && text[length] == '=' && text[length + 1] != '=' && *text != '_') // a label
        length = strspn(text += length + 1, word_characters);
    *stpncpy(word, text, length < sizeof word ? length : 0) = '\0';
    const char *next = skip_comments(text + length);
    const Provider *provider = provider_named(word);
    if (*text == '#' || is_word_in(word, "macro import config struct union enum typedef fn") ||
        (same(word, "let") && *next == '@') ||
        (provider && (text[length] == ':' || !provider->most_parts)) ||
        starts_with(text + length, "%return"))
        return SYNTAX_SCRIPT;
    if (!word[strspn(word, "*.")] || text[length] == '(' ||
        is_macro_or_builtin(&app->workspace, word) ||
        is_word_in(word, "if for while unroll let return"))
        return SYNTAX_STATEMENTS;
    // A word followed by a fetch or an action can only be a probe, even if it is a misspelt one.
    bool has_more = next > text + length &&
                    (*next == '{' || strspn(next, word_characters) > strspn(next, "*.0123456789"));
    return (has_more && !is_word_in(word, "comptime")) || matches_kernel_function(app, word)
               ? SYNTAX_SCRIPT
               : SYNTAX_STATEMENTS;
}

static Node *parse_clause(App *app, const char *head, Diagnostics *diagnostics)
{
    Arena *arena = app->workspace.arena;
    Node *items = parse(arena, source_new(arena, "input", head, strlen(head)), SYNTAX_SCRIPT,
                        workspace_oracle(&app->workspace), diagnostics);
    return items && items->children.count && child(items, 0)->kind == N_CLAUSE ? items : NULL;
}

// Statements become the action of a `begin` clause. A map at their end is printed whole.
static Node *as_script(App *app, Node *block)
{
    Node *items = parse_clause(app, "begin {}", &app->diagnostics), *clause = child(items, 0);
    clause->number = 1;
    clause->children.at[CLAUSE_ACTION] = block;
    if (block->children.count && LAST(block->children)->kind == N_MAP) {
        Node *print = NEW(app->workspace.arena, Node, .kind = N_CALL,
                          .span = LAST(block->children)->span, .text = "print");
        PUSH(app->workspace.arena, print->children, LAST(block->children));
        LAST(block->children) = print;
    }
    return items;
}

typedef struct {
    Definitions definitions;
    Map *maps;
} Snapshot;

static Snapshot take_snapshot(Workspace *workspace)
{
    Snapshot snapshot = {
        workspace->definitions,
        arena_alloc(workspace->arena, workspace->definitions.maps.count * sizeof(Map))};
    for (size_t i = 0; i < workspace->definitions.maps.count; i++)
        snapshot.maps[i] = *workspace->definitions.maps.at[i];
    workspace->options_declared = workspace->option_help = (Strings){0};
    return snapshot;
}

static void restore(Workspace *workspace, const Snapshot *snapshot)
{
    workspace->definitions = snapshot->definitions;
    for (size_t i = 0; i < workspace->definitions.maps.count; i++)
        *workspace->definitions.maps.at[i] = snapshot->maps[i];
}

const Type *type_of_text(App *app, const char *head, const char *expression)
{
    Workspace *workspace = &app->workspace;
    Snapshot snapshot = take_snapshot(workspace);
    const Node *items = parse_clause(app, head, &app->diagnostics);
    const Node *block =
        items ? parse(workspace->arena,
                      source_new(workspace->arena, "input", expression, strlen(expression)),
                      SYNTAX_STATEMENTS, workspace_oracle(workspace), &app->diagnostics)
              : NULL;
    // As for a listing, so that types can be looked at even where the probe could not attach.
    app->options.invocation.mode = MODE_LIST;
    const Type *type = block && block->children.count
                           ? check_type_of(workspace, child(items, 0), LAST(block->children))
                           : NULL;
    app->options.invocation.mode = MODE_TRACE;
    restore(workspace, &snapshot);
    return type;
}

// Returns whether anything that outlives the input now lives in its arena.
static bool establish(App *app, const Snapshot *before)
{
    const Definitions *now = &app->workspace.definitions;
    bool defines = memcmp(now, &before->definitions, sizeof *now) !=
                   0; // NOLINT(bugprone-suspicious-memory-comparison)
    for (size_t i = 0; i < now->maps.count; i++) {
        Map *map = now->maps.at[i];
        MapStore *store = session_find_map(&app->session, map->name);
        defines |= i < before->definitions.maps.count &&
                   (map->key != before->maps[i].key || map->value != before->maps[i].value);
        map->is_established = store;
        if (store) {
            store->plan.key = map->key;
            store->plan.value = map->value;
        }
    }
    return defines;
}

static void remember_definitions(Repl *repl, const Source *source, const Node *items)
{
    size_t from = 0;
    bool any = false;
    EACH (item, items->children)
        any |= (*item)->kind != N_CLAUSE;
    EACH (item, items->children) {
        if (any && (*item)->kind == N_CLAUSE) {
            text_append(&repl->definitions, source->text + from, (*item)->span.start - from);
            from = (*item)->span.end;
        }
    }
    if (any)
        text_printf(&repl->definitions, "%s\n", source->text + from);
}

static const char *noun_for(const Site *site)
{
    if (site->provider->has_function)
        return "function";
    return site->mechanism->trigger == TRIGGER_EVENT ? "event" : "trigger";
}

static void number_clauses(Repl *repl, Input *input)
{
    const Run *run = input->run;
    for (const Loaded *next, *loaded = run->loaded.at;
         loaded && loaded < run->loaded.at + run->loaded.count; loaded = next) {
        ClauseStats stats;
        next = run_clause_stats(run, loaded, &stats);
        Trigger trigger = loaded->unit->mechanism->trigger;
        if (next == loaded + 1 && (trigger == TRIGGER_BEGIN || trigger == TRIGGER_ITERATOR))
            continue;
        PUSH(repl->app->arena, repl->clauses,
             {++repl->last_number, loaded->unit->clause, input,
              span_text(input->arena, loaded->unit->whole)});
        if (trigger == TRIGGER_END)
            repl_say(repl, "[%zu] will run at the end\n", repl->last_number);
        else
            repl_say(repl, "[%zu] attached to %lu %s%s\n", repl->last_number, stats.sites,
                     noun_for(loaded->sites.at[0]), stats.sites == 1 ? "" : "s");
    }
}

static void release_arena(void *arena)
{
    arena_free(arena);
}

void end_input(Repl *repl, Input *input)
{
    App *app = repl->app;
    bool exited = input->run->state->exit_request;
    run_stop(input->run);
    report_total_losses(input->run);
    size_t kept = 0;
    EACH (clause, repl->clauses) {
        if (clause->input != input)
            repl->clauses.at[kept++] = *clause;
        else if (exited)
            repl_say(repl, "[%zu] exited\n", clause->number);
    }
    repl->clauses.count = kept;
    run_close(input->run);
    app->session.output.renderer.config = &app->workspace.definitions.config;
    session_drain(&app->session);
    arena_free(input->run->arena);
    if (!input->defines)
        arena_free(input->arena);
}

void detach_clause(Repl *repl, const LiveClause *clause)
{
    Input *input = clause->input;
    size_t siblings = 0, index = clause - repl->clauses.at;
    EACH (other, repl->clauses)
        siblings += other->input == input;
    EACH (loaded, input->run->loaded)
        if (loaded->unit->clause == clause->index)
            run_detach(input->run, loaded);
    if (siblings == 1) {
        end_input(repl, input);
        return;
    }
    memmove(repl->clauses.at + index, clause + 1, (--repl->clauses.count - index) * sizeof *clause);
}

void run_input(Repl *repl, Arena *arena, const Source *source, Syntax syntax)
{
    App *app = repl->app;
    Snapshot snapshot = take_snapshot(&app->workspace);
    Node *items = app_parse(app, source, syntax);
    Program *program =
        app_compile(app, items && syntax == SYNTAX_STATEMENTS ? as_script(app, items) : items);
    Arena *resources = arena_new(); // what the run holds in the kernel goes when the run does
    Run *run = program ? run_open(&app->session, resources, program) : NULL;
    session_drain(&app->session);
    if (!run) {
        restore(&app->workspace, &snapshot);
        arena_free(resources);
        arena_free(arena);
        return;
    }
    Input *input = NEW(arena, Input, arena, run, establish(app, &snapshot));
    if (input->defines)
        arena_defer(app->arena, release_arena, arena);
    if (syntax == SYNTAX_SCRIPT)
        remember_definitions(repl, source, items);
    size_t before = repl->clauses.count;
    number_clauses(repl, input);
    run_start(run);
    if (repl->clauses.count == before)
        end_input(repl, input);
}

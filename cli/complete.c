// Tab completion. It asks the providers and the checker, so it knows what they know.
#include <ctype.h>
#include <glob.h>
#include <stdlib.h>

#include "cli/repl.h"
#include "system/kallsyms.h"

typedef struct {
    App *app;
    Arena *arena;
    const char *prefix;
    Strings words;
} Completion;

static void offer(Completion *completion, const char *word)
{
    if (word && starts_with(word, completion->prefix))
        PUSH(completion->arena, completion->words, word);
}

static void offer_all(Completion *completion, Strings words)
{
    EACH (word, words)
        offer(completion, *word);
}

// `before` and `after` go around each name; a folder gets a slash in place of `after`.
static void offer_files(Completion *completion, const char *before, const char *after)
{
    glob_t found;
    const char *pattern =
        arena_printf(completion->arena, "%s*", completion->prefix + strlen(before));
    size_t count = glob(pattern, GLOB_MARK, NULL, &found) ? 0 : found.gl_pathc;
    for (size_t i = 0; i < count; i++)
        offer(completion, arena_printf(completion->arena, "%s%s%s", before, found.gl_pathv[i],
                                       ends_with(found.gl_pathv[i], "/") ? "" : after));
    globfree(&found);
}

static Sites sites_matching(Completion *completion, const char *pattern)
{
    Finder finder = {completion->app->system, completion->arena,
                     completion->app->options.invocation.pid, false, true};
    probe_find(&finder, pattern);
    return finder.sites;
}

static void offer_probes(Completion *completion)
{
    Arena *arena = completion->arena;
    Strings parts = probe_split(arena, completion->prefix);
    const Provider *provider = provider_named(parts.at[0]);
    if (parts.count == 1) {
        for (size_t i = 0; i < provider_count; i++)
            offer(completion,
                  arena_printf(arena, providers[i]->most_parts ? "%s:" : "%s", providers[i]->name));
        EACH (function, *kernel_functions(completion->app->system))
            offer(completion, function->name);
        return;
    }
    if (provider && parts.count == 2 && strstr(provider->forms, "BINARY")) {
        offer_files(completion, arena_printf(arena, "%s:", parts.at[0]), ":");
        return;
    }
    // The site's name has the provider, module and path in full; the word keeps what was typed.
    const char *head = arena_strndup(arena, completion->prefix,
                                     strrchr(completion->prefix, ':') + 1 - completion->prefix);
    Sites sites = sites_matching(completion, arena_printf(arena, "%s*", completion->prefix));
    EACH (site, sites) {
        Strings full = probe_split(arena, (*site)->listed ? (*site)->listed : (*site)->probe);
        bool is_partial = parts.count <= provider->least_parts && parts.count < full.count;
        offer(completion, arena_printf(arena, "%s%s%s", head,
                                       is_partial ? full.at[parts.count - 1] : (*site)->function,
                                       is_partial ? ":" : ""));
    }
}

static void offer_values(Completion *completion)
{
    const Workspace *workspace = &completion->app->workspace;
    EACH (builtin, workspace->library->builtins)
        offer(completion, (*builtin)->flags & BUILTIN_VALUE
                              ? (*builtin)->name
                              : arena_printf(completion->arena, "%s(", (*builtin)->name));
    EACH (macro, workspace->definitions.macros)
        offer(completion, macro->node->text);
    EACH (map, workspace->definitions.maps)
        offer(completion, (*map)->name);
}

static void offer_parameters(Completion *completion, const char *probe)
{
    Sites sites = probe ? sites_matching(completion,
                                         strchr(probe, ':')
                                             ? probe
                                             : arena_printf(completion->arena, "kprobe:%s", probe))
                        : (Sites){0};
    for (size_t i = 0; i < sites.count && i < 256; i++)
        EACH (parameter,
              site_signature(completion->app->system, completion->arena, sites.at[i])->parameters)
            offer(completion, parameter->name);
}

// Where the operand that ends at `end` starts: names, members and whole brackets.
static size_t operand_start(const char *line, size_t end)
{
    int depth = 0;
    for (; end; end--) {
        char c = line[end - 1];
        depth += (c == ')' || c == ']') - (c == '(' || c == '[');
        bool is_arrow =
            (c == '>' && end > 1 && line[end - 2] == '-') || (c == '-' && line[end] == '>');
        if (depth < 0 ||
            (!depth && !isalnum((unsigned char)c) && !strchr("_.$@([", c) && !is_arrow))
            break;
    }
    return end;
}

static void offer_members(Completion *completion, const char *line, size_t end, const char *probe)
{
    Arena *arena = completion->arena;
    size_t start = operand_start(line, end), head = strcspn(line, "{");
    const char *owner = arena_strndup(arena, line + start, end - start);
    if (same(owner, "args")) {
        offer_parameters(completion, probe);
        return;
    }
    // Inside the action, the clause's fetches are known too.
    const char *clause = probe
                             ? arena_printf(arena, "%s%s", strchr(probe, ':') ? "" : "kprobe:",
                                            head < start ? arena_strndup(arena, line, head) : probe)
                             : "begin";
    const Type *type = type_of_text(completion->app, arena_printf(arena, "%s {}", clause), owner);
    diag_rewind(&completion->app->diagnostics, 0);
    type = type && type->kind == TY_POINTER ? type->target : type;
    Strings names =
        type && same(type->alias, "ktime_t") ? split(arena, "tv_sec tv_nsec", " ") : (Strings){0};
    if (type && (type->kind == TY_STRUCT || type->kind == TY_TUPLE))
        type_field_names(arena, type, &names);
    offer_all(completion, names);
}

static size_t word_start(const char *line, const char *punctuation)
{
    size_t start = strlen(line);
    while (start &&
           (isalnum((unsigned char)line[start - 1]) || strchr(punctuation, line[start - 1])))
        start--;
    return start;
}

static size_t complete_code(Completion *completion, const char *line)
{
    size_t start = word_start(line, "_:/.-+@"), before = start;
    while (before && line[before - 1] == ' ')
        before--;
    bool is_clause = classify_input(completion->app, line) == SYNTAX_SCRIPT;
    bool at_probe = !before || (line[before - 1] == ',' && is_clause && !strpbrk(line, "{("));
    if (at_probe && (strchr(line + start, ':') || !strpbrk(line + start, ".-@"))) {
        completion->prefix = line + start;
        offer_probes(completion);
        if (!before)
            offer_values(completion);
        return start;
    }
    const char *probe =
        is_clause ? arena_strndup(completion->arena, line, strcspn(line, " ,{")) : NULL;
    start = word_start(line, "_@$");
    completion->prefix = line + start;
    size_t connector = start && line[start - 1] == '.'
                           ? 1
                           : 2 * (start > 1 && starts_with(line + start - 2, "->"));
    if (connector) {
        offer_members(completion, line, start - connector, probe);
        return start;
    }
    offer_parameters(completion, probe);
    if (!completion->words.count || !probe || strpbrk(line, "{("))
        offer_values(completion);
    return start;
}

Strings complete(App *app, const char *line, size_t *start)
{
    Completion completion = {app, app->workspace.arena, line, {0}};
    size_t skipped = *line == ':' ? strcspn(line, " ") : 0;
    skipped += strspn(line + skipped, " ");
    *start = 0;
    if (*line == ':' && !strchr(line, ' ')) {
        offer_all(&completion, command_names(completion.arena));
    } else if (starts_with(line, ":load") || starts_with(line, ":save")) {
        completion.prefix = line + (*start = skipped);
        offer_files(&completion, "", "");
    } else {
        *start = skipped + complete_code(&completion, line + skipped);
    }
    SORT(completion.words, compare_strings);
    size_t kept = 0;
    EACH (word, completion.words)
        if (!kept || !same(*word, completion.words.at[kept - 1]))
            completion.words.at[kept++] = *word;
    completion.words.count = kept;
    return completion.words;
}

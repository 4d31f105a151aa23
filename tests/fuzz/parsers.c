// The libFuzzer target: each input goes through every parser of sonde's own. Nothing is attached.
#include "cli/app.h"
#include "stdlib/stdlib.h"
#include "system/tracefs.h"

// Scripts are type-checked too, unless that would start clang or search the machine.
static void check_if_self_contained(Arena *arena, Workspace *workspace, const Node *items)
{
    EACH (item, items->children) {
        if ((*item)->kind == N_C_TEXT || (*item)->kind == N_IMPORT)
            return;
        if ((*item)->kind == N_CLAUSE)
            EACH (probe, child(*item, CLAUSE_PROBES)->children)
                (*probe)->text = "begin";
    }
    workspace->arena = arena;
    check_script(workspace, items);
}

static void parse_script(Arena *arena, System *system, const char *text, size_t size)
{
    Diagnostics diagnostics = {.arena = arena};
    Invocation invocation = {0};
    Workspace workspace = {arena, system, standard_library(arena, ""), &invocation, &diagnostics};
    workspace_begin(&workspace);
    const Source *source = source_new(arena, "input", text, size);
    Text out = {0};
    parse(arena, source, SYNTAX_STATEMENTS, workspace_oracle(&workspace), &diagnostics);
    diag_rewind(&diagnostics, 0);
    if (format_script(arena, source, workspace_oracle(&workspace), &out, &diagnostics))
        check_if_self_contained(
            arena, &workspace,
            parse(arena, source, SYNTAX_SCRIPT, workspace_oracle(&workspace), &diagnostics));
    EACH (diagnostic, diagnostics.list)
        diag_render(&out, diagnostic, false);
    text_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static System *system;
    if (!system)
        system = system_new(arena_new());
    Arena *arena = arena_new();
    char *text = arena_strndup(arena, (const char *)data, size);
    const char *symbol = NULL;
    parse_script(arena, system, text, size);
    format_parse(arena, text, &(Format){0});
    section_to_head(arena, text);
    host_arch.parse_operand(arena, text, &(Piece){0}, &symbol);
    if (!strchr(text, '/'))
        perf_event_parse(system, arena, text, &(PerfEvent){0});
    Strings parts = probe_split(arena, text);
    if (is_word_in(parts.at[0], "i p s h w self interval profile software hardware watchpoint") &&
        !strchr(text, '/'))
        probe_find(&(Finder){system, arena}, text);
    tracefs_parse_format(arena, text, &(EventFormat){0});
    arena_free(arena);
    return 0;
}

// -l: probes, their arguments, and kernel types.
#include <unistd.h>

#include "base/sort.h"
#include "cli/app.h"
#include "system/btf.h"

static void describe_members(Arena *arena, const Type *type, Text *out, int indent)
{
    EACH (field, *type_fields(type)) {
        const Type *member = field->type;
        bool is_anonymous = member->kind == TY_STRUCT && !member->alias &&
                            ends_with(member->name, "}") && indent < 128;
        text_repeat(out, ' ', indent);
        if (is_anonymous) {
            text_add(out, member->is_union ? "union {\n" : "struct {\n");
            describe_members(arena, member, out, indent + 8);
            text_printf(out, "%*s}%s%s;\n", indent, "", *field->name ? " " : "", field->name);
            continue;
        }
        const char *spelling = type_describe_c(arena, member);
        int base = (int)strcspn(spelling, "[");
        text_printf(out, "%.*s%s%s%s", base, spelling, spelling[base - 1] == '*' ? "" : " ",
                    field->name, spelling + base);
        if (field->bit_width)
            text_printf(out, ": %u", field->bit_width);
        text_add(out, ";\n");
    }
}

void describe_type(Arena *arena, const Type *type, Text *out)
{
    if (type->kind != TY_STRUCT && !type->enumerators.count) {
        text_printf(out, "%s\n", type_describe_c(arena, type));
        return;
    }
    text_printf(out, "%s {\n", type->name);
    describe_members(arena, type, out, 8);
    EACH (enumerator, type->enumerators)
        text_printf(out, "        %s = %ld,\n", enumerator->name, enumerator->value);
    text_add(out, "};\n");
}

static void describe_parameter(Arena *arena, const Parameter *parameter, Text *out)
{
    if (parameter->declaration)
        text_printf(out, "    %s\n", parameter->declaration);
    else
        text_printf(out, "    %s %s\n", type_describe_c(arena, parameter->type), parameter->name);
}

static const char *listed_name(const void *item)
{
    const Site *site = item;
    return site->listed ? site->listed : site->probe;
}

static void list_sites(App *app, const Sites *sites, bool verbose, Text *out)
{
    Arena *arena = app->workspace.arena;
    Ranked *order = arena_alloc(arena, sites->count * sizeof *order);
    for (size_t i = 0; i < sites->count; i++)
        order[i].item = sites->at[i];
    sort_by_text(order, sites->count, listed_name);
    for (size_t i = 0; i < sites->count; i++) {
        Site *site = (Site *)order[i].item;
        if (i && same(listed_name(order[i - 1].item), listed_name(site)))
            continue;
        text_add(out, listed_name(site));
        text_char(out, '\n');
        if (!verbose)
            continue;
        EACH (parameter, site_signature(app->system, arena, site)->parameters)
            describe_parameter(arena, parameter, out);
        Parameter result = site->provider->result ? site->provider->result(app->system, arena, site)
                                                  : (Parameter){0};
        if (result.type)
            describe_parameter(arena, &result, out);
    }
}

static void list_types(App *app, const char *pattern, bool verbose, Text *out)
{
    Arena *arena = app->workspace.arena;
    Strings names = kernel_type_names(app->system, arena, pattern);
    if (!names.count && kernel_type(app->system, NULL, pattern)) // of a module
        PUSH(arena, names, pattern);
    EACH (name, names) {
        if (verbose)
            describe_type(arena, kernel_type(app->system, NULL, *name), out);
        else
            text_printf(out, "%s\n", *name);
    }
}

void list_probes(App *app, const char *patterns, bool verbose, Text *out)
{
    Arena *arena = app->workspace.arena;
    const Invocation *invocation = &app->options.invocation;
    Strings each = split(arena, patterns, starts_with(patterns, "pmu:") ? "" : ",");
    size_t before = out->length;
    const char *reason = NULL;
    EACH (item, each) {
        const char *pattern = *item + strspn(*item, " \n");
        Finder finder = {app->system, arena, invocation->pid, invocation->unsafe, true};
        if (starts_with(pattern, "struct ") || starts_with(pattern, "union ") ||
            starts_with(pattern, "enum "))
            list_types(app, pattern, verbose, out);
        else
            probe_find(&finder, pattern);
        list_sites(app, &finder.sites, verbose, out);
        reason = finder.error ? finder.error : finder.missing;
    }
    if (out->length == before)
        diag_error(&app->diagnostics, NOWHERE, "nothing matches %s%s%s", patterns,
                   reason ? ": " : "", reason ? reason : "");
}

int list_task(App *app, Text *out)
{
    Options *options = &app->options;
    const char *subject = options->file ? options->file : "*";
    options->invocation.mode = MODE_LIST;
    app->system->only_lists = true;
    bool is_script = options->text || same(subject, "-") || !access(subject, R_OK);
    if (is_script) {
        Sites sites = {0};
        const Node *items = app_parse(app, app_source(app), SYNTAX_SCRIPT);
        if (items && find_script_sites(&app->workspace, items, &sites))
            list_sites(app, &sites, options->invocation.verbose, out);
    } else if (ends_with(subject, ".bt")) {
        diag_warning(&app->diagnostics, NOWHERE,
                     "there is no file %s, and no probe has such a name", subject);
    } else {
        list_probes(app, subject, options->invocation.verbose, out);
    }
    return 0;
}

// What sonde says about itself. Help on builtins and providers comes from their tables.
#include <bpf/libbpf.h>
#include <llvm/Config/llvm-config.h>
#include <sys/utsname.h>

#include "cli/app.h"
#include "stdlib/stdlib.h"
#include "system/btf.h"
#include "system/features.h"
#include "system/tracefs.h"

void print_info(App *app, Text *out)
{
    struct utsname kernel;
    uname(&kernel);
    text_printf(out,
                "System\n  OS: %s %s\n  Arch: %s\n\nBuild\n  version: " SONDE_VERSION
                "\n  LLVM: " LLVM_VERSION_STRING "\n  libbpf: %s\n  clang: " CLANG_PROGRAM
                "\n\nKernel features\n",
                kernel.sysname, kernel.release, kernel.machine, libbpf_version_string());
    text_printf(out, "  btf: %s\n  tracepoint: %s\n", kernel_btf(app->system, NULL) ? "yes" : "no",
                tracefs_events(app->system)->count ? "yes" : "no");
    for (int feature = 0; feature < FEATURE_COUNT; feature++)
        text_printf(out, "  %s: %s\n", feature_name(feature),
                    feature_present(app->system, feature) ? "yes" : "no");
    if (!may_trace())
        diag_warning(&app->diagnostics, NOWHERE,
                     "without root, the kernel refuses the trials that find most features");
}

void print_reference(App *app, Text *out)
{
    const char *heading = "\n## %s\n\n| Builtin | Meaning |\n| --- | --- |\n";
    text_add(out, "# Builtins\n\n`sonde --builtins` prints this page from the tables in `stdlib/`. "
                  "Brackets mark optional arguments.\n");
    for (size_t i = 0; i < family_count; i++) {
        if (families[i]->title)
            text_printf(out, heading, families[i]->title);
        for (const Builtin *row = families[i]->rows; row < families[i]->rows + families[i]->count;
             row++)
            if (!(row->flags & BUILTIN_HIDDEN))
                text_printf(out, "| `%s` | %s%s |\n", row->signature, row->help,
                            row->flags & BUILTIN_UNSAFE ? " Needs `--unsafe`." : "");
    }
    text_printf(out, heading, "Macros of the prelude");
    MacroHelps macros = prelude_help(app->arena);
    EACH (macro, macros)
        text_printf(out, "| `%s` | %s |\n", macro->signature, macro->help);
}

bool print_help_on(App *app, const char *name, Text *out)
{
    size_t before = out->length;
    EACH (builtin, app->workspace.library->builtins)
        if (same((*builtin)->name, name) ||
            *builtin == find_builtin(&app->workspace, name, &(uint64_t){0}))
            text_printf(out, "%s\n    %s\n", (*builtin)->signature, (*builtin)->help);
    MacroHelps macros = prelude_help(app->workspace.arena);
    EACH (macro, macros)
        if (same(macro->name, name))
            text_printf(out, "%s\n    %s\n", macro->signature, macro->help);
    if (provider_named(name))
        text_printf(out, "%s\n", provider_named(name)->forms);
    return out->length > before;
}

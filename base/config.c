#include "base/config.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

typedef struct {
    const char *name;
    size_t offset;
    const char *const *choices; // the value is an index into these
    uint64_t least, most;       // or a number in this range; a string if both are zero
} Setting;

static const char *const booleans[] = {"false", "true", NULL};
static const char *const stack_modes[] = {"bpftrace", "perf", "raw", "build_id", NULL};
static const char *const missing[] = {"error", "warn", "ignore", NULL};
static const char *const unstable[] = {"enable", "warn", "error", NULL};
static const char *const caches[] = {"per_pid", "per_program", "none", NULL};
static const char *const licenses[] = {
    "GPL",          "GPL v2", "GPL and additional rights", "Dual BSD/GPL", "Dual MIT/GPL",
    "Dual MPL/GPL", NULL,
};

#define FIELD(field) .name = #field, .offset = offsetof(Config, field)
#define ACCEPTED(setting) .name = #setting, .offset = offsetof(Config, without_effect)

static const Setting settings[] = {
    {FIELD(cpp_demangle), .choices = booleans},
    {FIELD(license), .choices = licenses},
    {FIELD(log_size), .least = 1, .most = 1 << 29},
    {FIELD(max_bpf_progs), .least = 1, .most = UINT32_MAX},
    {FIELD(max_cat_bytes), .most = 1 << 30},
    {FIELD(max_map_keys), .least = 1, .most = 1 << 27},
    {FIELD(max_probes), .least = 1, .most = UINT32_MAX},
    {FIELD(max_strlen), .least = 1, .most = LONGEST_STRING},
    {FIELD(missing_probes), .choices = missing},
    {FIELD(perf_rb_pages), .least = 1, .most = 1 << 18},
    {FIELD(print_maps_on_exit), .choices = booleans},
    {FIELD(show_debug_info), .choices = booleans},
    {FIELD(stack_mode), .choices = stack_modes},
    {FIELD(str_trunc_trailer)},
    {FIELD(unstable_dw_ustack), .choices = unstable},
    {FIELD(unstable_tseries), .choices = unstable},
    {ACCEPTED(cache_user_symbols), .choices = caches},
    {ACCEPTED(lazy_symbolication), .choices = booleans},
    {ACCEPTED(on_stack_limit), .most = UINT32_MAX},
    {ACCEPTED(max_type_res_iterations), .most = UINT32_MAX},
    {ACCEPTED(unstable_addr), .choices = unstable},
    {ACCEPTED(unstable_import), .choices = unstable},
    {ACCEPTED(unstable_import_statement), .choices = unstable},
    {ACCEPTED(unstable_macro), .choices = unstable},
    {ACCEPTED(unstable_map_decl), .choices = unstable},
    {ACCEPTED(unstable_typeinfo), .choices = unstable},
};

Config config_defaults(void)
{
    return (Config){
        .cpp_demangle = true,
        .log_size = 1000000,
        .max_bpf_progs = 1024,
        .max_cat_bytes = 10240,
        .max_strlen = 1024,
        .print_maps_on_exit = true,
        .show_debug_info = true,
        .str_trunc_trailer = "..",
    };
}

static int find_choice(const char *const *choices, const char *value)
{
    for (int i = 0; choices[i]; i++)
        if (!strcasecmp(choices[i], value))
            return i;
    if (choices != booleans && choices != unstable)
        return -1;
    bool yes = is_word_in(value, "1 true on yes"), no = is_word_in(value, "0 false off no");
    if (!yes && !no)
        return -1;
    return choices == booleans ? yes : (yes ? UNSTABLE_ENABLE : UNSTABLE_ERROR);
}

static bool apply(Config *config, const Setting *setting, const char *value, Span span,
                  Diagnostics *diagnostics)
{
    uint64_t *number = (uint64_t *)((char *)config + setting->offset);
    if (setting->choices) {
        int choice = find_choice(setting->choices, value);
        *number = choice < 0 ? 0 : choice;
        if (choice >= 0)
            return true;
        Text valid = {0};
        for (int i = 0; setting->choices[i]; i++)
            text_printf(&valid, "%s%s", i ? ", " : "", setting->choices[i]);
        return diag_error(diagnostics, span, "%s cannot be '%s'; it takes one of: %s",
                          setting->name, value, text_finish(&valid, diagnostics->arena));
    }
    if (!setting->most)
        config->str_trunc_trailer = value;
    else if (!parse_number(value, number) || *number < setting->least || *number > setting->most)
        return diag_error(diagnostics, span, "%s cannot be '%s'; it takes a number from %lu to %lu",
                          setting->name, value, setting->least, setting->most);
    return true;
}

bool config_set(Config *config, const char *name, const char *value, Span span,
                Diagnostics *diagnostics)
{
    Nearest nearest = {.wanted = strncasecmp(name, "BPFTRACE_", 9) ? name : name + 9};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (!strcasecmp(nearest.wanted, settings[i].name))
            return apply(config, &settings[i], value, span, diagnostics);
        nearest_consider(&nearest, settings[i].name);
    }
    diag_error(diagnostics, span, "there is no setting called '%s'", name);
    diag_suggest(diagnostics, &nearest);
    return false;
}

bool config_read_environment(Config *config, Diagnostics *diagnostics)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        char *variable = arena_printf(diagnostics->arena, "BPFTRACE_%s", settings[i].name);
        for (char *c = variable; *c; c++)
            *c = (char)toupper(*c);
        const char *value = getenv(variable);
        if (value && !apply(config, &settings[i], value, NOWHERE, diagnostics)) {
            diag_hint(diagnostics, "the value comes from the environment variable %s", variable);
            return false;
        }
    }
    return true;
}

const char *config_license(const Config *config)
{
    return licenses[config->license];
}

int config_stack_mode(const char *name)
{
    return find_choice(stack_modes, name);
}

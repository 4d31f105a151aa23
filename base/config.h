// The settings that a script's `config` block or a BPFTRACE_* environment variable can change.
#pragma once

#include "base/diag.h"

enum { MISSING_ERROR, MISSING_WARN, MISSING_IGNORE };
enum { UNSTABLE_ENABLE, UNSTABLE_WARN, UNSTABLE_ERROR };

typedef struct {
    uint64_t cpp_demangle, log_size, max_bpf_progs, max_cat_bytes, max_strlen;
    uint64_t max_map_keys, max_probes, perf_rb_pages; // zero unless set
    uint64_t missing_probes, print_maps_on_exit, show_debug_info, stack_mode;
    uint64_t unstable_tseries, unstable_dw_ustack, license;
    uint64_t without_effect; // settings that tune what sonde decides by itself
    const char *str_trunc_trailer;
} Config;

enum { LONGEST_STRING = 1 << 16 };

Config config_defaults(void);
bool config_set(Config *config, const char *name, const char *value, Span span,
                Diagnostics *diagnostics);
// The environment takes precedence over a script, so apply it last.
bool config_read_environment(Config *config, Diagnostics *diagnostics);
const char *config_license(const Config *config);
// The StackMode with this name, or -1.
int config_stack_mode(const char *name);

// The probes that sonde itself fires: begin, end, self, test and bench.
#include <signal.h>

#include "probes/probe.h"

#define RUN_BY_SONDE(name, when) \
    static const Mechanism name##_mechanism = {.program_type = BPF_PROG_TYPE_RAW_TRACEPOINT, \
                                               .trigger = (when)}

RUN_BY_SONDE(begin, TRIGGER_BEGIN);
RUN_BY_SONDE(end, TRIGGER_END);
RUN_BY_SONDE(signal, TRIGGER_SIGNAL);
RUN_BY_SONDE(test, TRIGGER_TEST);
RUN_BY_SONDE(bench, TRIGGER_BENCH);

static void find_moment(Finder *finder)
{
    finder_add(finder, same(finder->provider->name, "begin") ? &begin_mechanism : &end_mechanism,
               NULL, "%s", "");
}

static void find_signal(Finder *finder)
{
    const char *name = finder_part(finder, 1);
    if (!same(finder_part(finder, 0), "signal") || !is_word_in(name, "SIGUSR1 SIGUSR2"))
        finder->error = "the self probes are self:signal:SIGUSR1 and self:signal:SIGUSR2";
    else
        finder_add(finder, &signal_mechanism, NULL, ":signal:%s", name)->number =
            same(name, "SIGUSR1") ? SIGUSR1 : SIGUSR2;
}

static void find_named(Finder *finder)
{
    const char *name = finder_part(finder, 0);
    if (!has_wildcard(name))
        finder_add(finder,
                   same(finder->provider->name, "test") ? &test_mechanism : &bench_mechanism, name,
                   ":%s", name);
}

const Provider begin_provider = {"begin", .forms = "begin", .has_no_event = true,
                                 .find = find_moment};
const Provider end_provider = {"end", .forms = "end", .has_no_event = true, .find = find_moment};
const Provider self_provider = {"self", .forms = "self:signal:SIGUSR1", 2,
                                2,      .has_no_event = true,           .find = find_signal};
const Provider test_provider = {"test", .forms = "test:NAME", 1,
                                1,      .has_no_event = true, .find = find_named};
const Provider bench_provider = {"bench", .forms = "bench:NAME", 1,
                                 1,       .has_no_event = true,  .find = find_named};

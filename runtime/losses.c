// What went uncounted or unprinted: said once when it starts, and in full at the end.
#include <bpf/bpf.h>
#include <sys/param.h>
#include <time.h>

#include "runtime/session.h"
#include "system/features.h"

static const char missed_message[] =
    "the kernel skipped a hit, because it came inside another tracing program or a map operation, "
    "or because too many calls were waiting to return";

static const char uncounted_message[] =
    "the kernel skipped a hit that came inside another tracing program; before Linux 6.7 it keeps "
    "no count";
static const char samples_message[] =
    "a sample was due and was missed: the kernel skips one inside another tracing program, and "
    "when it throttles or delays the event";

// The `missed` fields of struct bpf_link_info, which the oldest supported headers lack.
static uint64_t link_misses(int link)
{
    enum { PERF_KPROBE = 3, PERF_KRETPROBE = 4 };
    uint64_t info[16] = {0};
    if (link < 0 || bpf_obj_get_info_by_fd(link, info, &(uint32_t){sizeof info}))
        return 0;
    uint32_t type = info[0], perf_type = info[2];
    if (type == BPF_LINK_TYPE_KPROBE_MULTI)
        return info[4];
    return type == BPF_LINK_TYPE_PERF_EVENT &&
                   (perf_type == PERF_KPROBE || perf_type == PERF_KRETPROBE)
               ? info[6]
               : 0;
}

static struct bpf_prog_info program_info(int program)
{
    struct bpf_prog_info info = {0};
    bpf_obj_get_info_by_fd(program, &info, &(uint32_t){sizeof info});
    return info;
}

static uint64_t count_runs(const Run *run, const Loaded *loaded)
{
    int cpus = system_cpus(run->session->system);
    uint64_t by_cpu[cpus], runs = 0;
    if (bpf_map_lookup_elem(loaded->runs, &(uint32_t){0}, by_cpu))
        return 0;
    for (int cpu = 0; cpu < cpus; cpu++)
        runs += by_cpu[cpu];
    return runs;
}

// The runs are read second, so that a sample in between is not taken for a missed one.
static uint64_t count_missed_samples(const Run *run, Loaded *loaded)
{
    SampleCount samples = sampling_count(&run->attacher, loaded->program);
    uint64_t runs = count_runs(run, loaded);
    loaded->has_uncounted_misses = samples.was_throttled;
    return samples.due > runs + samples.margin ? samples.due - runs : 0;
}

static uint64_t count_misses(const Run *run, Loaded *loaded)
{
    if (loaded->runs)
        return count_missed_samples(run, loaded);
    if (loaded->unit->mechanism->trigger == TRIGGER_TIMER)
        return __atomic_load_n(&loaded->missed_ticks, __ATOMIC_RELAXED);

    bool is_attached = loaded->link_count || loaded->is_chained;
    uint64_t misses = is_attached ? program_info(loaded->program).recursion_misses : 0;
    for (size_t i = 0; i < loaded->link_count; i++)
        misses += link_misses(run->attacher.links.at[loaded->first_link + i]);
    return misses;
}

void note_miss_baseline(Run *run)
{
    EACH (loaded, run->loaded)
        loaded->misses_at_start = count_misses(run, loaded);
    run->last_miss_check = system_clock(CLOCK_MONOTONIC);
}

void note_final_misses(Run *run)
{
    EACH (loaded, run->loaded) {
        if (!run->is_live || loaded->is_detached)
            continue;
        uint64_t misses = count_misses(run, loaded);
        loaded->misses = misses - MIN(misses, loaded->misses_at_start);
    }
}

bool misses_are_known(const Run *run, const Loaded *loaded)
{
    const Mechanism *mechanism = loaded->unit->mechanism;
    if (loaded->runs)
        return !loaded->has_uncounted_misses;

    return mechanism->exclusion != EXCLUDES_TRACING ||
           feature_present(run->session->system, FEATURE_MISS_COUNTS);
}

static Loss loss_of_counter(const Run *run, size_t index, bool is_total)
{
    const Counter *counter = &run->program->counters.at[index];
    return (Loss){*counter, run->state->counters[index], true, is_total};
}

static Loss loss_of_misses(const Run *run, const Loaded *loaded, uint64_t misses, bool is_total)
{
    Span span = loaded->unit->span;
    Counter what = {.kind = "missed",
                    .subject = span_text(run->arena, span),
                    .message = loaded->runs ? samples_message : missed_message,
                    .span = span};
    if (loaded->unit->mechanism->trigger == TRIGGER_TIMER)
        what.message =
            "a tick was skipped, because the timers' clauses take longer than their periods";
    return (Loss){.what = what, .count = misses, .is_known = true, .is_total = is_total};
}

// Moves what the maps have counted into the run's counters.
static void collect_map_losses(Run *run)
{
    for (size_t i = 0; i < run->maps.count; i++) {
        __u64 *losses = run->maps.at[i]->header->losses;
        for (int kind = 0; kind < LOSS_KINDS; kind++)
            if (losses[kind])
                run->state->counters[run->program->maps.at[i]->loss_counters[kind]] +=
                    __atomic_exchange_n(&losses[kind], 0, __ATOMIC_RELAXED);
    }
}

void report_new_losses(Run *run)
{
    collect_map_losses(run);
    for (size_t i = 0; i < run->program->counters.count; i++) {
        if (run->reported[i] || !run->state->counters[i] ||
            same(run->program->counters.at[i].kind, "hits"))
            continue;
        Loss loss = loss_of_counter(run, i, false);
        run->reported[i] = loss.count;
        output_loss(&run->session->output, &loss);
    }
    uint64_t now = system_clock(CLOCK_MONOTONIC);
    if (!run->is_live || now - run->last_miss_check < 1000000000)
        return;
    run->last_miss_check = now;
    note_final_misses(run);
    EACH (loaded, run->loaded) {
        if (loaded->misses && !loaded->miss_reported) {
            Loss loss = loss_of_misses(run, loaded, loaded->misses, false);
            output_loss(&run->session->output, &loss);
        }
        EACH (other, run->loaded)
            other->miss_reported |= loaded->misses && other->unit->clause == loaded->unit->clause;
    }
}

const Loaded *run_clause_stats(const Run *run, const Loaded *first, ClauseStats *stats)
{
    const Loaded *loaded = first;
    *stats = (ClauseStats){.name = span_text(run->arena, first->unit->span), .misses_known = true};
    for (;
         loaded < run->loaded.at + run->loaded.count && loaded->unit->clause == first->unit->clause;
         loaded++) {
        struct bpf_prog_info info =
            run->session->shows_stats ? program_info(loaded->program) : (struct bpf_prog_info){0};
        stats->sites += loaded->sites.count;
        if (loaded->unit->hit_counter >= 0 && loaded->sites.at == loaded->unit->sites.at)
            stats->hits += run->state->counters[loaded->unit->hit_counter];
        stats->runs += info.run_cnt;
        stats->nanoseconds += info.run_time_ns;
        stats->misses += loaded->misses;
        stats->misses_known &= misses_are_known(run, loaded);
    }
    return loaded;
}

void report_total_losses(Run *run)
{
    collect_map_losses(run);
    for (size_t i = 0; i < run->program->counters.count; i++) {
        Loss loss = loss_of_counter(run, i, true);
        if (loss.count && !same(loss.what.kind, "hits"))
            output_loss(&run->session->output, &loss);
    }

    // A kernel that counts no misses gets one line, however many clauses there are.
    Loss uncounted = {.what = {.kind = "missed", .message = uncounted_message}, .is_total = true};
    Text subjects = {0};
    for (const Loaded *next, *loaded = run->loaded.at;
         loaded && loaded < run->loaded.at + run->loaded.count; loaded = next) {
        ClauseStats stats;
        next = run_clause_stats(run, loaded, &stats);
        Loss loss = loss_of_misses(run, loaded, stats.misses, true);
        loss.is_known = stats.misses_known;
        if (!stats.misses_known && !loaded->runs && !stats.misses)
            text_printf(&subjects, "%s%s", subjects.length ? "; " : "", stats.name);
        else if (stats.misses || !stats.misses_known)
            output_loss(&run->session->output, &loss);
        if (run->session->shows_stats)
            run->session->output.format->stats(&run->session->output, &stats,
                                               loaded == run->loaded.at);
    }

    uncounted.what.subject = text_finish(&subjects, run->arena);
    if (*uncounted.what.subject)
        output_loss(&run->session->output, &uncounted);
}

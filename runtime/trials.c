// --test and --bench: running `test:` and `bench:` clauses, and reporting on them.
#include <time.h>

#include "runtime/session.h"

enum { BENCH_NANOSECONDS = 100000000 };

// What a test prints is shown only if it fails.
static bool run_test(Run *run, const Loaded *test)
{
    Output *output = &run->session->output;
    const char *name = test->sites.at[0]->function;
    output_printf(output, "test", "[ RUN      ] %s\n", name);
    output_flush(output);
    size_t errors = output->errors_printed;
    uint32_t result = 0;
    output->is_held = true;
    bool passed = !fire_program(test->program, &result) && !result;
    run_consume(run, SIZE_MAX);
    output->is_held = false;
    passed &= output->errors_printed == errors && !(run->state->exit_request & ~EXIT_REQUESTED);
    run->state->exit_request = 0;
    if (passed)
        output->pending.length = 0;
    output_printf(output, "test", "[%s] %s\n", passed ? "       OK " : "  FAILED  ", name);
    return passed;
}

bool run_tests(Run *run)
{
    size_t passed = 0, failed = 0;
    EACH (loaded, run->loaded)
        if (loaded->unit->mechanism->trigger == TRIGGER_TEST)
            ++*(run_test(run, loaded) ? &passed : &failed);
    Output *output = &run->session->output;
    output_printf(output, "test", "[  PASSED  ] %zu test%s.\n", passed, passed == 1 ? "" : "s");
    if (failed)
        output_printf(output, "test", "[  FAILED  ] %zu test%s.\n", failed, failed == 1 ? "" : "s");
    return !failed;
}

bool run_benchmarks(Run *run)
{
    Output *output = &run->session->output;
    Arena *arena = run->arena;
    VEC(Benchmark) results = {0};
    EACH (loaded, run->loaded) {
        uint64_t spent = 0, iterations = 0;
        while (loaded->unit->mechanism->trigger == TRIGGER_BENCH && spent < BENCH_NANOSECONDS &&
               !run->state->exit_request) {
            uint64_t start = system_clock(CLOCK_MONOTONIC);
            if (fire_program(loaded->program, NULL))
                return false;
            spent += system_clock(CLOCK_MONOTONIC) - start;
            iterations += BENCH_REPEATS;
            run_consume(run, SIZE_MAX);
        }
        if (iterations)
            PUSH(arena, results, {loaded->sites.at[0]->function, spent / iterations, iterations});
    }
    EACH (result, results)
        output->format->benchmark(output, result, result == results.at);
    return true;
}

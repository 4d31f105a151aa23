// The workload of the benchmark. An event is a setsockopt() that fails at once, and whose level
// and value are the key and the string that a script reads.
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { BATCH = 250, STACK_FANOUT = 100, LONGEST_WAIT_SECONDS = 900 };

typedef struct Step {
    void (*call)(const struct Step *rest);
} Step;

typedef struct {
    double event, control;
} Pair;

// Writable, so that its page is present when a probe reads it.
static char text[] = "/etc/sonde/bench.conf";

static void event(long key)
{
    syscall(SYS_setsockopt, -1, key, 0, text, 0);
}

// clang-format off
#define TEN(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7) X(n##8) X(n##9)
#define HUNDRED(X, n) TEN(X, n##0) TEN(X, n##1) TEN(X, n##2) TEN(X, n##3) TEN(X, n##4) \
    TEN(X, n##5) TEN(X, n##6) TEN(X, n##7) TEN(X, n##8) TEN(X, n##9)
#define THOUSAND(X) HUNDRED(X, 0) HUNDRED(X, 1) HUNDRED(X, 2) HUNDRED(X, 3) HUNDRED(X, 4) \
    HUNDRED(X, 5) HUNDRED(X, 6) HUNDRED(X, 7) HUNDRED(X, 8) HUNDRED(X, 9)
#define DEFINE_SITE(n) void site_##n(const Step *rest) { rest->call(rest + 1); }
#define LIST_SITE(n) {site_##n},

THOUSAND(DEFINE_SITE)
static const Step sites[] = {THOUSAND(LIST_SITE)};
// clang-format on

static void last_step(const Step *rest)
{
    (void)rest;
    event(0);
}

static double nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static double time_batch(long first, long size, long keys)
{
    double start = nanoseconds();
    for (long i = first; i < first + size; i++)
        keys ? event(i % keys) : (void)syscall(SYS_getsockopt, -1, 0, 0, text, 0);
    return (nanoseconds() - start) / size;
}

static int by_control(const void *a, const void *b)
{
    return (((const Pair *)a)->control > ((const Pair *)b)->control) -
           (((const Pair *)a)->control < ((const Pair *)b)->control);
}

static int by_ratio(const void *a, const void *b)
{
    double left = ((const Pair *)a)->event / ((const Pair *)a)->control,
           right = ((const Pair *)b)->event / ((const Pair *)b)->control;
    return (left > right) - (left < right);
}

typedef struct {
    long keys, events;
    _Atomic int is_done;
} Rival;

static void pin(long cpu)
{
    cpu_set_t only = {0};
    CPU_SET(cpu, &only);
    sched_setaffinity(0, sizeof only, &only);
}

static void *make_rival_events(void *context)
{
    Rival *rival = context;
    pin(0);
    for (; !rival->is_done; rival->events++)
        event(rival->events % rival->keys);
    return NULL;
}

// A shared machine changes speed from moment to moment. So each batch of events is set against a
// batch of a call that nothing traces, and only the quarter with the fastest controls counts.
static int time_events(long count, long keys, long earlier)
{
    long batches = count / BATCH, quiet = (batches + 3) / 4;
    // bpftrace's events cost more on the first CPU, where it has opened its perf event.
    pin(sysconf(_SC_NPROCESSORS_ONLN) - 1);
    time_batch(0, earlier, keys);

    Pair *pairs = calloc(batches, sizeof *pairs);
    if (!pairs)
        return 1;
    for (long i = 0; i < batches; i++)
        pairs[i] = (Pair){time_batch(earlier + i * BATCH, BATCH, keys), time_batch(0, BATCH, 0)};
    qsort(pairs, batches, sizeof *pairs, by_control);
    qsort(pairs, quiet, sizeof *pairs, by_ratio);
    Pair median = pairs[quiet / 2];
    fprintf(stderr, "load: %.2f ns per control\nload: %.5f controls per event\n", median.control,
            median.event / median.control);
    free(pairs);
    return 0;
}

static int make_events(long count, long keys)
{
    time_batch(0, count, keys);
    return 0;
}

static int call_sites(void)
{
    const Step end = {last_step};
    for (size_t i = 0; i < sizeof sites / sizeof *sites; i++)
        sites[i].call(&end);
    return 0;
}

static int wait_for_tracer(void)
{
    alarm(LONGEST_WAIT_SECONDS);
    pause();
    return 0;
}

// Stays alive afterwards, so that every tracer can still read its symbols.
static int make_stacks(void)
{
    for (int i = 0; i < STACK_FANOUT * STACK_FANOUT; i++) {
        const Step rest[] = {sites[i % STACK_FANOUT], {last_step}};
        sites[i / STACK_FANOUT].call(rest);
    }
    return wait_for_tracer();
}

// Far enough apart for the tracer to fall asleep, and at no fixed point of its timers.
static int make_rare_events(long count)
{
    for (long i = 0; i < count; i++) {
        usleep(100000 + 37000 * i);
        event(i);
    }
    return wait_for_tracer();
}

// A tracer starts its command once it has attached, so this line marks that moment.
static int announce(void)
{
    event(0);
    puts("ready");
    fflush(stdout);
    return wait_for_tracer();
}

// A process inherits its parent's peak memory, so a small one has to be the parent.
static int report_peak(char **command)
{
    pid_t child = fork();
    if (child == 0) {
        execvp(command[0], command);
        perror(command[0]);
        _exit(127);
    }
    int status;
    struct rusage usage;
    if (child < 0 || wait4(child, &status, 0, &usage) < 0)
        return 1;
    fprintf(stderr, "load: %ld KiB at peak\n", usage.ru_maxrss);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

// Another CPU makes events with the same keys all the while.
static int time_shared_events(long count, long keys)
{
    Rival rival = {.keys = keys};
    pthread_t thread;
    if (pthread_create(&thread, NULL, make_rival_events, &rival))
        return 1;

    int status = time_events(count, keys, 0);
    rival.is_done = 1;
    pthread_join(thread, NULL);
    fprintf(stderr, "load: %ld rival events\n", rival.events);
    return status;
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    if (strcmp(mode, "events") == 0 && argc == 4 && atol(argv[3]) > 0)
        return make_events(atol(argv[2]), atol(argv[3]));
    if (strcmp(mode, "timed") == 0 && argc == 5 && atol(argv[2]) >= BATCH && atol(argv[3]) > 0)
        return time_events(atol(argv[2]), atol(argv[3]), atol(argv[4]));
    if (strcmp(mode, "shared") == 0 && argc == 4 && atol(argv[2]) >= BATCH && atol(argv[3]) > 0)
        return time_shared_events(atol(argv[2]), atol(argv[3]));
    if (strcmp(mode, "rare") == 0 && argc == 3)
        return make_rare_events(atol(argv[2]));
    if (strcmp(mode, "sites") == 0)
        return call_sites();
    if (strcmp(mode, "stacks") == 0)
        return make_stacks();
    if (strcmp(mode, "socket") == 0)
        return close(socket(AF_INET, SOCK_STREAM, 0)) != 0;
    if (strcmp(mode, "ready") == 0)
        return announce();
    if (strcmp(mode, "peak") == 0 && argc > 2)
        return report_peak(argv + 2);
    fputs("usage: load events|shared COUNT KEYS|timed COUNT KEYS EARLIER|rare COUNT|sites|stacks|"
          "socket|ready|peak COMMAND...\n",
          stderr);
    return 2;
}

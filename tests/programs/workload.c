// Makes system calls whose arguments and number the tests know: workload MODE [ARGUMENTS].
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096 };

static long amount;

static long number(const char *text)
{
    return text ? strtol(text, NULL, 0) : 0;
}

static void pin(long cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu % sysconf(_SC_NPROCESSORS_ONLN), &set);
    sched_setaffinity(0, sizeof set, &set);
}

// lseek on a bad descriptor is cheap, and carries a number: 0, 1, 2 and so on.
static void *seek_often(void *cpu)
{
    pin(*(long *)cpu);
    for (long i = 0; i < amount; i++)
        syscall(SYS_lseek, -1, i, *(long *)cpu);
    return NULL;
}

// Two threads make each call at nearly the same moment.
static void *seek_in_step(void *cpu)
{
    static long arrivals;
    pin(*(long *)cpu);
    for (long i = 0; i < amount; i++) {
        __atomic_add_fetch(&arrivals, 1, __ATOMIC_SEQ_CST);
        while (__atomic_load_n(&arrivals, __ATOMIC_SEQ_CST) < 2 * (i + 1))
            sched_yield();
        syscall(SYS_lseek, -1, i, *(long *)cpu);
    }
    return NULL;
}

__attribute__((noinline)) static void *nap(void *unused)
{
    struct timespec time = {amount / 1000000000, amount % 1000000000};
    syscall(SYS_nanosleep, &time, NULL);
    return unused;
}

__attribute__((noinline)) void scratch_target(const char *text)
{
    __asm__ volatile("" : : "r"(text) : "memory");
}

static void *call_often(void *index)
{
    char text[200];
    memset(text, 'a' + (int)*(long *)index, sizeof text);
    text[sizeof text - 1] = '\0';
    pin(0);
    for (long i = 0; i < amount; i++)
        scratch_target(text);
    return NULL;
}

static pthread_barrier_t bottom;

__attribute__((noinline)) void descend(long depth)
{
    depth > 1 ? descend(depth - 1) : (void)pthread_barrier_wait(&bottom);
    __asm__ volatile("" : : : "memory");
}

static void *dive(void *unused)
{
    descend(amount);
    return unused;
}

static void in_threads(void *(*work)(void *), long count)
{
    static pthread_t threads[1024];
    static long indexes[1024];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 16);
    for (long i = 0; i < count; i++) {
        indexes[i] = i;
        pthread_create(&threads[i], &small, work, &indexes[i]);
    }
    for (long i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static void known_calls(void)
{
    char buffer[77], path[] = "/no/such/file"; // on the stack, so that its page is present
    int zero = open("/dev/zero", O_RDONLY), size = 12345;
    syscall(SYS_read, zero, buffer, sizeof buffer);
    syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_NOFOLLOW);
    syscall(SYS_openat, AT_FDCWD, 8, O_RDONLY | O_NOFOLLOW);
    syscall(SYS_mmap, NULL, 3 * PAGE, PROT_READ, MAP_PRIVATE, zero, 7 * PAGE);
    setsockopt(socket(AF_INET, SOCK_DGRAM, 0), SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    syscall(SYS_read, zero, NULL, 77);
}

static void touch_pages(void)
{
    if (amount * PAGE == 0)
        return;
    volatile char *memory = mmap((void *)0x10000000, amount * PAGE, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    madvise((void *)memory, amount * PAGE, MADV_NOHUGEPAGE);
    syscall(SYS_getppid);
    syscall(SYS_getppid);
    for (long i = 0; i < amount; i++)
        memory[i * PAGE] = 1;
    syscall(SYS_getppid);
    for (long i = 0; i < 5; i++)
        memory[8] = 2;
}

static void connect_to_self(void)
{
    struct sockaddr_in address = {AF_INET, htons(amount), {htonl(INADDR_LOOPBACK)}, {0}};
    int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    if (server < 0 || client < 0 || bind(server, &address, sizeof address) || listen(server, 1) ||
        connect(client, &address, sizeof address))
        exit(1);
    close(accept(server, NULL, NULL));
}

// The second connection finds the queue full, so its SYN is sent again after a second.
static void overflow_backlog(void)
{
    struct sockaddr_in address = {AF_INET, htons(amount), {htonl(INADDR_LOOPBACK)}, {0}};
    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (server < 0 || bind(server, &address, sizeof address) || listen(server, 0))
        exit(1);
    for (int i = 0; i < 2; i++) {
        int client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
        if (client < 0 || !connect(client, &address, sizeof address))
            usleep(1000);
    }
    usleep(1500000);
}

// A grandchild that has lost its parent makes `amount` calls.
static void orphan(void)
{
    if (!fork()) {
        if (!fork() && !usleep(200000))
            seek_often(&(long){0});
        _exit(0);
    }
    wait(NULL);
    usleep(800000);
}

static void leak(void)
{
    static void *volatile kept;
    for (int i = 0; i < 10; i++) {
        kept = malloc(1000);
        if (i % 2)
            free(kept);
    }
    kept = calloc(3, 100);
    kept = realloc(malloc(10), 200000);
    kept = realloc(malloc(10), 300000);
    free(kept);
    kept = aligned_alloc(64, 64);
    nap(NULL);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } modes[] = {{"known", known_calls},       {"pages", touch_pages},
                 {"connect", connect_to_self}, {"backlog", overflow_backlog},
                 {"orphan", orphan},           {"leak", leak}};
    if (argc < 2)
        return 2;
    amount = number(argv[2]);
    long threads = argc > 3 ? number(argv[3]) : 1;
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++)
        if (!strcmp(argv[1], modes[i].name))
            modes[i].run();
    if (!strcmp(argv[1], "rude")) {
        prctl(PR_SET_NAME, "a\033[1m\"'\n$(x)`\xff");
        amount = 1;
        seek_often(&(long){0});
    }
    if (!strcmp(argv[1], "seek"))
        in_threads(seek_often, threads);
    if (!strcmp(argv[1], "lockstep"))
        in_threads(seek_in_step, 2);
    if (!strcmp(argv[1], "call"))
        in_threads(call_often, threads);
    if (!strcmp(argv[1], "dive") && !pthread_barrier_init(&bottom, NULL, threads))
        in_threads(dive, threads);
    if (!strcmp(argv[1], "nap"))
        threads > 1 ? in_threads(nap, threads) : (void)nap(NULL);
    return 0;
}

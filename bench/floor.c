// floor OBJECT tracepoint|kprobe ACTION COMMAND...: runs a command under one program of
// bench/floor.bpf.c, and prints how many events it handled.
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/floor.h"

static unsigned action_named(const char *name)
{
    static const char *const names[] = {"empty", "sum", "str", "kstack", "ustack", "hash"};
    unsigned action = 0;
    while (action < ACTION_COUNT && strcmp(names[action], name) != 0)
        action++;
    return action;
}

static bool attach(struct bpf_object *object, const char *name, Choice choice)
{
    struct bpf_program *wanted = bpf_object__find_program_by_name(object, name), *each;
    bpf_object__for_each_program (each, object)
        bpf_program__set_autoload(each, each == wanted);
    return wanted && choice.action < ACTION_COUNT &&
           !bpf_map__set_initial_value(bpf_object__find_map_by_name(object, ".rodata"), &choice,
                                       sizeof choice) &&
           !bpf_object__load(object) && bpf_program__attach(wanted);
}

static unsigned long count_events(const struct bpf_object *object)
{
    static Totals totals;
    bpf_map_lookup_elem(bpf_object__find_map_fd_by_name(object, ".data.totals"), &(int){0},
                        &totals);
    unsigned long count = totals.stacks;
    for (int cpu = 0; cpu < MOST_CPUS; cpu++)
        for (int i = 0; i < 1 << SLOT_BITS; i++)
            count += totals.slots[cpu][i].count;

    int hashed = bpf_object__find_map_fd_by_name(object, "hashed");
    for (unsigned long key = 0, value; !bpf_map_lookup_elem(hashed, &key, &value); key++)
        count += value;
    return count;
}

int main(int argc, char **argv)
{
    struct bpf_object *object = argc > 4 ? bpf_object__open(argv[1]) : NULL;
    pid_t child = object ? fork() : -1;
    if (child < 0)
        return 2;
    if (!child) {
        raise(SIGSTOP);
        execv(argv[4], argv + 4);
        _exit(127);
    }
    waitpid(child, NULL, WUNTRACED);
    Choice choice = {action_named(argv[3]), child, strcmp(argv[2], "tracepoint") == 0};
    bool attached = attach(object, argv[2], choice);
    kill(child, attached ? SIGCONT : SIGKILL);
    waitpid(child, NULL, 0);
    if (attached)
        printf("@: %lu\n", count_events(object));
    return !attached;
}

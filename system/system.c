#include "system/system.h"

#include <bpf/libbpf.h>
#include <sys/stat.h>
#include <time.h>

System *system_new(Arena *arena)
{
    return NEW(arena, System, .arena = arena, .arch = &host_arch);
}

int system_cpus(System *system)
{
    if (!system->cpus)
        system->cpus = libbpf_num_possible_cpus();
    return system->cpus > 0 ? system->cpus : 1;
}

uint64_t system_pid_namespace(void)
{
    const uint64_t initial = 0xeffffffc; // PROC_PID_INIT_INO
    struct stat status;
    return stat("/proc/self/ns/pid", &status) || status.st_ino == initial ? 0 : status.st_ino;
}

uint64_t system_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

// Programs that a perf event runs once in each period: their events, and how many runs were due.
// The kernel skips a run that would come inside another tracing program, and counts that nowhere.
#include <bpf/bpf.h>
#include <errno.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "probes/attach.h"
#include "system/process.h"

// A header, and the smallest ring. The program keeps the samples themselves out of it.
enum { NOTICES_SIZE = 2 * PAGE };

static bool is_clock(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_SOFTWARE &&
           (attr->config == PERF_COUNT_SW_CPU_CLOCK || attr->config == PERF_COUNT_SW_TASK_CLOCK);
}

static int open_sampler(Sampler *sampler)
{
    struct perf_event_attr attr = sampler->event->attr;
    attr.inherit = attr.inherit_thread = sampler->cpu < 0;
    attr.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING;
    attr.disabled = true;
    int fd = perf_open(attr, sampler->thread, sampler->cpu);
    if (fd < 0)
        return fd;

    int link = bpf_link_create(sampler->program, fd, BPF_PERF_EVENT, NULL);
    if (link < 0) {
        close(fd);
        return link;
    }
    sampler->fd = fd;
    sampler->link = link;

    // A throttled clock shows in its time. Other events stop counting too.
    bool needs_notices = attr.type != PERF_TYPE_SOFTWARE && attr.type != PERF_TYPE_BREAKPOINT;
    void *notices = MAP_FAILED;
    if (needs_notices)
        notices = mmap(NULL, NOTICES_SIZE, PROT_READ, MAP_SHARED, fd, 0);
    sampler->notices = notices == MAP_FAILED ? NULL : notices;
    ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
    return 0;
}

static uint64_t samples_due(const Sampler *sampler)
{
    struct {
        uint64_t count, time_running;
    } reading;
    if (sampler->fd < 0 || read(sampler->fd, &reading, sizeof reading) != sizeof reading)
        return sampler->due;

    const struct perf_event_attr *attr = &sampler->event->attr;
    return sampler->due +
           (is_clock(attr) ? reading.time_running : reading.count) / attr->sample_period;
}

static void close_sampler(Sampler *sampler)
{
    if (sampler->fd < 0)
        return;

    sampler->due = samples_due(sampler);
    if (sampler->notices)
        munmap((void *)sampler->notices, NOTICES_SIZE);
    close(sampler->link);
    close(sampler->fd);
    sampler->notices = NULL;
    sampler->fd = sampler->link = -1;
}

int attach_sampling(Attacher *attacher, int program, const PerfEvent *event, pid_t pid)
{
    Pids threads = pid ? process_threads(attacher->arena, pid) : (Pids){0};
    size_t places = pid ? threads.count : (size_t)system_cpus(attacher->system), opened = 0;
    int error = -ESRCH;
    for (size_t i = 0; i < places; i++) {
        if (!pid && !perf_event_covers(event, (int)i))
            continue;

        Sampler sampler = {.event = event,
                           .program = program,
                           .thread = pid ? threads.at[i] : -1,
                           .cpu = pid ? -1 : (int)i,
                           .fd = -1};
        error = open_sampler(&sampler);
        PUSH(attacher->arena, attacher->samplers, sampler);
        opened += !error;

        // A CPU may be offline, and a thread may have ended.
        if (error && error != -ENODEV && error != -ESRCH)
            break;
        if (opened)
            error = 0;
    }

    if (error)
        attacher->failure = perf_explain(&event->attr, -error);
    return error;
}

void sampling_resume_cpu(Attacher *attacher, int cpu)
{
    EACH (sampler, attacher->samplers) {
        if (sampler->cpu == cpu) {
            close_sampler(sampler);
            open_sampler(sampler);
        }
    }
}

// With a `program` of -1, those of all.
void sampling_end(Attacher *attacher, int program)
{
    EACH (sampler, attacher->samplers) {
        if (program < 0 || sampler->program == program) {
            close_sampler(sampler);
            sampler->cpu = -1;
        }
    }
}

SampleCount sampling_count(const Attacher *attacher, int program)
{
    SampleCount count = {0};
    EACH (sampler, attacher->samplers) {
        if (sampler->program != program)
            continue;

        uint64_t due = samples_due(sampler);
        count.due += due;
        count.margin += due > 0;
        // The count is that of every thread that inherited the event, each with a period of its
        // own.
        if (sampler->thread >= 0 && sampler->event->attr.sample_period > 1)
            count.margin += due / 100;
        count.was_throttled |= sampler->notices && sampler->notices->data_head;
    }
    return count;
}

static int attach_site(Attacher *attacher, int program, Site *const *sites, size_t count UNUSED)
{
    const PerfEvent *event = sites[0]->detail;
    bool watches_child = event->attr.type == PERF_TYPE_BREAKPOINT &&
                         (int64_t)event->attr.bp_addr >= 0 && attacher->child;
    return attach_sampling(attacher, program, event,
                           watches_child ? attacher->child : attacher->pid);
}

// Inherited events lose their cookie, so each site has a program of its own.
const Mechanism sampling_mechanism = {
    .program_type = BPF_PROG_TYPE_PERF_EVENT,
    .exclusion = EXCLUDES_TRACING,
    .has_registers = true,
    .binds_to_process = true,
    .attach = attach_site,
};

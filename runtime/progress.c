#include "runtime/progress.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct Progress {
    const char *activity;
    int finished;
    pthread_t thread;
};

// A thread, because the step itself is one system call as often as not.
static void *show(void *argument)
{
    const Progress *progress = argument;
    int seconds = 0;
    while (!poll(&(struct pollfd){progress->finished, POLLIN, 0}, 1, 1000))
        dprintf(STDERR_FILENO, "\r%s... %d s", progress->activity, ++seconds);
    if (seconds)
        dprintf(STDERR_FILENO, "\r\033[K");
    return NULL;
}

Progress *progress_begin(const char *activity)
{
    Progress *progress = isatty(STDERR_FILENO) ? malloc(sizeof *progress) : NULL;
    if (!progress)
        return NULL;
    *progress = (Progress){.activity = activity, .finished = eventfd(0, EFD_CLOEXEC)};
    if (progress->finished >= 0 && !pthread_create(&progress->thread, NULL, show, progress))
        return progress;
    close(progress->finished);
    free(progress);
    return NULL;
}

void progress_end(Progress *progress)
{
    if (!progress)
        return;
    eventfd_write(progress->finished, 1);
    pthread_join(progress->thread, NULL);
    close(progress->finished);
    free(progress);
}

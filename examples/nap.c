// A probe in C, as perf once ran them: sonde nap.c. It shows sleeps of a second or more.
#include <sonde.h>

int probe(hrtimer_nanosleep, rqtp->tv_sec)(void *ctx, int err, long sec)
{
    return !err && sec >= 1;
}

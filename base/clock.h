/* The monotonic clock, and deadlines on it for pthread_cond_clockwait. */
#pragma once

#include <stdint.h>
#include <time.h>

enum { NANOSECONDS_PER_SECOND = 1000000000 };

static inline int64_t clock_nanoseconds(void)
{
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NANOSECONDS_PER_SECOND + now.tv_nsec;
}

static inline struct timespec deadline_after(int64_t nanoseconds)
{
    int64_t end = clock_nanoseconds() + nanoseconds;
    return (struct timespec){end / NANOSECONDS_PER_SECOND, end % NANOSECONDS_PER_SECOND};
}

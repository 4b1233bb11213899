/* Deadlines for pthread_cond_clockwait, on CLOCK_MONOTONIC. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline struct timespec deadline_after(int64_t nanoseconds)
{
    const int64_t second = 1000000000;
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    nanoseconds += now.tv_nsec;
    return (struct timespec){now.tv_sec + nanoseconds / second, nanoseconds % second};
}

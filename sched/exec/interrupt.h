/* How the thread that is inside a run asks its caller whether to go on. */
#pragma once

#include "base/error.h"
#include "sched/machine/machine.h"

enum { INTERRUPT_NANOSECONDS = 50000000 };

typedef struct interrupt {
    bool (*should_stop)(void *context); /* NULL once it has returned true */
    void *context;
    double asked_at; /* or when the run began */
} interrupt;

/* Calls `should_stop` if the interval has passed, and returns true at most once. `interrupt` may be
 * NULL. Call this with no lock held. */
static inline bool interrupt_poll(interrupt *interrupt)
{
    if (!interrupt || !interrupt->should_stop ||
        clock_nanoseconds() < interrupt->asked_at + INTERRUPT_NANOSECONDS)
        return false;
    if (interrupt->should_stop(interrupt->context))
        interrupt->should_stop = NULL;
    interrupt->asked_at = clock_nanoseconds();
    return !interrupt->should_stop;
}

static inline weft_error *error_cancelled(void)
{
    return error_new(WEFT_CANCELLED, "the run was cancelled");
}

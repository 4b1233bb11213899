/* How far submission may run ahead of the workers. A task's results have their memory from when it
 * is submitted, and its operands keep theirs until it is retired. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct in_flight_bounds {
    size_t least_tasks; /* that are planned; with more of those, `bytes` is a bound too */
    size_t most_tasks;  /* copies and transfers included */
    size_t bytes;       /* of the results of the tasks in flight */
} in_flight_bounds;

static inline in_flight_bounds in_flight_bounds_for(size_t workers, bool has_ranks,
                                                    size_t peak_bytes)
{
    /* A rank's memory should shrink with its share. A large run can afford to look further ahead,
     * as past the panel of a factorisation. Many workers need more of that. */
    size_t usual = workers * (has_ranks ? 2 << 20 : 16 << 20),
           affordable = peak_bytes / (workers < 32 ? 8 : 3);
    /* A tile is sent only when its rank reaches the reader, so ranks must be free to drift. */
    size_t most = workers * (has_ranks ? 96 : 32);
    return (in_flight_bounds){4 * workers, most, usual > affordable ? usual : affordable};
}

typedef struct in_flight_counts {
    size_t tasks, planned_tasks, bytes;
} in_flight_counts;

/* Whether the next submission must wait. A copy or a transfer seldom does, so that tiles travel
 * while the tasks before them run. */
static inline bool in_flight_is_full(in_flight_bounds bounds, in_flight_counts counts,
                                     bool is_planned)
{
    return counts.tasks >= bounds.most_tasks ||
           (is_planned && counts.planned_tasks >= bounds.least_tasks &&
            counts.bytes >= bounds.bytes);
}

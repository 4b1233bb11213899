/* How far submission may run ahead of the workers. A task's results have their memory from when it
 * is submitted, and its operands keep theirs until it is retired. */
#pragma once

#include "base/shape.h"

typedef struct in_flight_bounds {
    size_t least_tasks; /* that are planned; with more of those, `bytes` is a bound too */
    size_t most_tasks;  /* copies and transfers included */
    size_t bytes;       /* of the results of the tasks in flight */
    size_t most_bytes;  /* with these, half of `least_tasks` must do */
} in_flight_bounds;

static inline in_flight_bounds in_flight_bounds_for(size_t workers, bool has_ranks,
                                                    size_t peak_bytes)
{
    /* A small run looks less far ahead, since new memory costs it page faults; and so does a rank,
     * whose memory should shrink with its share. */
    int64_t peak = (int64_t)peak_bytes, mebibytes = (int64_t)workers << 20;
    int64_t usual = clamp_int(has_ranks ? 0 : peak / 3, 2 * mebibytes, 16 * mebibytes);
    /* A large run can afford to look further, as past the panel of a factorisation. Many workers
     * need more of that. */
    int64_t affordable = peak / (workers < 32 ? 8 : 3);
    /* A tile is sent only when its rank reaches the reader, so ranks must be free to drift. */
    size_t most_tasks = workers * (has_ranks ? 96 : 32);
    return (in_flight_bounds){4 * workers, most_tasks, (size_t)max_int(usual, affordable),
                              has_ranks ? (size_t)max_int(usual, peak / 2) : SIZE_MAX};
}

/* What stands for `peak_bytes` while a loop's body, whose tensors have `body_bytes`, runs on the
 * cores of one process. That is 0 at other times. A loop that looked as far ahead as its tape could
 * afford would write each iteration's results to memory that has long left the cache. */
static inline double in_flight_peak(double peak_bytes, double body_bytes)
{
    return body_bytes > 0 && body_bytes < peak_bytes ? body_bytes : peak_bytes;
}

typedef struct in_flight_counts {
    size_t tasks, planned_tasks, bytes;
} in_flight_counts;

/* Whether the next submission must wait. A copy or a transfer seldom does, so that tiles travel
 * while the tasks before them run. */
static inline bool in_flight_is_full(in_flight_bounds bounds, in_flight_counts counts,
                                     bool is_planned)
{
    size_t least = bounds.least_tasks / (counts.bytes >= bounds.most_bytes ? 2 : 1);
    return counts.tasks >= bounds.most_tasks ||
           (is_planned && counts.planned_tasks >= least && counts.bytes >= bounds.bytes);
}

#include "sched/predict/timetable.h"

#include <math.h>
#include <stddef.h>

static void add_gap(timetable *table, double begin, double end)
{
    if (begin < end)
        table->gaps[table->gap_count++ % KEPT_GAPS] = (gap){begin, end};
}

static gap *earliest_gap(timetable *table, double ready_time, double duration)
{
    gap *best = NULL;
    for (gap *other = table->gaps; other < table->gaps + KEPT_GAPS; other++)
        if (fmax(other->begin, ready_time) + duration <= other->end &&
            (!best || other->begin < best->begin))
            best = other;
    return best;
}

/* Of the workers that are free by `ready_time`, the one that has idled least. If none is, the first
 * to become free. */
static double *choose_worker(const timetable *table, double ready_time)
{
    double *best = table->free_times;
    for (double *other = best; other < table->free_times + table->worker_count; other++)
        if (*best > ready_time ? *other < *best : *other <= ready_time && *other > *best)
            best = other;
    return best;
}

double timetable_book(timetable *table, double ready_time, double duration)
{
    double *worker = choose_worker(table, ready_time);
    gap *filled = earliest_gap(table, ready_time, duration);
    double *free_time = filled && filled->begin < *worker ? &filled->begin : worker;
    double idle_since = *free_time, start = fmax(idle_since, ready_time);
    *free_time = start + duration;
    add_gap(table, idle_since, start);
    return start + duration;
}

/* When the workers of a simulated rank are busy. Tasks are booked in the order of submission, and
 * one that is ready early may fill a gap that an earlier one has left, as it would in a run. */
#pragma once

enum { KEPT_GAPS = 128 };

typedef struct gap {
    double begin, end;
} gap;

/* It starts as zeros, apart from its workers. */
typedef struct timetable {
    int worker_count;
    double *free_times; /* by worker; the caller's */
    gap gaps[KEPT_GAPS];
    unsigned gap_count; /* ever made; the oldest is forgotten first */
} timetable;

/* Returns when the task ends. */
double timetable_book(timetable *table, double ready_time, double duration);

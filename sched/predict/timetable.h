/* When the workers of a simulated rank are busy. Tasks are booked in the order of submission, and
 * one that is ready early may fill a gap that an earlier one has left, as it would in a run. */
#pragma once

enum { KEPT_GAPS = 128 };

typedef struct gap {
    double begin, end;
} gap;

/* A new timetable is zeros, apart from the first two fields. */
typedef struct timetable {
    int worker_count;
    double *free_times; /* by worker; the caller's */
    gap gaps[KEPT_GAPS];
    unsigned gap_count; /* of all gaps ever made; a new one replaces the oldest */
} timetable;

/* Books a task that can start at `ready_time`, and returns when it ends. */
double timetable_book(timetable *table, double ready_time, double duration);

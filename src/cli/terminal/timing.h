/* The clock, and the median of what it has measured. */
#pragma once

#include <stddef.h>

/* From an arbitrary start. */
double seconds_now(void);
/* Sorts the times, of which there is at least one. */
double sort_for_median(double *times, size_t count);

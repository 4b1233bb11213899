/* The clock, and the median of what it has measured. */
#pragma once

#include <stddef.h>

/* The seconds since an arbitrary start. */
double seconds_now(void);
/* Sorts the numbers, of which there is at least one, and returns their median. */
double sort_for_median(double *times, size_t count);

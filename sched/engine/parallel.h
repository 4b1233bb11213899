/* A loop whose parts the CPU workers share with the calling thread, for work outside any plan.
 *
 * The caller never waits for a worker that has not begun a part. So it may be a worker itself, and
 * the workers may all be busy. */
#pragma once

#include "base/error.h"

typedef weft_error *part_function(void *context, int64_t part);

/* Calls `function` for each part below `count`, and returns the error of the first that fails. Up
 * to `helper_count` workers take part, and unless that is 0 the caller needs a reference to the
 * engine. Each thread starts on a stretch of its own, and the stretches go to the NUMA nodes in
 * order, as a group's tasks do. So does memory that the parts are the first to touch. */
weft_error *parallel_for(int64_t count, int helper_count, part_function *function, void *context);

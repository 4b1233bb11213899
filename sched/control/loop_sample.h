/* A loop in a predicted run (sched/interp/predicted_run.h), in time that does not grow with its
 * trip count.
 *
 * The first iterations and the last are simulated as they are, since they start and drain the
 * pipeline of tasks. A few in between stand for all the others, and count as often. */
#pragma once

#include "sched/control/loop.h"

/* The most iterations of one loop that are simulated. */
enum { MOST_SAMPLED_ITERATIONS = 260 };

/* Leaves `iterator->next` at the number of iterations. If that depends on a computed value, the
 * body is counted once. */
weft_error *iterator_sample(loop_iterator *iterator);

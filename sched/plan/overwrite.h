/* Which results of a plan could be written over an input that dies in their group, as a loop's next
 * state over its last one. The executor does so if nothing else holds that input
 * (sched/exec/update.h). This is for plans that run on the cores of one process. */
#pragma once

#include "sched/plan/plan.h"

/* Sets `overwritten` in the ports of a plan that is otherwise complete. */
void plan_find_overwrites(plan *plan, size_t input_count);

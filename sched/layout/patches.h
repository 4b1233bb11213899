/* The patches of a piecewise step (base/step.h). */
#pragma once

#include "sched/layout/layout.h"

/* As scheduled_set_outer for all the axes, in a step that gets these patches. Axes merge only where
 * no patch has a side between them. */
void scheduled_set_patches(scheduled_step *scheduled, extent *patches);

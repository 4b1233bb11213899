/* The layout rule of each primitive but the map: the order of its step's axes, and which of them
 * are outer. A new primitive needs a function in rules.c, and an entry in lay_out_primitive. */
#pragma once

#include "sched/layout/layout.h"

/* Adds the step that computes x, and gives a view of its result. */
void lay_out_primitive(layout *layout, node *x, view *result);
/* Adds a copy of `source` with its axes stored in `order`, or in their own order for NULL. */
view lay_out_copy(layout *layout, const view *source, const int *order);
/* Has a step write a new buffer, and returns a step, in no list, that copies that to the old one.
 */
scheduled_step *scheduled_copy_result(graph *graph, scheduled_step *scheduled);

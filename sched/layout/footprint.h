/* Footprints: the memory that a part of a step needs on an accelerator, where all that a task reads
 * and writes must be at once. */
#pragma once

#include "sched/layout/narrow.h"

/* In bytes. As a bound on tasks, it gives the most of each. */
typedef struct device_footprint {
    double total;
    double largest; /* of one operand; an element counts as two bytes at least, for its index */
} device_footprint;

static inline bool footprint_is_within(device_footprint own, device_footprint bound)
{
    return own.total <= bound.total && own.largest <= bound.largest;
}

/* The smallest box that holds an operand's elements, at the pitch of any of its axes. */
box operand_least_box(const operand *operand, int64_t offset);
/* Whether a call that reads so many bytes of a constant gets that part as a constant of its own.
 * Constants under `cut_bytes` stay whole. */
bool constant_is_cut(const buffer *constant, int64_t used, double cut_bytes);
/* The footprint of these rows and columns of a step. The total leaves out the values that pass
 * between the steps with indices in `group`, and lie in scratch memory. */
device_footprint step_footprint(const scheduled_step *scheduled, extent rows, extent columns,
                                extent group, double cut_bytes);

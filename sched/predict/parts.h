/* The handles by which tasks on a rank with GPUs read less than a whole tile or tensor. Failures
 * are as in residency.h. */
#pragma once

#include "sched/predict/residency.h"

/* Some data that is ready on a rank, and the box that it holds. */
typedef struct part_source {
    box box;
    int rank;
    simulated_handle *handle; /* NULL for host memory that has no handle yet */
    readiness ready;          /* of that memory */
} part_source;

/* The handle by which a task on `device` reads a box of the source, and the box that it holds. One
 * that is made for this is kept in `made`, for other tasks. */
part_source part_for_reader(simulator *simulator, table *made, part_source source, box read,
                            int device, int priority);
/* Returns the activity after which the host has a packed part of a handle, of so many bytes. */
activity_id part_bring_to_host(simulator *simulator, simulated_handle *source, double bytes);

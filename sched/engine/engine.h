/* StarPU's life in this process: started when first needed, at rest while no run is using it, and
 * shut down with its last user. A host program that started StarPU itself keeps control of it.
 * Any thread may call these. */
#pragma once

#include "sched/machine/devices.h"

/* Takes a reference. The first one starts StarPU, with `workers` CPU workers; later ones share
 * those. */
weft_error *engine_acquire(int workers);
/* The same, with the workers that the options ask for, and one for each member of their fleet. */
weft_error *engine_acquire_for(const weft_options *options, const device_set *device_set);
void engine_release(void);
/* Whether this process was forked from one in which StarPU or a device's driver was running. Their
 * threads are gone, and they cannot start again: only the callers' own threads can compute, and a
 * reference stands for nothing. */
bool engine_is_lost(void);

/* Workers run between an enter and its leave, and rest soon after the last leave. Submitting,
 * waiting, and registering or dropping handles all belong between the two. Both need a reference.
 */
void engine_enter(void);
void engine_leave(void);
bool engine_is_resting(void);

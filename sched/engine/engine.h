/* sched/engine/ holds what all the sessions of a process share of StarPU: what it is told of
 * the buses (bus.h), weft's own task times (perfmodel.h) and their file (history.h), the current
 * GPU of other threads (cuda_threads.h), the accelerator workers' state (worker_state.h), the
 * policy for several NUMA nodes (numa.h), and access to a host program's data (host_handles.h).
 *
 * This file starts StarPU when it is first needed, pauses its workers while no run is using them,
 * and shuts it down with its last user. A host program that started StarPU itself keeps control of
 * it. Any thread may call these functions. */
#pragma once

#include "sched/machine/devices.h"

/* Takes a reference to the engine. The first reference starts StarPU with `workers` CPU workers,
 * and later ones share those workers. */
weft_error *engine_acquire(int workers);
/* As engine_acquire, with the options' CPU workers and one worker for each of the devices. */
weft_error *engine_acquire_for(const weft_options *options, const device_set *devices);
void engine_release(void);
/* Whether this process was forked from one in which StarPU or a device's driver was running. Their
 * threads are gone and cannot start again. So only the callers' own threads can compute, and
 * acquiring and releasing do nothing. */
bool engine_is_lost(void);
/* Whether StarPU takes small buffers on CUDA devices from larger chunks. Needs a reference. */
bool engine_uses_chunks(void);

/* Workers run between an enter and its leave, and pause soon after the last leave. Submitting,
 * waiting, and registering or dropping handles belong between the two. Both need a reference. */
void engine_enter(void);
void engine_leave(void);
bool engine_is_resting(void);

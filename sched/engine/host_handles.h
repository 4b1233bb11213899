/* The StarPU handles that a host program gives as the inputs and outputs of one run.
 *
 * They are all acquired at once, so the run has a place among the host's tasks as one task would:
 * after those submitted before it, and before those submitted later. While it holds them, their
 * elements are in main memory, and the run uses them there as it does any caller's buffers. */
#pragma once

#include "base/error.h"

typedef struct host_handles host_handles;

/* Checks the request's handles; gives NULL if it has none. Its outputs must outlive the result. */
weft_error *host_handles_create(const weft_request *request, host_handles **created);
/* Calls `granted` once all the handles are held: before it returns, or on a thread of StarPU's. */
void host_handles_acquire(host_handles *held, void (*granted)(void *context), void *context);
/* Once the handles are held, gives the request's bindings with their memory as the data. */
weft_error *host_handles_bind(host_handles *held, weft_request *bound);
/* After a run on those bindings has succeeded, gives the caller the outputs that have no handle. */
void host_handles_deliver(const host_handles *held);
/* Releases the handles that were acquired, and frees `held`, which may be NULL. */
void host_handles_release(host_handles *held);

/* The StarPU handles that a host program lends to one run.
 *
 * They are all asked for at once, so the run has a place among the host's tasks as one task would:
 * after those submitted before it, and before those submitted later. While it holds them, their
 * elements are in main memory, and the run uses them there as it does any caller's buffers. */
#pragma once

#include "base/error.h"

typedef struct host_handles host_handles;

/* Checks the request's handles. Gives NULL if it has none. Its outputs must outlive the loan. */
weft_error *host_handles_create(const weft_request *request, host_handles **created);
/* Calls `granted` once all the handles are held: before it returns, or on a thread of StarPU's. */
void host_handles_acquire(host_handles *host_handles, void (*granted)(void *context),
                          void *context);
/* Once granted: the request's bindings, with the handles' memory as their data. */
weft_error *host_handles_bind(host_handles *host_handles, weft_request *bound);
/* After a run on those has succeeded: gives the caller the outputs that have no handle. */
void host_handles_deliver(const host_handles *host_handles);
/* Releases what was granted, and frees the loan. NULL is allowed. */
void host_handles_release(host_handles *host_handles);

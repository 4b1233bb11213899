/* What each of StarPU's accelerator workers keeps from task to task, for all sessions. A worker's
 * state is used by its own thread alone. */
#pragma once

#include "codelets/gpu/device.h"
#include "sched/machine/devices.h"

typedef struct worker_state {
    device_kind kind;
    device *device; /* over the worker's own queue */
    device_pointer *ports;
    size_t port_capacity;
    table shapes_seen;
    unsigned long cold_starts; /* the launches that may have compiled something */
    double idle_since;
} worker_state;

/* Gives the calling worker's state, and opens its device at first use. */
weft_error *worker_state_open(worker_state **opened);
worker_state *worker_state_of(int worker);
/* Frees every worker's state. The workers must be awake and have no tasks. */
void worker_states_close(void);

/* DEVICE_KIND_COUNT for a worker that weft cannot use. */
device_kind worker_kind(int worker);
/* Whether the worker is the one that runs this accelerator's tasks. */
bool worker_drives(int worker, const accelerator *accelerator);
/* The bytes that StarPU has moved between memories since the last call. */
int64_t workers_take_bytes_moved(void);

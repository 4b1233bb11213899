/* Stations: what each of StarPU's accelerator workers keeps from task to task, for all sessions.
 * A station is used by its worker's thread alone. */
#pragma once

#include "codelets/gpu/device.h"
#include "sched/machine/devices.h"

typedef struct worker_state {
    device_kind kind;
    device *device; /* over the worker's own queue */
    device_pointer *ports;
    size_t port_capacity;
    table shapes_met;
    unsigned long cold_starts; /* the launches that may have compiled something */
    double idle_since;
} worker_state;

/* The calling worker's, whose device is opened at first use. */
weft_error *worker_state_open(worker_state **opened);
worker_state *worker_state_of(int worker);
/* While the workers are awake and have no tasks. */
void worker_states_close(void);

/* DEVICE_KIND_COUNT for a worker that weft cannot use. */
device_kind worker_kind(int worker);
bool worker_drives(int worker, const accelerator *accelerator);
/* The bytes that StarPU has moved between memories since the last call. */
int64_t workers_take_bytes_moved(void);

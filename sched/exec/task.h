/* StarPU tasks: their submission, their run on the CPU, and the bound on how many are in flight.
 * The executor owns a task from its submission until it is retired. */
#pragma once

#include "sched/exec/port_tiles.h"
#include "sched/machine/drivers.h"
#include "sched/mpi/ranks.h"

/* A box of a tensor, as the tiles that hold it. */
typedef struct tile_span {
    size_t first, count; /* among the task's tiles */
    box box;
    bool is_written;
    bool is_crowded; /* as in a part_request */
    bool has_gaps;   /* a lower grid lacks some of its tiles, which read as zeros */
} tile_span;

/* A task's StarPU buffers are its tiles, then its planned task's weights, and last any
 * scratch memory for a device. A copy has no group,
 * and writes its second span from its first. A transfer between ranks is held and retired as a task
 * too, with one span and no group. */
typedef struct task {
    struct task *next;
    executor *executor;
    const planned_group *group;
    const planned_task *planned_task;
    int priority;
    int home;   /* its NUMA node, or NO_NODE */
    int device; /* its home device, as in a planned task */
    int64_t order;
    transfer transfer;
    size_t new_bytes;
    tile **tiles;
    size_t tile_count, tile_capacity;
    float costs[MAX_WORKER_CLASSES]; /* in microseconds; 0 where it may not run */

    /* Where and when it ran. The times are taken only for a recorder, or with accelerators. */
    int worker;
    device_kind kind;
    double start, end;
    double *call_times;        /* for a recorder; filled on the CPU alone */
    unsigned long cold_starts; /* of its worker, before it was launched */
    bool is_typical;           /* no compiling or first use is in its time */

    size_t span_count;
    tile_span spans[];
} task;

/* Submits one of a group's planned tasks. `sources` has one for each port. */
weft_error *task_submit(executor *executor, const planned_group *group, const planned_task *planned,
                        const port_tiles *sources);
/* Submits a task that fills a new tile from a source's tiles. */
weft_error *task_submit_copy(executor *executor, const port_tiles *source, tile *target,
                             int priority);
/* The same from one tile, ahead of other tasks, on this home device. */
weft_error *task_submit_tile_copy(executor *executor, tile *source, tile *target, int device);
/* Sends a tile, or receives a new one. `transfer` needs its peer and direction. */
weft_error *task_submit_transfer(executor *executor, tile *tile, transfer transfer);

/* The codelet's function for a CPU worker. `argument` is the task. */
void task_run_on_cpu(void *buffers[], void *argument);
/* Fails the run from this task on, unless `error` is NULL. Takes the error. */
void task_fail(const task *task, weft_error *error);

/* Both of these call executor_poll while they wait. */

/* Waits for the tasks that write the tensor. */
void tasks_await_tensor(executor *executor, const tensor *tensor);
/* Waits until at most `left` tasks are in flight. Frees the finished ones, and releases their
 * tiles. */
void tasks_retire(executor *executor, size_t left);

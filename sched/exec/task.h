/* A task, as its parts share it: task.c submits it and runs it on the CPU, launch.c runs it on an
 * accelerator, and dispatch.c tells StarPU where it may run and what it costs there. */
#pragma once

#include "sched/exec/executor.h"
#include "sched/machine/drivers.h"
#include "sched/mpi/ranks.h"

/* A range of bytes in a tensor, as the tiles that hold it. */
typedef struct span {
    size_t first, count; /* among the task's tiles */
    size_t tile_bytes;
    size_t skip; /* in the first tile */
    size_t bytes;
    bool is_written;
} span;

/* Its buffers are its tiles, and then its cluster's weights. A transfer between ranks is held and
 * retired as a task too, with one tile and no cluster. */
typedef struct task {
    struct task *next;
    executor *executor;
    const planned_group *group;       /* for a merge, the one that reads the result */
    const planned_task *planned_task; /* NULL for a merge */
    int64_t order;
    transfer transfer;
    size_t new_bytes;
    tile **tiles;
    size_t tile_count;
    float costs[MAX_WORKER_CLASSES]; /* in microseconds; 0 where it may not run */

    /* What happened, where the executor is timing. */
    int worker;
    device_kind kind;
    double start, end;
    double *call_times;        /* for a recorder; filled on the CPU alone */
    unsigned long cold_starts; /* of its worker, before it was launched */
    bool is_typical;           /* no compiling or first use is in its time */

    size_t span_count;
    span spans[];
} task;

/* Takes the error, or NULL. */
void task_fail(const task *task, weft_error *error);
/* Sends or receives one tile, which a receive makes. `transfer` needs its peer and direction. */
weft_error *task_submit_transfer(executor *executor, tensor *tensor, size_t index,
                                 transfer transfer);
void task_run_on_cpu(void *buffers[], void *argument);

/* launch.c */

/* Queues the task on the calling worker's device. */
void task_launch(void *buffers[], void *argument);
/* On the same worker, once the device is done with it. */
void task_landed(task *task);

/* dispatch.c */

/* Seats the running workers. Fails if a kind that the user named has none. */
weft_error *dispatch_start(executor *executor);
/* Sets the task's costs, and returns the codelet for it. */
struct starpu_codelet *dispatch_task(task *task);
/* Learns from a finished task. */
void dispatch_learn(const task *task);

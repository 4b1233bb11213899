/* sched/exec/ runs plans on tensors. executor.c goes through a plan's fusion groups, and runs each
 * planned task as a StarPU task (task.h, task_device.h, codelet.h), or on the caller's thread where
 * a task would cost more than the work. port_tiles.h finds the tiles that it reads, parts.h cuts
 * those for other devices, exchange.h moves them between ranks, residence.h keeps them between
 * runs, update.h writes over tensors in place, recorder.h keeps traces and profiles,
 * and interrupt.h lets the caller stop a run.
 *
 * A call returns once its tasks are submitted, and nothing waits for them until a value is needed.
 * The first kernel to fail makes the run fail, and later tasks do nothing. */
#pragma once

#include <pthread.h>

#include "sched/exec/interrupt.h"
#include "sched/exec/recorder.h"
#include "sched/memory/in_flight.h"
#include "sched/memory/tensor.h"

/* A worker class is a set of workers of one speed: the CPU's, and then one for each accelerator. */
enum { NO_WORKER_CLASS = -1, CPU_CLASS = 0, MAX_WORKER_CLASSES = 1 + MAX_ACCELERATORS };

/* Memory that one thread reuses from task to task. */
typedef struct workspace {
    char *scratch;
    size_t scratch_bytes;
    char **bases;
    size_t base_capacity;
    int worker_class; /* of its worker */
} workspace;

typedef struct executor {
    const weft_options *options;
    store store;
    workspace own;
    workspace *workspaces; /* by worker; NULL until StarPU is first needed */
    bool is_entered;       /* whether this run has woken the workers */
    int64_t order;         /* counts the fusion groups that this run has started */
    interrupt *interrupt;  /* of this run, or NULL */
    _Atomic(weft_error *) failure;
    _Atomic int64_t failed_order; /* tasks from this one on do nothing */
    bool has_shared_failure;      /* so the failure is every rank's */
    double needed_bytes;          /* of memory, if this run has been refused for that */
    double next_poll;             /* when to check next for other ranks' failures */
    in_flight_counts in_flight;
    double body_bytes;  /* as for in_flight_peak */
    int64_t bytes_sent; /* to other ranks */
    int64_t task_count, call_count, run_count, bytes_moved;
    double bytes_touched; /* that kernels and the caller's own copies read and write */

    /* Once StarPU is running. */
    device_set device_set;
    kind_set kinds; /* of the workers that have a class */
    int worker_count, cpu_count;
    size_t rooms[MAX_WORKER_CLASSES]; /* the most that a task's buffers may take; 0 for no worker */
    kind_set uncalibrated; /* the named kinds that still need a calibration task in this run */

    double first_start, last_end; /* of this run's events, for a recorder */

    pthread_mutex_t mutex; /* guards the fields below */
    pthread_cond_t progress;
    struct task *finished;
    size_t finished_count, awaited_count;
    const tile *awaited_tile;
} executor;

/* `options` must outlive the executor. */
void executor_init(executor *executor, const weft_options *options);
void executor_destroy(executor *executor);

/* Starts a run. Fails unless every rank has come here, with the same fingerprint of its inputs. */
weft_error *executor_begin(executor *executor, digest fingerprint);

/* Runs a plan. `tensors` has room for the plan's tensors, and comes with a reference to each input
 * and to each output that has a place in host memory already. Whether the call fails or not, the
 * caller must release what it holds afterwards, which includes the outputs. */
weft_error *executor_call(executor *executor, const plan *plan, tensor **tensors);
/* Waits until the tensor's elements are in host memory. */
weft_error *executor_fetch(executor *executor, tensor *tensor);
/* Waits for the tensor without gathering it: each rank visits the parts that it has computed. A
 * tensor that is not spread over the ranks is visited whole, on rank 0. */
typedef weft_error *part_visitor(void *context, size_t offset, const void *data, size_t bytes);
weft_error *executor_visit_parts(executor *executor, tensor *tensor, part_visitor *visit,
                                 void *context);
/* Waits for every task, and then for every rank to come here. */
weft_error *executor_meet(executor *executor);
/* Waits until this much more memory is free, or fails. */
weft_error *executor_make_room(executor *executor, size_t bytes);
/* Wakes the workers. StarPU starts when it is first needed, so a small model never pays for that.
 */
weft_error *executor_enter(executor *executor);
/* Waits for every task. */
void executor_drain(executor *executor);
/* Makes the run fail, unless `error` is NULL. Takes the error. Any thread may call this. */
void executor_fail(executor *executor, weft_error *error);
/* Once the run has failed, returns a placeholder error to unwind with. executor_finish returns the
 * real one. */
weft_error *executor_check(executor *executor);
/* Returns the run's failure or NULL, and clears it. */
weft_error *executor_take_failure(executor *executor);
/* Ends a run whose tensors are all released: takes its `error` or NULL, and returns the first. */
weft_error *executor_finish(executor *executor, weft_error *error);

/* For the other files of sched/exec/ alone. */
/* As executor_fail, but earlier tasks than `order` still run. The lowest order's error is kept. */
void executor_fail_at(executor *executor, weft_error *error, int64_t order);
/* Makes the run fail if another rank has failed, or the caller wants to stop. */
void executor_poll(executor *executor);
/* Runs a task's calls on the caller's thread. Its workspace must have the group's scratch memory.
 */
weft_error *executor_run_own(executor *executor, const planned_group *group,
                             const planned_task *planned, char *const *bases);
void executor_record(executor *executor, const event *event);
weft_error *workspace_reserve(workspace *workspace, size_t base_count, size_t scratch_bytes);

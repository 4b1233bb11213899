/* Runs plans on tensors: each piece as a StarPU task, or on the caller's thread where a task would
 * cost more than the work. A call returns once its tasks are submitted, and nothing waits for
 * them until a value is needed. The first kernel to fail marks the run, and later tasks do nothing.
 */
#pragma once

#include <pthread.h>

#include "sched/exec/interrupt.h"
#include "sched/exec/recorder.h"
#include "sched/memory/tensor.h"

/* A seat is a sort of worker with one speed: the CPU, and then each member of the fleet. */
enum { NO_WORKER_CLASS = -1, CPU_CLASS = 0, MAX_WORKER_CLASSES = 1 + MAX_ACCELERATORS };

/* Memory that one thread reuses from piece to piece. */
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
    int64_t order;         /* of the cluster being submitted, in this run */
    interrupt *interrupt;  /* of this run, or NULL */
    _Atomic(weft_error *) failure;
    _Atomic int64_t failed_order; /* tasks from this one on do nothing */
    bool has_shared_failure;      /* so the failure is every rank's */
    double needed_bytes;          /* of memory, if this run has been refused for that */
    double next_watch;            /* for other ranks' failures */
    size_t tasks_in_flight, bytes_in_flight;
    int64_t bytes_sent; /* to other ranks */
    int64_t task_count, call_count, run_count, bytes_moved;

    /* Once StarPU is running. */
    device_set device_set;
    kind_set kinds; /* of the workers that have a seat */
    int worker_count, cpu_count;
    kind_set untried; /* the named kinds that are still owed a trial task in this run */

    double first_start, last_end; /* of this run's events, for a recorder */

    pthread_mutex_t mutex; /* over the rest */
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

/* `tensors` has room for the plan's tensors. It comes with a reference to each input, and to each
 * output that has a place in host memory already. It leaves with references to be released, the
 * outputs among them, whether the call fails or not. */
weft_error *executor_call(executor *executor, const plan *plan, tensor **tensors);
/* Waits until the tensor's elements are in host memory. */
weft_error *executor_fetch(executor *executor, tensor *tensor);
/* Waits for the tensor too, but leaves it spread over the ranks, and shows each the parts that it
 * has computed. One that is not spread is all rank 0's. */
typedef weft_error *part_visitor(void *context, size_t offset, const void *data, size_t bytes);
weft_error *executor_visit_parts(executor *executor, tensor *tensor, part_visitor *visit,
                                 void *context);
/* Waits for every task, and then for every rank to come here. */
weft_error *executor_meet(executor *executor);
/* Waits until this much more memory is free, or fails. */
weft_error *executor_make_room(executor *executor, size_t bytes);
/* Waits for every task. */
void executor_drain(executor *executor);
/* Takes the error, or NULL. The first one marks the run. Any thread may call this. */
void executor_fail(executor *executor, weft_error *error);
/* Fails once the run is marked, with a stand-in that unwinds it; executor_finish has the cause. */
weft_error *executor_check(executor *executor);
/* Clears the mark, and returns its error or NULL. */
weft_error *executor_take_failure(executor *executor);
/* Ends a run whose tensors are all released: takes its `error` or NULL, and returns the first. */
weft_error *executor_finish(executor *executor, weft_error *error);

/* For the files of sched/exec/task.h and executor.c alone. */
/* As executor_fail, but for the tasks from this order on. The failure of the lowest order stays. */
void executor_fail_at(executor *executor, weft_error *error, int64_t order);
/* Marks the run if another rank has failed, or the caller wants to stop. */
void executor_watch(executor *executor);
/* Waits for the tasks that write the tensor, and watches meanwhile. */
void executor_await(executor *executor, const tensor *tensor);
void executor_record(executor *executor, const event *event);
weft_error *workspace_reserve(workspace *workspace, size_t base_count, size_t scratch_bytes);
weft_error *task_submit(executor *executor, const planned_group *group, size_t task_index,
                        tensor *const *tensors);
/* Replaces a tensor's tiles by one. */
weft_error *task_submit_merge(executor *executor, tensor *tensor, const planned_group *reader);

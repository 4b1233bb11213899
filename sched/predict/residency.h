/* Which memories of a rank with GPUs hold each handle, as StarPU would keep them.
 *
 * A task's operands start for its device once all of them are written. A copy stays until its
 * handle is freed, or until the GPU is full and it is the one that was used longest ago.
 *
 * A failure to allocate sets the timeline's `has_failed`. The functions here then give NULL for a
 * handle, and take it too. None of them disturbs what the next activity has awaited. */
#pragma once

#include "sched/predict/simulator.h"

typedef struct simulated_handle {
    int64_t number;
    box box;
    double bytes;
    int rank;
    int home;          /* the device of its writer, as an activity numbers it */
    readiness written; /* at home */
    bool is_weight, is_input;
    bool is_on_host;
    int64_t turn; /* in which its bytes were last counted */
    activity_id host_arrival;
    struct replica *replicas[MOST_GPUS];

    struct simulated_handle *parts; /* that were cut from it, and are freed with it */
    size_t part_count;
    struct simulated_handle *next_part;
    int reader; /* of a part: the device of its first reader */
} simulated_handle;

typedef enum handle_mode { HANDLE_READ, HANDLE_WRITTEN, HANDLE_SCRATCH } handle_mode;

typedef struct handle_use {
    simulated_handle *handle;
    handle_mode mode;
} handle_use;

/* Hears of a simulation's tasks and handles, in the order of their submission. */
typedef struct residency_observer {
    void (*task)(void *context, const activity *task, const handle_use *uses, size_t count);
    /* The caller waits for the host to have `awaited`, unless that is NULL, and then works. */
    void (*caller)(void *context, double time, const simulated_handle *awaited);
    void (*wanted_on_host)(void *context, const simulated_handle *handle);
    void (*freed)(void *context, const simulated_handle *handle);
    void *context;
} residency_observer;

weft_error *residency_start(simulator *simulator);
/* All handles but the weights' must have been freed. */
void residency_free(simulator *simulator);

/* A handle that a task will write. */
simulated_handle *handle_create(simulator *simulator, int rank, box box);
/* A handle for host memory, which is filled when `written` says. */
simulated_handle *handle_create_on_host(simulator *simulator, int rank, box box, readiness written);
/* Frees those after it in a list of parts too. */
void handle_free(simulator *simulator, simulated_handle *handle);
/* Frees a table of handles, with them. */
void handles_free(simulator *simulator, table *handles);
/* Returns the activity after which the host has the handle. */
activity_id handle_bring_to_host(simulator *simulator, simulated_handle *handle);
/* Has a rank's caller copy so many bytes into or out of pinned memory, with the workers' help. It
 * first waits for `awaited` to be on the host, unless that is NULL. */
activity_id caller_copy(simulator *simulator, int rank, double bytes, simulated_handle *awaited);

/* The bytes of a task's handles, each counted once. */
double residency_bytes_of(simulator *simulator, const handle_use *uses, size_t count);
/* Adds a task that waits for its handles to be on its device, and for nothing else. */
activity_id residency_add_task(simulator *simulator, activity task, const handle_use *uses,
                               size_t count);

/* Decides whether this plan's weights stay on the GPUs between runs, with those of earlier plans.
 */
void residency_expect_weights(simulator *simulator, const plan *plan);
/* A weight's handle, for a task on this GPU. The simulator owns it. */
simulated_handle *residency_weight(simulator *simulator, int rank, int device,
                                   const weight *weight);

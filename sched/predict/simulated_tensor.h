/* A tensor in a simulated run: where its tiles are, when they are ready, and the memory that they
 * take on each rank. It is counted by references. */
#pragma once

#include "sched/predict/residency.h"

typedef struct simulated_tensor {
    size_t references;
    double bytes;
    double copies;  /* how many tensors of a loop it stands for, in `held_bytes` and `live_bytes` */
    double repeats; /* of the activities that write it */
    double live_bytes;  /* its part of the simulator's */
    double *held_bytes; /* by rank */
    bool is_placed;     /* its tiles are written into memory that it already has */
    bool is_result;     /* the run's caller wants it as an output */
    bool is_target;     /* on one rank, such a tensor is written into the caller's memory */
    bool is_together;   /* each rank's own tiles lie end to end */

    /* While tasks write it and no caller has waited for them, it has one of these two. Otherwise it
     * is whole in the memory of every rank. */
    readiness *tiles;  /* by grid_number */
    readiness *merged; /* by rank, once each has merged all of it */
    tiling tiling;     /* with stripes of its own, since it may outlive its plan */

    /* On ranks with GPUs. */
    simulated_handle **handles; /* of `tiles` */
    table wholes;               /* by rank: its one handle, while it is whole on the host */
} simulated_tensor;

/* A tensor that takes no memory yet. */
weft_error *simulated_tensor_create(const simulator *simulator, double bytes,
                                    simulated_tensor **created);
/* Takes NULL too. */
void simulated_tensor_release(simulator *simulator, simulated_tensor *tensor);

static inline bool simulated_tensor_is_pending(const simulated_tensor *tensor)
{
    return tensor->tiles || tensor->merged;
}

/* Counts it among the tensors of the whole run. With `is_whole`, every rank allocates all of it. */
void simulated_tensor_allocate(simulator *simulator, simulated_tensor *tensor, bool is_whole);
void simulated_tensor_hold(simulator *simulator, simulated_tensor *tensor, int rank, double bytes);
/* A tape keeps it, and with it those of all the iterations that it stands for. */
void simulated_tensor_keep_repeats(simulator *simulator, simulated_tensor *tensor);
weft_error *simulated_tensor_cut(const simulator *simulator, simulated_tensor *tensor,
                                 const tiling *tiling);
void simulated_tensor_drop_tiles(simulator *simulator, simulated_tensor *tensor);
/* The activity after which a tile is in the host's memory, on its own rank. */
activity_id simulated_tensor_host_tile(simulator *simulator, const simulated_tensor *tensor,
                                       int64_t number);

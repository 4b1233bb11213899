/* All that weft asks of MPI and StarPU-MPI, in terms that need neither's header.
 *
 * Both libraries are loaded when a network is opened, so that a process on its own never pays for
 * them. A process has one network at a time. A failure of MPI itself ends every rank. */
#pragma once

#include "base/error.h"

/* The longest message: MPI counts in an int. */
enum { MESSAGE_BYTES = INT32_MAX };

/* One tile on its way to or from a peer, which posts the other half under the same tag. */
typedef struct transfer {
    struct _starpu_data_state *handle; /* of the same size on both sides */
    int peer;
    bool is_send;
    int64_t tag;
    int priority;
    void (*done)(void *context); /* called on any thread */
    void *context;
} transfer;

typedef struct network {
    int rank, count;
    int node_count;   /* of the ranks that share this one's memory, itself included */
    int node_rank;    /* this one's place among those */
    int core_sharers; /* of those, the ones that may run on its cores */

    /* Collective calls, which every rank makes. `largest` replaces each value by its maximum. */
    void (*largest)(int64_t *values, int count);
    void (*broadcast)(int root, void *data, size_t bytes);
    /* Gives `all` the bytes of each rank of this one's node, in their order. */
    void (*gather_in_node)(const void *own, void *all, size_t bytes);
    void (*close)(void);

    /* Messages between two ranks arrive in order, and their memory is in use until `complete`.
     * Before that call there may be one send and one receive for each peer. */
    void (*send)(int peer, const void *data, size_t bytes);
    void (*receive)(int peer, void *data, size_t bytes);
    void (*complete)(void);
    bool (*has_message)(void);

    /* StarPU is running from the first call of `start_transfers` until `close`, and after that too
     * if `keeps_starpu`. */
    weft_error *(*start_transfers)(void);
    void (*post)(const transfer *transfer); /* the transfer must live until it is done */
    /* Says that a task has ended, so that there may be something to send. */
    void (*nudge)(void);
    bool keeps_starpu;

    void (*abort)(void);
} network;

/* `communicator` is from MPI_Comm_c2f. NULL means MPI_COMM_WORLD, and starts MPI if need be. */
weft_error *network_open(const int *communicator, const network **opened);

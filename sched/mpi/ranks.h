/* sched/mpi/ connects the ranks: the processes that run a graph together. This file is how they
 * agree on success and failure, over the messages of network.h. network.c implements those on MPI,
 * which symbols.h loads, and transfers.h sends tiles through StarPU-MPI.
 *
 * Everything that ranks do together begins with the same status exchange. So a rank that fails on
 * its own, and goes on to some other call, still meets the others and hands them its error. */
#pragma once

#include "base/table.h"
#include "sched/machine/profile.h"
#include "sched/mpi/network.h"

/* The transfers that this rank has posted to one peer since the last status exchange. Both post
 * them in the same order, so the shorter of their two logs is the start of the longer. */
typedef struct transfer_log {
    int32_t *sizes; /* negative for a receive */
    size_t count, capacity;
    size_t peer_count; /* after a failure, the length of the peer's log */
    int64_t first_tag;
} transfer_log;

struct weft_ranks {
    const network *network;
    transfer_log *transfer_logs; /* by rank */
    bool holds_engine;
    _Atomic uint64_t next_seed; /* starts as rank 0's */

    int workers; /* this rank's part of its machine's cores */
    /* The least that any rank has, so that all make the same plans. */
    size_t memory, core_cache;
    vector_level level;
};

/* Of several errors, the one of the lowest order is reported: the others may follow from it. */
enum { LAST_ORDER = INT32_MAX };

typedef struct rank_status {
    weft_error *error; /* or NULL */
    int64_t order;
    int64_t fingerprint; /* of what is about to be done, which must be the same on every rank */
    double needed_bytes; /* if the error is a refusal: the largest figure will do for every rank */
} rank_status;

/* Takes the status's error, and returns the same error on every rank, or NULL on all. After a
 * failure it also finishes the transfers that only one side has posted, so none waits for ever. */
weft_error *ranks_exchange_status(weft_ranks *ranks, rank_status status);
/* A status exchange that tells whether all the ranks give the same digest. */
weft_error *ranks_match(weft_ranks *ranks, digest own, bool *is_same);
/* As ranks_match, but fails if the digests differ, with a message that names `subject`. */
weft_error *ranks_expect_same(weft_ranks *ranks, digest own, const char *subject);
/* Gives every rank the profiles of all. The caller frees them. */
weft_error *ranks_share_profiles(weft_ranks *ranks, const weft_options *options,
                                 rank_profile **profiles);
/* A new random number. Ranks that call this equally often get the same ones, and send nothing. */
uint64_t ranks_draw_seed(weft_ranks *ranks);
/* Whether another rank has failed, and is waiting in a status exchange. */
bool ranks_peer_has_failed(const weft_ranks *ranks);

/* Starts StarPU-MPI, the first time. Call it between engine_enter and engine_leave. */
weft_error *ranks_start_transfers(weft_ranks *ranks, const weft_options *options);
/* Gives the transfer its tag, and posts it. */
weft_error *ranks_post(weft_ranks *ranks, transfer *transfer, size_t bytes);

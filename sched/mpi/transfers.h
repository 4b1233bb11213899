/* Transfers of tiles, through StarPU-MPI.
 *
 * StarPU-MPI's thread polls without a pause while any transfer is pending, and so would take half
 * of a worker's core. The only code of weft's that it runs with no lock held is a transfer's
 * callback. So the rank keeps sending itself a one-byte token, whose callback naps, or sleeps while
 * nothing is pending. The token must not stop between transfers: the thread that started it again
 * could lose its core to the polling half way through. */
#pragma once

#include "sched/mpi/network.h"
#include "sched/mpi/symbols.h"

/* Nothing else may use the communicator. */
weft_error *transfers_start(MPI_Comm communicator, int rank);
/* These two are the `post` and `nudge` of a network. */
void transfers_post(const transfer *transfer);
void transfers_nudge(void);
bool transfers_are_running(void);
/* Waits for the pending transfers, and stops the token. */
void transfers_drain(void);
/* Shuts StarPU-MPI down. Every process of the MPI job calls this, or none does. */
void transfers_stop(void);

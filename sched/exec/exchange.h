/* The executor's part in a run on several ranks. Without ranks these functions do nothing.
 *
 * A tensor that tasks write is spread over the ranks, each of which knows from its grid where every
 * tile is. Any other tensor, and one that has been fetched or that all ranks have read whole, is
 * whole on all of them. What decides a transfer must never depend on timing or on the rank. */
#pragma once

#include "sched/exec/port_tiles.h"

/* Sends and receives this rank's parts of a source's tensor (sched/grid/routes.h), and adds those
 * that it receives to the source's copies. They lie in the memory of `home`, where they can, unless
 * that is NULL. */
weft_error *exchange_tiles(executor *executor, port_tiles *source, const reads *reads,
                           const tile_set *home, int priority);
/* Brings every tile to every rank, and waits for that. */
weft_error *exchange_gather(executor *executor, port_tiles *source);
/* Calls `visit` on each tile of a spread tensor that this rank has computed. */
weft_error *exchange_visit_own_tiles(const tensor *tensor, part_visitor *visit, void *context);

/* Checks at intervals for a failure on any rank. If there is one, the run fails on all. */
void exchange_poll(executor *executor);
/* Exchanges the run's status with the other ranks, unless they have agreed on a failure already. An
 * error that they agree on becomes the executor's failure. */
void exchange_status(executor *executor, int64_t fingerprint);

/* The executor's part in a run on several ranks. Without ranks these functions do nothing.
 *
 * Every rank walks the whole of a plan, in the same order, and so knows where each tile is without
 * asking. It makes handles, tasks and transfers only for its own planned tasks and for the tiles
 * that it sends or receives. A tensor that tasks write is spread over the ranks; any other, and one
 * that has been fetched, is whole on all of them. What decides a transfer must never depend on
 * timing or on the rank. */
#pragma once

#include "sched/exec/executor.h"

/* Records which rank will write each tile of a tensor that has just been cut into tiles. */
weft_error *exchange_place(executor *executor, const planned_group *group, tensor *tensor);
/* Brings the tiles that a planned task reads to its rank. */
weft_error *exchange_inputs(executor *executor, const planned_group *group,
                            const planned_task *planned, tensor *const *tensors);
/* After a group's last task, releases the copies of tiles that the plan has no more use for. */
void exchange_drop_copies(executor *executor, const planned_group *group, tensor *const *tensors);
/* Brings every tile to every rank, and waits for that. */
weft_error *exchange_gather(executor *executor, tensor *tensor);
/* Calls `visit` on each tile of a spread tensor that this rank has computed. */
weft_error *exchange_visit_own_tiles(const executor *executor, const tensor *tensor,
                                     part_visitor *visit, void *context);

/* Checks at intervals for a failure on any rank. If there is one, the run fails on all. */
void exchange_poll(executor *executor);
/* Exchanges the run's status with the other ranks, unless they have agreed on a failure already. An
 * error that they agree on becomes the executor's failure. */
void exchange_status(executor *executor, int64_t fingerprint);

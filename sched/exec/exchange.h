/* The executor across ranks.
 *
 * Every rank walks the whole of a plan, in the same order, and so knows where each tile is without
 * asking. It makes handles, tasks and transfers only for its own pieces and for the tiles that it
 * sends or receives. A tensor that tasks write is spread over the ranks; any other, and one that
 * has been fetched, is whole on all of them. What decides a transfer must never depend on timing or
 * on the rank. These are for executor.c and task.c, and do nothing where there are no ranks. */
#pragma once

#include "sched/exec/executor.h"

/* Records where the pieces leave the tiles of a tensor that has just been cut. */
weft_error *exchange_place(executor *executor, const planned_group *group, tensor *tensor);
/* Brings the tiles that a piece reads to its rank. */
weft_error *exchange_feed(executor *executor, const planned_group *group,
                          const planned_task *planned_task, tensor *const *tensors);
/* After the last piece: lets go of the copies that the plan has no more use for. */
void exchange_drop_copies(executor *executor, const planned_group *group, tensor *const *tensors);
/* Brings every tile to every rank, and waits for that. */
weft_error *exchange_gather(executor *executor, tensor *tensor);

/* Looks, now and then, for a failure on any rank. If there is one, the run has failed on all. */
void exchange_watch(executor *executor);
/* Votes, unless the run has lost a vote already. A lost one becomes the executor's failure. */
void exchange_status(executor *executor, int64_t fingerprint);

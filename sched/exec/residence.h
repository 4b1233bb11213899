/* Residents (sched/memory/resident.h) as the inputs and outputs of a run. */
#pragma once

#include "sched/exec/executor.h"
#include "sched/memory/resident.h"

/* Gives a tensor for a resident. The caller releases `*created` even after an error. */
weft_error *residence_feed(executor *executor, const resident *resident, tensor **created);
/* Makes a result a new resident, or with one in `*kept`, which must be the caller's, copies it
 * there. Tasks may do so until the run ends. Free a new one even after an error. */
weft_error *residence_keep(executor *executor, tensor *result, resident **kept);

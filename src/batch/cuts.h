/* Which inputs of a model are cut into batches: those that lie on the first axis of its outputs.
 *
 * Shapes alone cannot tell, since any two lengths may be equal. So the inputs of each length are
 * tried in turn, until follow.h finds that batches give what one run would. */
#pragma once

#include "src/batch/source.h"

/* Sets each input's `is_cut` and counts the rows, or fails with the node that mixes them. NULL
 * for the job's outputs stands for all the model's. */
weft_error *cuts_choose(batch_source *source, const weft_model *model, const weft_options *options,
                        const weft_batch_job *job);

/* Chooses the inputs to cut into batches: those whose first axis is that of the outputs.
 *
 * Shapes alone cannot tell, since any two lengths may be equal. So the inputs of each length are
 * tried in turn, until src/batch/cut_check.h finds that batches give what one run would. */
#pragma once

#include "src/batch/source.h"

/* Sets each input's `is_cut` and counts the rows, or fails naming the node that mixes rows. If the
 * job's `outputs` is NULL, all the model's outputs count. */
weft_error *cuts_choose(batch_source *source, const weft_model *model, const weft_options *options,
                        const weft_batch_job *job);

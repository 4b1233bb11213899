/* Three steps that overlap: while the caller's thread works on one item, a thread reads the next,
 * and another writes the last. Each step sees the items in order. */
#pragma once

#include "base/error.h"

typedef enum pipeline_step { STEP_READ, STEP_WORK, STEP_WRITE, PIPELINE_DEPTH } pipeline_step;

/* `place` names the item's buffer, below PIPELINE_DEPTH, which is not reused until the item has
 * been written. A step sets `*is_over` to say that it has not taken this item, and will take no
 * more. */
typedef weft_error *pipeline_function(void *context, size_t place, bool *is_over);

/* When a step ends or fails, those before it stop, and those after it finish what they were given.
 * Returns the error of the earliest item. */
weft_error *pipeline_run(pipeline_function *const steps[PIPELINE_DEPTH], void *context);

/* sched/control/ takes a run through a program's blocks, branches and loops, on the runtime of
 * sched/interp/. This file runs a block stage by stage. Between the stages, region.h runs the
 * statements that have bodies, and sequence.h those that rearrange a sequence.
 *
 *   loop.h             Loop and Scan
 *   scan_stack.h       the rows that they scan and emit
 *   loop_checkpoint.h  a tape that does not fit in memory
 *   loop_unroll.h      several iterations as one function
 *   loop_sample.h      a loop in a predicted run */
#pragma once

#include "sched/interp/interpreter.h"

/* Runs a block whose inputs are in the frame. Leaves its outputs there. */
weft_error *block_run(runtime *runtime, const block *block);
/* Runs a body on `inputs`, whose references it takes, and gives its outputs. */
weft_error *block_call(runtime *runtime, const block *block, value *inputs, value *outputs);
/* Runs the main block for the runtime's prediction (sched/interp/predicted_run.h). */
weft_error *block_predict_main(runtime *runtime);

/* Several iterations of a loop as one function, so that fusion can take a tile through all of them
 * while it is in cache. The pullback of that function then spans as many.
 *
 * This is for a long loop whose body is one stage of elementwise work and shifts on a large state.
 * The iterations go in strides from the first, and those that are left over go singly. So a segment
 * that is run again has the same strides, and gives the same bits. */
#pragma once

#include "sched/control/loop.h"

/* Sets the loop's `stride` and `unrolled`, if that pays. Call it before the first iteration. */
weft_error *loop_unroll(loop_iterator *iterator);
/* Runs a stride of iterations. Gives the new state, and then what each iteration emits. */
weft_error *loop_call_unrolled(loop_iterator *iterator, value *outputs);

/* Launching the primitives that work along rows: reduce, argreduce, prefix, sort, softmax and
 * normalize. */
#pragma once

#include "codelets/gpu/geometry.h"

/* Combines the values that these teams have left in the call's scratch, into elements of this type.
 */
weft_error *launch_second_pass(const device_call *call, const teams *first, scalar_id combine,
                               device_pointer to, weft_dtype dtype);

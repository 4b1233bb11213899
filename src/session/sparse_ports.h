/* Sparse matrices as a run's inputs and outputs. */
#pragma once

#include "sched/interp/interpreter.h"

/* Puts the pattern of a checked matrix in the frame, as that of the input at this place, and gives
 * its values. The caller drops those even after an error. */
weft_error *sparse_feed(runtime *runtime, size_t place, const weft_tensor *given, value *fed);
/* Whether the output at this place is given as a sparse matrix, if its value is one: it is a
 * gradient, or is declared sparse. */
bool output_may_be_sparse(const program *program, size_t place);
/* Allocates `target` for a sparse value, or writes over the one that an earlier run gave. */
weft_error *sparse_deliver(runtime *runtime, value result, weft_tensor *target);

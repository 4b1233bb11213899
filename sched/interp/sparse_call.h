/* Calls of a function with products by coordinates (base/step.h), such as a loop's body.
 *
 * When a call brings the very tensors that the one before made a product's indices from, those are
 * checked, sorted and compressed, once (sparse_compress.h). From then on a copy of the function is
 * called that has a csr_product instead, with the same order of sums. This happens beneath the
 * tapes, so it serves backward functions too, and the transposes in them. */
#pragma once

#include "sched/interp/sparse_compress.h"

typedef struct sparse_call {
    struct listed_matrix *matrices; /* in the function's graph */
    size_t matrix_count;
    digest serial;       /* tells the runtime's memos of this function from any other's */
    callable compressed; /* has no graph until it is needed */
    digest key;          /* of the compressions that it was made for */
} sparse_call;

/* Calls the compressed copy of the function, as callable_execute would, if there is one for these
 * inputs. Otherwise it leaves `*done` false. */
weft_error *sparse_call_try(runtime *runtime, callable *callable, value *inputs, value *outputs,
                            bool *done);
/* NULL is allowed. */
void sparse_call_free(runtime *runtime, sparse_call *call);
/* Drops what the run has compressed, and the tensors that it was made from. */
void sparse_calls_forget(runtime *runtime);

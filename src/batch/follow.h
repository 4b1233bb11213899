/* Checks that each row of a model's outputs depends only on the same row of the inputs that are
 * cut: not on the other rows, nor on their number, nor on the row's own position.
 *
 * The rows are followed backwards from each output through a probe, by the rules of
 * graph/ir/axes.h. A second probe, with another number of rows, shows what depends on that
 * number. */
#pragma once

#include "src/batch/probe.h"

enum { READ_BY_ROWS = 1, READ_WHOLE = 2 };

/* The result. The caller provides `readings`, zeroed, and frees `fault`. */
typedef struct row_finding {
    uint8_t *readings; /* READ_ flags by input: how the outputs read it, if it is cut */
    weft_error *fault; /* why batches would not give what one run does; or NULL */
    bool lacks_rows;   /* the first axis of some output is not the rows' */
    bool has_scalars;  /* some output is a scalar */
    bool is_partial;   /* some output could not be traced */
} row_finding;

/* Call it under graph_guard of both probes. `second` is NULL if the model's rows are fixed. */
void follow_rows(probe *first, probe *second, const char *const *outputs, size_t output_count,
                 row_finding *finding);

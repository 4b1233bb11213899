/* Whether each row of a model's outputs follows from the same row of the inputs that are cut, by
 * one and the same function: whatever the other rows, their number, and the row's own place.
 *
 * The rows are followed backwards from each output through a probe, by the rules of
 * graph/ir/axes.h. A second probe, with another number of rows, shows what depends on that number.
 */
#pragma once

#include "src/batch/probe.h"

enum { READ_BY_ROWS = 1, READ_WHOLE = 2 };

/* The caller gives it `readings`, all zeros, and frees its fault. */
typedef struct row_finding {
    uint8_t *readings; /* by input that is cut: how the outputs with rows read it */
    weft_error *fault; /* why batches would not give what one run does; or NULL */
    bool lacks_rows;   /* the first axis of some output is not the rows' */
    bool has_scalars;  /* among the outputs */
    bool is_partial;   /* some output could not be traced */
} row_finding;

/* Runs under the guards of both probes. `second` is NULL for a model that takes one number of rows.
 */
void follow_rows(probe *first, probe *second, const char *const *outputs, size_t output_count,
                 row_finding *finding);

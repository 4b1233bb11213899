/* A function cut into phases, between which it updates tables in place.
 *
 * A table is an input that the function only indexes: it reads a few elements, or scatters a few
 * into it. A planned scatter copies its whole base, which would make a loop that fills a table take
 * quadratic time. So these scatters are taken out of the graph, and each comes after the phase that
 * has computed its operands and made the last read of the old contents.
 *
 * Values are numbered, the function's inputs first. Nothing here decides that memory may be written
 * over: whoever runs an update copies a table that something else still holds. */
#pragma once

#include "graph/ir/function.h"

typedef struct value_use {
    size_t value;
    bool is_last;
} value_use;

typedef struct table_update {
    const node *scatter; /* of the original function */
    /* The index and the updates have their elements in row-major order, before any broadcast. */
    value_use table, index, updates;
    size_t result;
    const weft_shape *shape; /* of the result */
} table_update;

typedef struct phase {
    function function; /* with no graph, if there is nothing to compute */
    value_use *reads;  /* for each of its inputs */
    size_t first_result;
    table_update *updates; /* which follow it, in this order */
    size_t update_count;
} phase;

typedef struct phased_function {
    graph *owner; /* of the arrays */
    phase *phases;
    size_t phase_count, value_count;
    size_t *outputs; /* the value of each output */
} phased_function;

/* Whether so many elements of a tensor are few enough that touching only those pays. */
static inline bool is_slight_part(int64_t count, int64_t whole_count)
{
    return count <= whole_count / 4;
}

/* Gives no phases if the function updates no table of up to `most_bytes`. `original` must outlive
 * the result. */
weft_error *function_cut_at_updates(const function *original, size_t most_bytes,
                                    phased_function *phased);
/* Frees `owner` and the phases' graphs. */
void phased_function_free(const phased_function *phased);

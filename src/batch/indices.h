/* Recognises gathers and scatters along the axis of the rows in which each row touches only itself,
 * as PyTorch writes x[arange(n), i] and x[:, 0] = y. It computes their indices, with made-up values
 * for what they take from the data. */
#pragma once

#include "graph/ir/axes.h"
#include "src/batch/probe.h"

typedef struct own_places {
    int64_t step;  /* from one row's places to the next one's; 0 if a row reaches into another */
    digest within; /* a digest of the places within a row */
} own_places;

/* Whether x is a constant, or a step in the integer arithmetic that makes an index. */
bool is_index_arithmetic(const node *x);
/* Finds where the rows of `index` point, along an axis of this length. Runs under graph_guard. */
own_places find_own_places(probe *probe, node *index, row_layout layout, int64_t length);

/* The element that is the `place`-th of its row. */
static inline int64_t element_of_row(row_layout layout, int64_t row, int64_t place)
{
    return (place / layout.stride * layout.count + row) * layout.stride + place % layout.stride;
}

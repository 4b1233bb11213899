/* Which axes of a node's result run along which axes of its inputs: one rule for each kind of node.
 *
 * Along a parallel axis, each slice of the result follows from the same slice of some inputs and
 * from the whole of the others. */
#pragma once

#include "graph/ir/graph.h"

enum { NO_AXIS = -1 };

/* Where `count` rows lie in a tensor: element i, in row-major order, belongs to the row
 * i / stride % count. A reshape leaves this as it is, whichever axes it merges or splits. */
typedef struct row_layout {
    int64_t count;
    int64_t stride; /* 0 for a tensor that is not divided into rows */
} row_layout;

/* The axis that holds all the rows, or NO_AXIS. `*inner` becomes their stride along that axis. */
int layout_axis(row_layout layout, const weft_shape *shape, int64_t *inner);

/* Given where the rows lie in y, returns where they lie in its input. The stride is 0 if each row
 * of y reads all of the input. */
row_layout layout_of_input(const node *y, int input, row_layout layout);
/* Given where the rows lie in an input, returns where they lie in y. The stride is 0 if y does not
 * keep them apart. */
row_layout layout_of_result(const node *y, int input, row_layout layout);

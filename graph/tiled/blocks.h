/* Block matrices: the results of tile algorithms, as the nodes that they consist of.
 *
 * An algorithm takes the parts of its operands with part_of, and joins its result with blocks_join.
 * part_of looks through that joining, and through views and elementwise nodes, so blocks pass from
 * one algorithm to the next with no whole matrix between. Structure needs no more than that: where
 * there is no block the matrix is zero, and a block that nothing takes is never computed. */
#pragma once

#include "graph/tiled/blocking.h"

/* A product with at most this inner length is cheaper to compute again than to store. */
enum { THIN_PRODUCT = 64 };

/* Rows and columns of each matrix. */
typedef struct area {
    span rows, columns;
} area;

typedef struct matrix_block {
    area area;
    node *value;
} matrix_block;

/* It starts with its first three fields. The graph's arena owns the blocks, which do not overlap.
 */
typedef struct block_matrix {
    const node *like; /* has its type and its batch axes */
    int64_t rows, columns;
    matrix_block *blocks;
    size_t count, capacity;
    const blocking *bands; /* or NULL: that the blocks lie in, until they are joined */
} block_matrix;

/* Does nothing if the value is NULL, empty or zero. */
void blocks_add(block_matrix *matrix, int64_t row, int64_t column, node *value);
/* For an upper triangle that was made by rows, one panel high each. Where those are many, joins
 * them band by band, clear of the diagonal. Some columns of it then consist of few blocks. */
void blocks_merge_upper(block_matrix *matrix, const blocking *cuts);
node *blocks_join(const block_matrix *matrix);
/* If x was joined from blocks, joins those of this part of it. Otherwise returns NULL. */
node *blocks_within(node *x, area part);

/* Any nodes that it takes to compute the part are laid out in tiles, at this site. */
node *part_of(node *x, area part, site at);
/* Whether x, or a matrix that it is a view of, was joined from blocks. */
bool has_blocks(const node *x);
/* The least area that holds all of this part of x that is not known to be zero. */
area nonzero_area(const node *x, area part);

/* A view of a part of x. */
node *slice_of_matrix(node *x, area part);
/* Joins parts one below the other, or else side by side, in tiles. */
node *join_parts(node *const *parts, size_t count, bool below, site at);

/* Matrices as grids of tiles, each tile a node of its own.
 *
 * A tile algorithm takes its operands' tiles with tile_of and joins its results with tiles_join.
 * tile_of looks through the joining, and through views and elementwise nodes, so tiles pass from
 * one algorithm to the next with no whole matrix between. Structure needs no more than that: a tile
 * that is known to be zero is skipped, and one that nothing takes is dead and is never computed. */
#pragma once

#include "graph/ir/emit_linalg.h"

/* A product with at most this inner length is cheaper to compute again than to store. */
enum { THIN_PRODUCT = 64 };

/* A range of rows or of columns. */
typedef struct span {
    int64_t first, count;
} span;

/* How an axis is cut: into `count` spans, all but the last of length `tile`. */
typedef struct cutting {
    int64_t length, tile, count;
} cutting;

/* Equal lengths are cut alike, so the tiles of all the matrices in a graph fit together. */
cutting cutting_of(const graph *graph, int64_t length);

static inline span span_at(cutting cutting, int64_t index)
{
    return (span){index * cutting.tile,
                  min_int(cutting.tile, cutting.length - index * cutting.tile)};
}

/* From the start of a span to the end of the axis. */
static inline span span_from(cutting cutting, int64_t index)
{
    int64_t first = min_int(index * cutting.tile, cutting.length);
    return (span){first, cutting.length - first};
}

node *tile_of(node *x, span rows, span columns);
node *tile_zeros(const node *like, int64_t rows, int64_t columns);
bool tile_is_zero(const node *tile);
/* Returns sum + a b, or `sum` if a factor is zero. `sum` and the result may be NULL for zero.
 * `among_many` says that other products can run beside this one, so that it should be one task. */
node *tile_add_product(node *sum, node *a, node *b, bool among_many);
/* Returns x - sum, where `sum` may be NULL for zero. */
node *tile_minus(node *x, node *sum);

/* Places x, and the nodes that only x reads, on the rank of this column of tiles. Returns x. */
node *tile_in_column(node *x, int64_t column);

typedef struct grid {
    cutting rows, columns;
    node **tiles; /* NULL for zeros */
} grid;

grid grid_create(graph *graph, int64_t rows, int64_t columns);

static inline node **grid_at(grid grid, int64_t row, int64_t column)
{
    return &grid.tiles[row * grid.columns.count + column];
}

/* Joins the tiles into the whole matrix, which has the type and batch axes of `like`. */
node *grid_join(grid grid, const node *like);
/* Joins parts one below the other, or else side by side. */
node *tiles_join(node *const *parts, size_t count, bool below);
/* Whether x is a view of joined tiles. */
bool tiles_are_joined(const node *x);

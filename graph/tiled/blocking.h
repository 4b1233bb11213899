/* How a tile algorithm cuts its matrix, and where its nodes lie among the ranks.
 *
 * An algorithm takes one panel of columns at a time. It holds the columns that are still to be
 * updated as a few strips, each one node. The planner cuts each node into tiles, as its
 * cyclic_layout says. A band is one row of tiles. */
#pragma once

#include "graph/ir/emit_linalg.h"

/* A range of rows or of columns. */
typedef struct span {
    int64_t first, count;
} span;

static inline int64_t span_end(span range)
{
    return range.first + range.count;
}

static inline span span_between(int64_t first, int64_t end)
{
    return (span){first, max_int(end - first, 0)};
}

static inline span span_meet(span a, span b)
{
    return span_between(max_int(a.first, b.first), min_int(span_end(a), span_end(b)));
}

/* One of the parts of this width that an axis of this length is cut into. */
static inline span span_at(int64_t length, int64_t width, int64_t index)
{
    return span_between(index * width, min_int((index + 1) * width, length));
}

/* `strip` is a multiple of `tile_columns`. A factorisation's tiles are whole numbers of panels. */
typedef struct blocking {
    int64_t panel, tile_columns, strip;
    int64_t tile_rows; /* 0 if a tile has whole columns */
    int64_t leaf_rows; /* in a leaf of the tree that factors a panel; 0 for no tree */
    int64_t run;       /* as in a cyclic_layout */
    rank_grid ranks;
    bool has_few_workers, shares_panels;
    bool is_laid_out;  /* if not, nodes get no layout, and the planner chooses their tiles */
    const node *whole; /* that is being expanded; an algorithm that has panels sets it */
} blocking;

typedef enum panel_kind {
    PANEL_TRIANGLE, /* only its diagonal block is factored, as in Cholesky and in solves */
    PANEL_PIVOTED,
    PANEL_REFLECTED
} panel_kind;

/* For an algorithm on matrices of this size, which have the batch axes of `like`. */
blocking blocking_of(const node *like, int64_t rows, int64_t columns, panel_kind kind);
/* For a triangular solve with the right-hand side b. Its panels are those of the triangle. */
blocking blocking_of_solve(const node *b);
/* For work that needs whole columns of x. */
blocking blocking_of_columns(const node *x);
/* For joining a whole matrix. Each rank gets consecutive rows, as it would from the planner; unless
 * `bands`, which may be NULL, says that whole rows are on their ranks already. */
blocking blocking_of_rows(const node *like, int64_t rows, int64_t columns, const blocking *bands);
/* Whether x is a batch of so few and large matrices that each should have all the workers. */
bool blocking_takes_matrices_apart(const node *x);

/* Where a node's first element lies in the whole matrix. With no blocking, it gets no layout. */
typedef struct site {
    const blocking *blocking;
    int64_t row, column;
    bool is_urgent; /* as in a cyclic_layout */
    bool is_spread; /* see site_spread */
} site;

/* For a few rows that every band gives to, or reads. Their tiles are dealt among all the ranks of
 * each column, so that no one rank's link has to carry them. */
static inline site site_spread(site at)
{
    at.is_spread = !at.is_urgent;
    return at;
}

static inline site site_moved(site at, int64_t rows, int64_t columns)
{
    return (site){at.blocking, at.row + rows, at.column + columns, at.is_urgent};
}

/* Each of these returns a node that computes x with a layout. Nothing else may read x, or it would
 * be computed twice. A view, a constant and a node that has a layout are returned as they are. */

/* In the blocking's tiles. */
node *in_tiles(node *x, site at);
/* Likewise, but tiles above the whole matrix's diagonal may be skipped. */
node *in_lower_tiles(node *x, site at);
/* Each matrix of x is one tile high, and belongs to the next band from `at` on. */
node *in_bands(node *x, site at);
/* Likewise, and each matrix is one tile wide as well. */
node *in_one_tile(node *x, site at);

/* Returns x for the updates to read. Where panels are shared, that is a copy which every rank gets
 * once, and keeps until its last reader. Otherwise a part travels for each node that reads it. */
node *shared_panel(node *x, site at);

/* Returns sum + a b, laid out by `lay`. `sum` may be NULL for zero. */
node *add_product(node *sum, node *a, node *b, node *(*lay)(node *, site), site at);
/* Returns x - sum in tiles. `sum` may be NULL for zero. */
node *minus_sum(node *x, node *sum, site at);
/* The parameters of a panel on x, which may be the leaves of a tree. `first_pivot` is for messages.
 */
node_parameters panel_parameters_at(const node *x, int64_t first_pivot, site at);
/* Solves with one diagonal block, in tiles. */
node *solve_with_block(node *a, node *b, int64_t flags, int64_t first_pivot, site at);

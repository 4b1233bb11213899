/* Householder QR by columns of tiles, a tree for tall matrices, and the SVD of a tall matrix. */
#include "graph/tiled/algorithms.h"

enum { TREE_WIDTH = MAX_OPERANDS - 2, LEAF_ELEMENTS = 1 << 17, LEAF_ASPECT = 4 };

typedef struct qr_factors {
    node *q, *r;
} qr_factors;

/* The reflections of one panel, which together are I + v minus_t v'. */
typedef struct reflector {
    node *v, *minus_t;
    node *packed; /* the node that v and minus_t are taken from */
} reflector;

/* Column j of tiles goes to the rank with the number `first + j * step`. If `first` is negative,
 * the columns get no placement. */
typedef struct column_ranks {
    int64_t first, step;
} column_ranks;

static node *place_column(node *x, column_ranks ranks, int64_t j)
{
    return ranks.first < 0 ? x : tile_in_column(x, ranks.first + j * ranks.step);
}

static reflector reflect_panel(node *panel, int64_t first_pivot, node **r)
{
    int64_t m = rows_of(panel);
    int64_t n = columns_of(panel);
    node *packed = emit_matrix_node(NODE_REFLECT, &panel, 1, m + 2 * n, n,
                                    (node_parameters){.first_pivot = first_pivot});
    *r = emit_rows(packed, m + n, n);
    return (reflector){emit_rows(packed, 0, m), emit_unary(SCALAR_NEG, emit_rows(packed, m, n)),
                       packed};
}

/* Returns the W for which the reflector adds v W to a matrix. That matrix holds x from its row
 * `first` on, and zeros above. */
static node *weights_for(reflector reflector, node *x, int64_t first, bool transposed)
{
    node *projection = emit_matmul(emit_flip(emit_rows(reflector.v, first, rows_of(x))), x);
    return emit_matmul(transposed ? emit_flip(reflector.minus_t) : reflector.minus_t, projection);
}

static node *reflected_rows(reflector reflector, node *weights, node *x, int64_t first)
{
    return tile_add_product(x, emit_rows(reflector.v, first, rows_of(x)), weights, false);
}

/* Computes column j of Q's tiles from that of the identity, which the reflectors after j leave
 * alone. */
static node *column_of_q(const reflector *reflectors, int64_t j, column_ranks ranks)
{
    node *v = reflectors[j].v;
    int64_t width = columns_of(v);
    weft_shape square = matrix_shape(v, width, width);
    node *identity = tiled_band(emit_fill(v->graph, v->dtype, &square, 1), 0, 0);
    node *weights = emit_matmul(reflectors[j].minus_t, emit_flip(emit_rows(v, 0, width)));
    node *top = reflected_rows(reflectors[j], weights, identity, 0);
    node *rest = emit_matmul(emit_rows(v, width, rows_of(v) - width), weights);
    node *column =
        emit_concat((node *[]){place_column(top, ranks, j), place_column(rest, ranks, j)}, 2,
                    v->shape.rank - 2);
    for (int64_t k = j; k-- > 0;) {
        width = columns_of(reflectors[k].v);
        weights = weights_for(reflectors[k], column, width, false);
        top = emit_matmul(emit_rows(reflectors[k].v, 0, width), weights);
        rest = reflected_rows(reflectors[k], weights, column, width);
        column = emit_concat((node *[]){place_column(top, ranks, j), place_column(rest, ranks, j)},
                             2, v->shape.rank - 2);
    }
    return column;
}

/* For a leaf of the tree, which stays on one rank, `leaf` is its number; otherwise it is
 * negative. */
static qr_factors qr_by_columns(node *a, int64_t leaf)
{
    grid r = grid_create(a->graph, columns_of(a), columns_of(a));
    int64_t count = r.columns.count;
    column_ranks ranks = leaf < 0 && count > 1 ? (column_ranks){0, 1} : (column_ranks){leaf};
    node **columns = graph_alloc(a->graph, (size_t)count, sizeof(node *));
    reflector *reflectors = graph_alloc(a->graph, (size_t)count, sizeof *reflectors);
    for (int64_t j = 0; j < count; j++)
        columns[j] = tile_of(a, (span){0, rows_of(a)}, span_at(r.columns, j));
    reflectors[0] = reflect_panel(columns[0], 0, grid_at(r, 0, 0));
    for (int64_t k = 0; k < count; k++)
        for (int64_t j = k + 1; j < count; j++) {
            int64_t width = columns_of(reflectors[k].v);
            node *weights = weights_for(reflectors[k], columns[j], 0, true);
            node *below = emit_rows(columns[j], width, rows_of(columns[j]) - width);
            *grid_at(r, k, j) =
                reflected_rows(reflectors[k], weights, emit_rows(columns[j], 0, width), 0);
            columns[j] =
                place_column(reflected_rows(reflectors[k], weights, below, width), ranks, j);
            place_column(*grid_at(r, k, j), ranks, j);
            /* The next panel is on the critical path, so it comes before the other updates. */
            if (j == k + 1)
                reflectors[j] =
                    reflect_panel(columns[j], span_at(r.columns, j).first, grid_at(r, j, j));
        }
    for (int64_t j = 0; j < count; j++) {
        place_column(reflectors[j].packed, ranks, j);
        place_column(reflectors[j].minus_t, ranks, j);
        columns[j] = column_of_q(reflectors, j, ranks);
    }
    return (qr_factors){tiles_join(columns, (size_t)count, false), grid_join(r, a)};
}

/* Each level shortens the matrix by a constant factor. NOLINTBEGIN(misc-no-recursion) */

/* A tall matrix is cut into leaves, whose R factors are stacked and factored again. The top n rows
 * go up the tree as they are, which gives every reflection the sign that it has without a tree. */
static qr_factors qr(node *a, int64_t place)
{
    int64_t n = columns_of(a);
    int64_t below = rows_of(a) - n;
    int64_t tile = a->graph->settings.tile;
    int64_t shortest = max_int(LEAF_ASPECT * n, tile ? tile : LEAF_ELEMENTS / n);
    int64_t leaves = min_int(below / shortest, TREE_WIDTH);
    if (leaves < 2)
        return qr_by_columns(a, place);

    node *q[TREE_WIDTH + 1] = {0};
    node *r[TREE_WIDTH + 1] = {tile_of(a, (span){0, n}, (span){0, n})};
    for (int64_t i = 0; i < leaves; i++) {
        span rows = {n + below / leaves * i,
                     below / leaves + (i + 1 == leaves ? below % leaves : 0)};
        qr_factors leaf = qr(tile_of(a, rows, (span){0, n}), max_int(place, 0) * leaves + i);
        q[i + 1] = leaf.q;
        r[i + 1] = leaf.r;
    }
    qr_factors root = qr(tiles_join(r, (size_t)leaves + 1, true), -1);
    for (int64_t i = 0; i <= leaves; i++) {
        node *part = emit_rows(root.q, i * n, n);
        q[i] = i ? emit_matmul(q[i], part) : part;
    }
    return (qr_factors){tiles_join(q, (size_t)leaves + 1, true), root.r};
}
/* NOLINTEND(misc-no-recursion) */

node *expand_qr(node *whole)
{
    qr_factors factors = qr(whole->inputs[0], -1);
    return tiles_join((node *[]){factors.q, factors.r}, 2, true);
}

node *expand_svd(node *whole)
{
    node *a = whole->inputs[0];
    int64_t n = columns_of(a);
    if (rows_of(a) == n)
        return whole;
    qr_factors factors = qr(a, -1);
    node *square = emit_svd(factors.r);
    node *parts[] = {emit_matmul(factors.q, emit_rows(square, 0, n)), emit_rows(square, n, n + 1)};
    return tiles_join(parts, COUNT_OF(parts), true);
}

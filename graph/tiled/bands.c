#include "graph/tiled/bands.h"

#include "graph/ir/formula.h"

/* A task that sums terms reads at most so many. */
enum { MOST_TERMS = 64 };

/* Consecutive bands of one height. */
typedef struct bands {
    int64_t first_row; /* in the matrix that is summed over */
    int64_t count, height;
    site at;
} bands;

/* Returns the bands' terms, [count, rows, columns], from x and one more operand. */
typedef node *term_function(node *x, node *other, bands run);

static node *as_bands(node *x, bands run)
{
    return emit_reshape(emit_rows(x, run.first_row, run.count * run.height),
                        SHAPE(run.count, run.height, columns_of(x)));
}

static node *plus(node *sum, node *term, site at)
{
    return sum ? in_bands(emit_binary(SCALAR_ADD, sum, term), at) : term;
}

/* `at` is the site of the first term, and `home` that of the sum, which has a first axis of 1. */
static node *sum_of_terms(node *terms, site at, site home)
{
    int64_t count = terms->shape.dims[0];
    /* Terms that are a multiple of this apart lie on the same ranks. */
    int64_t period = rank_grid_rows(at.blocking->ranks, terms->graph->settings.ranks);
    if (period == 1)
        period = count > MOST_TERMS ? MOST_TERMS / 2 : count;
    if (count < 2 * period)
        return in_bands(emit_reduce(SCALAR_ADD, terms, 1), home);
    node *local = NULL;
    weft_shape shape = terms->shape;
    shape.dims[0] = period;
    for (int64_t first = 0; first < count; first += period) {
        node *some = emit_slice_axis(terms, 0, first, 1, min_int(period, count - first));
        local =
            plus(local, in_bands(emit_embed(some, (int64_t[MAX_RANK]){0}, NULL, &shape), at), at);
    }
    return in_bands(emit_reduce(SCALAR_ADD, local, 1), home);
}

/* The first and the last band may be lower than the others. */
static node *sum_over_bands(node *x, node *other, term_function *term, site at)
{
    int64_t height = at.blocking->tile_rows;
    node *terms[3];
    site sites[3];
    size_t count = 0;
    for (int64_t row = 0; row < rows_of(x); count++) {
        int64_t left = rows_of(x) - row, room = height - (at.row + row) % height;
        bands run = {row, room == height && left >= height ? left / height : 1, min_int(room, left),
                     site_moved(at, row, 0)};
        terms[count] = term(x, other, run);
        sites[count] = run.at;
        row += run.count * run.height;
    }
    node *sum = NULL;
    for (size_t i = 0; i < count; i++)
        terms[i] = sum_of_terms(terms[i], sites[i], site_spread(at));
    for (size_t i = 0; i < count; i++)
        sum = plus(sum, terms[i], site_spread(at));
    return emit_remove_axes(sum, 1);
}

static bool is_in_one_band(const node *x, site at)
{
    int64_t height = at.blocking->tile_rows;
    return !height || !node_count(x) || at.row % height + rows_of(x) <= height;
}

static node *projections(node *x, node *v, bands run)
{
    return add_product(NULL, emit_flip(as_bands(v, run)), as_bands(x, run), in_bands, run.at);
}

node *bands_project(node *v, node *x, site at)
{
    return is_in_one_band(x, at) ? add_product(NULL, emit_flip(v), x, in_bands, at)
                                 : sum_over_bands(x, v, projections, at);
}

/* Each band gives the rows that it has, and zeros for the others. */
static node *rows_or_zeros(node *x, node *order, bands run)
{
    graph *graph = x->graph;
    node *height = emit_integer(graph, WEFT_INT64, run.height);
    node *starts = FORMULA("a * b + c", extend_rank(emit_iota(graph, run.count), 3), height,
                           emit_integer(graph, WEFT_INT64, run.first_row));
    /* The indices lie in the column of x's diagonal block, and so serve all its strips. */
    site once = {run.at.blocking, run.at.row, run.at.row - run.first_row, .is_urgent = true};
    node *places = in_one_tile(FORMULA("a - b", order, starts), once);
    node *nearest = in_one_tile(FORMULA("min(max(a, 0), b - 1)", places, height), once);
    node *is_own = in_one_tile(FORMULA("equal(a, b)", places, nearest), once);
    node *rows = in_bands(emit_take_rows(as_bands(x, run), nearest), run.at);
    return in_bands(emit_where(is_own, rows, emit_real(graph, x->dtype, 0)), run.at);
}

node *bands_take_rows(node *x, node *order, site at)
{
    return is_in_one_band(x, at) ? in_bands(emit_take_rows(x, order), at)
                                 : sum_over_bands(x, order, rows_or_zeros, at);
}

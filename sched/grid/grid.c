#include "sched/grid/grid.h"

static const stripe single_stripe[] = {{0, 1}, {1, 0, 1}};
const cutting uncut = {single_stripe, 1, .own_count = 1};

static cut cut_in(const stripe *stripe, int64_t offset)
{
    int64_t begin = stripe->begin + offset * stripe->tile;
    int64_t end = stripe->tile ? min_int(begin + stripe->tile, stripe[1].begin) : begin;
    return (cut){stripe, stripe->first_tile + offset, {begin, end}};
}

cut stripe_first_cut(const stripe *stripe)
{
    return cut_in(stripe, 0);
}

cut cutting_find(const cutting *cutting, int64_t position)
{
    const stripe *found = cutting->stripes;
    for (int count = cutting->count + 1; count > 1; count -= count / 2)
        found += found[count / 2].begin <= position ? count / 2 : 0;
    return cut_in(found, found->tile ? max_int(position - found->begin, 0) / found->tile : 0);
}

cut cut_next(cut cut)
{
    return cut.range.end == cut.stripe[1].begin
               ? cut_in(cut.stripe + 1, 0)
               : cut_in(cut.stripe, cut.index + 1 - cut.stripe->first_tile);
}

double grid_share(const grid *grid, cell cell)
{
    return (double)extent_length(cell.row.range) / (double)cutting_range(&grid->rows).end *
           (double)extent_length(cell.column.range) / (double)cutting_range(&grid->columns).end;
}

static int64_t own_index(cut cut)
{
    return cut.stripe->first_own + cut.index - cut.stripe->first_tile;
}

size_t grid_own_number(const grid *grid, cell cell)
{
    return (size_t)(own_index(cell.row) * grid->columns.own_count + own_index(cell.column));
}

/* Moves to the next tile along an axis, or to the first if `*cut` is zeros. */
static bool advance(const cutting *cutting, bool is_own_only, cut *cut)
{
    *cut = cut->stripe ? cut_next(*cut) : stripe_first_cut(cutting->stripes);
    const stripe *stripe = cut->stripe;
    while (is_own_only && stripe->tile && stripe->owner != cutting->own)
        stripe++;
    *cut = stripe == cut->stripe ? *cut : stripe_first_cut(stripe);
    return stripe->tile;
}

bool grid_next(const grid *grid, bool is_own_only, cell *cell)
{
    while (!cell->row.stripe || !advance(&grid->columns, is_own_only, &cell->column) ||
           !grid_has(grid, *cell)) {
        cell->column = (cut){0};
        if (!advance(&grid->rows, is_own_only, &cell->row))
            return false;
    }
    return true;
}

static extent scaled(extent range, int64_t factor)
{
    return (extent){range.begin * factor, range.end * factor};
}

box tiling_box(const tiling *tiling, extent rows, extent columns)
{
    return box_of(scaled(rows, tiling->row_bytes), scaled(columns, tiling->column_bytes),
                  tiling->pitch);
}

bool tiling_is_flat(const tiling *tiling)
{
    const grid *grid = &tiling->grid;
    return !grid->is_lower && (cutting_tile_count(&grid->columns) == 1 ||
                               cutting_range(&grid->rows).end * tiling->row_bytes == tiling->pitch);
}

/* Moves to the next tile within the bounds of the box. Rows that the box has no byte in are skipped
 * unseen, so a thin column of a tall array costs no more than the tiles that it meets. */
static bool next_in_bounds(tile_walk *walk)
{
    const tiling *tiling = walk->tiling;
    cell *cell = &walk->cell;
    extent columns = box_columns(walk->box, tiling->pitch);
    int64_t byte = walk->box.bytes.begin;
    if (cell->row.stripe) {
        cell->column = cut_next(cell->column);
        if (cell->column.stripe->tile &&
            cell->column.range.begin * tiling->column_bytes < columns.end)
            return true;
        byte = box_next(walk->box, cell->row.range.end * tiling->row_bytes);
    }
    if (byte >= walk->box.bytes.end)
        return false;
    cell->row = cutting_find(&tiling->grid.rows, byte / tiling->row_bytes);
    cell->column = cutting_find(&tiling->grid.columns,
                                tiling->pitch ? columns.begin / tiling->column_bytes : 0);
    return cell->row.stripe->tile && cell->column.stripe->tile;
}

bool tile_walk_next(tile_walk *walk)
{
    const cell *cell = &walk->cell;
    while (next_in_bounds(walk)) {
        box tile = tiling_box(walk->tiling, cell->row.range, cell->column.range);
        if (grid_has(&walk->tiling->grid, *cell) && !box_is_empty(box_meet(tile, walk->box)))
            return true;
    }
    return false;
}

int64_t tiling_count_met(const tiling *tiling, box box, int64_t most)
{
    int64_t count = 0;
    for (tile_walk walk = {tiling, box}; count < most && tile_walk_next(&walk);)
        count++;
    return count;
}

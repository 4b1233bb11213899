#include "sched/grid/routes.h"

#include <stdlib.h>

#include "base/memory.h"

enum { ROWS, COLUMNS, SIDES };

/* Up to this many ranks get a part from its owner, and not down a tree. */
enum { MOST_DIRECT = 2 };

/* The part of a tile that a rank reads, or that the stripes of one owner do. */
typedef struct part_reader {
    box part;
    int rank;
} part_reader;

/* The readers' stripes that may read a band of the source: a range of them on each side. */
typedef struct near_stripes {
    bool is_known, is_read_here;
    extent on[SIDES];
} near_stripes;

/* One side of the readers' grid. */
typedef struct reader_side {
    const cutting *cutting;
    box *boxes;
    int *own_stripes;
    int own_count;
    part_reader *owners; /* of the current tile's readers */
    int *places;         /* by owner: its place among those, if it has one */
    int owner_count;
} reader_side;

typedef struct router {
    const tiling *source;
    int64_t pitch;
    int rank_count;
    int rank; /* negative for all */
    hop_visitor *visit;
    void *context;
    bool is_read_by_all;
    reader_side sides[SIDES];
    part_reader *readers;
    near_stripes *near_columns; /* by the source's stripe of columns */
} router;

static extent stepped(extent from, extent to, int64_t steps)
{
    return (extent){from.begin + steps * (to.begin - from.begin),
                    from.end + steps * (to.end - from.end)};
}

box stripe_boxes_get(stripe_boxes boxes, int count, int index)
{
    const box *listed = boxes.listed;
    if (!boxes.is_abridged || !index)
        return listed[index];
    if (index == count - 1)
        return listed[ABRIDGED_BOXES - 1];
    return (box){stepped(listed[1].bytes, listed[2].bytes, index - 1),
                 stepped(listed[1].columns, listed[2].columns, index - 1), listed[1].pitch};
}

static bool is_read_here(const router *router, const box *band)
{
    bool is_read[SIDES] = {router->is_read_by_all, router->is_read_by_all};
    for (int i = 0; i < SIDES; i++) {
        const reader_side *side = &router->sides[i];
        for (int j = 0; j < side->own_count && !is_read[i]; j++)
            is_read[i] = boxes_may_meet(&side->boxes[side->own_stripes[j]], band);
    }
    return is_read[ROWS] && is_read[COLUMNS];
}

static void find_near(const router *router, box band, near_stripes *near)
{
    for (int i = 0; i < SIDES && !near->is_known && !router->is_read_by_all; i++) {
        const reader_side *side = &router->sides[i];
        for (int j = 0; j < side->cutting->count; j++)
            if (boxes_may_meet(&side->boxes[j], &band))
                near->on[i] = (extent){near->on[i].end ? near->on[i].begin : j, j + 1};
    }
    near->is_known = true;
}

/* For boxes_may_meet alone: a tile within one row is flat, which would hide its columns. */
static box bounds_of(box tile, int64_t pitch)
{
    return (box){tile.bytes, box_columns(tile, pitch), pitch};
}

/* Lists the owners whose stripes read some of a tile, each with the box of what they read. */
static void list_owners(reader_side *side, extent stripes, box tile, int64_t pitch)
{
    box bounds = bounds_of(tile, pitch);
    side->owner_count = 0;
    for (int64_t i = stripes.begin; i < stripes.end; i++) {
        if (!boxes_may_meet(&side->boxes[i], &bounds))
            continue;
        box part = box_meet(side->boxes[i], tile);
        int owner = side->cutting->stripes[i].owner, *place = &side->places[owner];
        if (box_is_empty(part))
            continue;
        if (*place >= side->owner_count || side->owners[*place].rank != owner)
            side->owners[ *place = side->owner_count++] = (part_reader){part, owner};
        side->owners[*place].part = box_join(side->owners[*place].part, part, pitch);
    }
}

static int by_part(const void *left, const void *right)
{
    const part_reader *a = left, *b = right;
    int order = box_compare(a->part, b->part);
    return order ? order : a->rank - b->rank;
}

/* Lists the other ranks that read some of a tile, with equal parts together, and counts them. */
static int list_readers(router *router, cell cell, const near_stripes *near_rows,
                        const near_stripes *near_columns)
{
    box tile = tiling_box(router->source, cell.row.range, cell.column.range);
    box bounds = bounds_of(tile, router->pitch);
    if (router->rank >= 0 && cell_owner(cell) != router->rank && !is_read_here(router, &bounds))
        return 0;
    int count = 0;
    for (int rank = 0; rank < router->rank_count && router->is_read_by_all; rank++)
        if (rank != cell_owner(cell))
            router->readers[count++] = (part_reader){tile, rank};
    if (router->is_read_by_all)
        return count;
    for (int i = 0; i < SIDES; i++)
        list_owners(&router->sides[i], extent_meet(near_rows->on[i], near_columns->on[i]), tile,
                    router->pitch);
    const reader_side *rows = &router->sides[ROWS], *columns = &router->sides[COLUMNS];
    for (const part_reader *row = rows->owners; row < rows->owners + rows->owner_count; row++)
        for (int j = 0; j < columns->owner_count; j++) {
            part_reader reader = {box_meet(row->part, columns->owners[j].part),
                                  row->rank + columns->owners[j].rank};
            if (reader.rank != cell_owner(cell) && !box_is_empty(reader.part))
                router->readers[count++] = reader;
        }
    qsort(router->readers, (size_t)count, sizeof(part_reader), by_part);
    return count;
}

/* The tree's root turns with the tile's number, so that all ranks pass on an equal share. */
static weft_error *visit_tree(const router *router, cell cell, const part_reader *readers,
                              int count)
{
    int turn = (int)(grid_number(&router->source->grid, cell) % count);
    for (int i = 0; i < count; i++) {
        bool is_direct = !i || count <= MOST_DIRECT;
        int from = is_direct ? cell_owner(cell) : readers[((i - 1) / 2 + turn) % count].rank;
        int to = readers[(i + turn) % count].rank;
        if (router->rank < 0 || router->rank == from || router->rank == to)
            TRY(router->visit(router->context, &(hop){cell, readers->part, from, to}));
    }
    return NULL;
}

static weft_error *visit_tile(router *router, cell cell, const near_stripes *near_rows,
                              const near_stripes *near_columns)
{
    const part_reader *readers = router->readers;
    int count = list_readers(router, cell, near_rows, near_columns);
    for (int first = 0, end = 0; first < count; first = end) {
        for (end++; end < count && !box_compare(readers[end].part, readers[first].part);)
            end++;
        TRY(visit_tree(router, cell, readers + first, end - first));
    }
    return NULL;
}

static box column_band(const tiling *source, int index)
{
    return tiling_box(source, cutting_range(&source->grid.rows),
                      stripe_range(&source->grid.columns.stripes[index]));
}

/* Whether only a stripe's owner reads it, as where tasks read their own rows. */
static bool stays_home(const router *router, const stripe *rows, const near_stripes *near)
{
    const cutting *readers = router->sides[ROWS].cutting;
    const cutting *columns = &router->source->grid.columns;
    bool stays = !router->is_read_by_all && columns->count == 1 &&
                 router->sides[COLUMNS].cutting->count == 1;
    for (int64_t i = near->on[ROWS].begin; i < near->on[ROWS].end && stays; i++)
        stays = readers->stripes[i].owner + router->sides[COLUMNS].cutting->stripes->owner ==
                rows->owner + columns->stripes->owner;
    return stays;
}

static weft_error *visit_stripe(router *router, const stripe *rows)
{
    const grid *grid = &router->source->grid;
    box band = tiling_box(router->source, stripe_range(rows), cutting_range(&grid->columns));
    near_stripes near = {.is_read_here = router->rank < 0 || is_read_here(router, &band)};
    if (!near.is_read_here && rows->owner != grid->rows.own)
        return NULL;
    find_near(router, band, &near);
    if (stays_home(router, rows, &near))
        return NULL;
    for (cut row = stripe_first_cut(rows); row.stripe == rows; row = cut_next(row))
        for (int j = 0; j < grid->columns.count; j++) {
            const stripe *columns = &grid->columns.stripes[j];
            near_stripes *near_columns = &router->near_columns[j];
            if (!(near.is_read_here && near_columns->is_read_here) &&
                rows->owner + columns->owner != router->rank)
                continue;
            if (!near_columns->is_known)
                find_near(router, column_band(router->source, j), near_columns);
            for (cell cell = {row, stripe_first_cut(columns)};
                 cell.column.stripe == columns && grid_has(grid, cell);
                 cell.column = cut_next(cell.column))
                TRY(visit_tile(router, cell, &near, near_columns));
        }
    return NULL;
}

static bool open_side(reader_side *side, const cutting *cutting, stripe_boxes boxes, size_t ranks)
{
    *side = (reader_side){cutting, memory_zeroed((size_t)cutting->count, sizeof(box)),
                          memory_zeroed((size_t)cutting->count, sizeof(int)),
                          .owners = memory_zeroed(ranks, sizeof(part_reader)),
                          .places = memory_zeroed(ranks, sizeof(int))};
    if (!side->boxes || !side->own_stripes || !side->owners || !side->places)
        return false;
    for (int i = 0; i < cutting->count; i++) {
        side->boxes[i] = stripe_boxes_get(boxes, cutting->count, i);
        if (cutting->stripes[i].owner == cutting->own)
            side->own_stripes[side->own_count++] = i;
    }
    return true;
}

static weft_error *visit_all(router *router, const reads *reads)
{
    const grid *grid = &router->source->grid;
    size_t ranks = (size_t)router->rank_count;
    if (!router->readers || !router->near_columns ||
        (reads->grid &&
         !(open_side(&router->sides[ROWS], &reads->grid->rows, reads->by_rows, ranks) &&
           open_side(&router->sides[COLUMNS], &reads->grid->columns, reads->by_columns, ranks))))
        return error_no_memory();
    for (int j = 0; j < grid->columns.count; j++) {
        box band = column_band(router->source, j);
        router->near_columns[j].is_read_here = router->rank < 0 || is_read_here(router, &band);
    }
    for (int i = 0; i < grid->rows.count; i++)
        TRY(visit_stripe(router, &grid->rows.stripes[i]));
    return NULL;
}

weft_error *routes_visit(const tiling *source, const reads *reads, int rank_count, bool is_own_only,
                         hop_visitor *visit, void *context)
{
    const grid *grid = &source->grid;
    router router = {source,
                     reads->pitch,
                     rank_count,
                     is_own_only ? grid->rows.own + grid->columns.own : -1,
                     visit,
                     context,
                     .is_read_by_all = !reads->grid,
                     .readers = memory_zeroed((size_t)rank_count, sizeof(part_reader)),
                     .near_columns =
                         memory_zeroed((size_t)grid->columns.count, sizeof(near_stripes))};
    weft_error *error = visit_all(&router, reads);
    for (int i = 0; i < SIDES; i++) {
        memory_free(router.sides[i].boxes);
        memory_free(router.sides[i].own_stripes);
        memory_free(router.sides[i].owners);
        memory_free(router.sides[i].places);
    }
    memory_free(router.readers);
    memory_free(router.near_columns);
    return error;
}

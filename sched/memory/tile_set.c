#include "sched/memory/tile_set.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "sched/memory/host_copy.h"

static size_t stripes_bytes(const cutting *cutting)
{
    return ((size_t)cutting->count + 1) * sizeof(stripe);
}

weft_error *tile_set_create(const tiling *tiling, tile_set **created)
{
    const grid *grid = &tiling->grid;
    size_t count = grid_own_count(grid);
    size_t row_bytes = stripes_bytes(&grid->rows), column_bytes = stripes_bytes(&grid->columns);
    tile_set *tiles = *created =
        memory_zeroed(1, sizeof *tiles + count * sizeof(tile *) + row_bytes + column_bytes);
    if (!tiles)
        return error_no_memory();
    *tiles = (tile_set){*tiling, .count = count};
    char *stripes = (char *)(tiles->items + count);
    tiles->tiling.grid.rows.stripes = memcpy(stripes, grid->rows.stripes, row_bytes);
    tiles->tiling.grid.columns.stripes =
        memcpy(stripes + row_bytes, grid->columns.stripes, column_bytes);
    return NULL;
}

weft_error *tile_set_create_even(box whole, int64_t parts, tile_set **created)
{
    int64_t unit = whole.pitch ? whole.pitch : MEMORY_ALIGNMENT;
    int64_t length = divide_up(extent_length(whole.bytes), parts * unit) * unit;
    int64_t count = divide_up(extent_length(whole.bytes), length);
    stripe rows[] = {{whole.bytes.begin, length}, {whole.bytes.end, 0, count}};
    stripe columns[] = {{whole.columns.begin, extent_length(whole.columns)},
                        {whole.columns.end, 0, 1}};
    grid grid = {{rows, 1, .own_count = count},
                 whole.pitch ? (cutting){columns, 1, .own_count = 1} : uncut};
    return tile_set_create(&(tiling){grid, 1, 1, whole.pitch}, created);
}

void tile_set_free(store *store, tile_set *tiles)
{
    if (!tiles)
        return;
    for (size_t i = 0; i < tiles->count; i++)
        tile_release(store, tiles->items[i]);
    host_memory_release(store, tiles->memory);
    memory_free(tiles);
}

void tile_set_place(tile_set *tiles, host_memory *memory, char *data, box held)
{
    tiles->memory = host_memory_share(memory);
    tiles->data = data;
    tiles->held = held;
}

weft_error *tile_set_allocate(store *store, tile_set *tiles, box held)
{
    TRY(host_memory_create(store, (size_t)box_size(held), &tiles->memory));
    tiles->data = host_memory_data(tiles->memory);
    tiles->held = held;
    return NULL;
}

weft_error *tile_set_make(store *store, const tile_set *tiles, box box, int node, tile **created)
{
    if (tiles && tiles->is_staged)
        return tile_create_on_host(store, box, created);
    if (!tiles || !tiles->memory || !box_is_piece_of(box, tiles->held))
        return tile_create(store, box, node, created);
    return tile_create_in(tiles->memory, tiles->data + box_place(tiles->held, box.bytes.begin), box,
                          created);
}

weft_error *tile_copies_add(store *store, tile_copies *copies, int64_t number, tile *tile)
{
    if (!memory_reserve(&copies->items, &copies->capacity, copies->count + 1, sizeof(tile_copy))) {
        tile_release(store, tile);
        return error_no_memory();
    }
    copies->items[copies->count++] = (tile_copy){number, tile};
    return NULL;
}

void tile_copies_free(store *store, tile_copies *copies)
{
    for (size_t i = 0; i < copies->count; i++)
        tile_release(store, copies->items[i].tile);
    memory_free(copies->items);
    *copies = (tile_copies){0};
}

static int by_number(const void *left, const void *right)
{
    const tile_copy *a = left, *b = right;
    return (a->number > b->number) - (a->number < b->number);
}

tile *tile_set_find(const tile_set *tiles, const tile_copies *copies, cell cell)
{
    const grid *grid = &tiles->tiling.grid;
    if (grid_is_own(grid, cell))
        return tiles->items[grid_own_number(grid, cell)];
    tile_copy wanted = {grid_number(grid, cell)};
    const tile_copy *found =
        copies && copies->count
            ? bsearch(&wanted, copies->items, copies->count, sizeof wanted, by_number)
            : NULL;
    return found ? found->tile : NULL;
}

static weft_error *read_tile(const tile *tile, char *data, size_t bytes)
{
    const char *own = NULL;
    if (!tile)
        return NULL;
    TRY(tile_acquire(tile, &own));
    weft_error *error = host_copy(tile->box, own, box_of_bytes(0, (int64_t)bytes), data);
    tile_give_back(tile);
    return error;
}

weft_error *tile_set_read(const tile_set *tiles, const tile_copies *copies, char *data,
                          size_t bytes)
{
    if (tiles->tiling.grid.is_lower)
        memset(data, 0, bytes);
    for (size_t i = 0; i < tiles->count; i++)
        TRY(read_tile(tiles->items[i], data, bytes));
    for (size_t i = 0; copies && i < copies->count; i++)
        TRY(read_tile(copies->items[i].tile, data, bytes));
    return NULL;
}

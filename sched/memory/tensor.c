#include "sched/memory/tensor.h"

#include <string.h>

#include "base/dtype.h"
#include "base/memory.h"

void tensor_drop_tiles(store *store, tensor *tensor)
{
    tile_set_free(store, tensor->tiles);
    tensor->tiles = NULL;
}

void tensor_hold_tiles(const tensor *tensor, tile_set *tiles)
{
    if (tensor->data)
        tile_set_place(tiles, tensor->memory, tensor->data, tensor_box(tensor));
}

weft_error *tensor_make_one_tile(store *store, tensor *tensor)
{
    TRY(tile_set_create_even(tensor_box(tensor), 1, &tensor->tiles));
    tensor_hold_tiles(tensor, tensor->tiles);
    tile **made = &tensor->tiles->items[0];
    TRY(tile_set_make(store, tensor->tiles, tensor_box(tensor), NO_NODE, made));
    (*made)->input = tensor->data;
    (*made)->device = ON_CORES;
    return NULL;
}

weft_error *tensor_fetch(store *store, tensor *tensor, const tile_copies *copies)
{
    if (!tensor->data)
        TRY(tensor_allocate(store, tensor));
    TRY(tile_set_read(tensor->tiles, copies, tensor->data, tensor->bytes));
    /* A device that has the tiles may read them again, as it does a value that a loop emits. */
    if (!store->has_devices || !store->is_roomy || tensor->tiles->is_spread)
        tensor_drop_tiles(store, tensor);
    tensor->is_pending = false;
    return NULL;
}

weft_error *tensor_create(store *store, weft_dtype dtype, const weft_shape *shape, tensor **created)
{
    *created = small_block_zeroed(&store->blocks, sizeof **created);
    if (!*created)
        return error_no_memory();
    (*created)->references = 1;
    (*created)->dtype = dtype;
    (*created)->shape = *shape;
    (*created)->bytes = shape_bytes(shape, dtype);
    store_count(store, sizeof **created);
    return NULL;
}

weft_error *tensor_allocate(store *store, tensor *tensor)
{
    TRY(store_check(store, tensor->bytes));
    TRY(host_memory_create(store, tensor->bytes, &tensor->memory));
    tensor->data = host_memory_data(tensor->memory);
    return NULL;
}

static weft_error *release_if_failed(store *store, tensor **created, weft_error *error)
{
    if (error) {
        tensor_release(store, *created);
        *created = NULL;
    }
    return error;
}

weft_error *tensor_from(store *store, weft_dtype dtype, const weft_shape *shape, const void *data,
                        tensor **created)
{
    TRY(tensor_create(store, dtype, shape, created));
    TRY(release_if_failed(store, created, tensor_allocate(store, *created)));
    if (data)
        memcpy((*created)->data, data, (*created)->bytes);
    return NULL;
}

weft_error *tensor_borrow(store *store, const weft_tensor *source, tensor **created)
{
    if (!shape_count(&source->shape))
        return tensor_from(store, source->dtype, &source->shape, NULL, created);
    TRY(tensor_create(store, source->dtype, &source->shape, created));
    TRY(release_if_failed(store, created, host_memory_borrow(store, &(*created)->memory)));
    (*created)->data = source->data;
    return NULL;
}

weft_error *tensor_filled(store *store, weft_dtype dtype, const weft_shape *shape, double element,
                          tensor **created)
{
    TRY(tensor_from(store, dtype, shape, NULL, created));
    char *data = (*created)->data;
    size_t bytes = (*created)->bytes;
    if (bytes)
        element_set_real(dtype, data, 0, element);
    for (size_t done = weft_dtype_size(dtype); done < bytes; done *= 2)
        memcpy(data + done, data, done < bytes - done ? done : bytes - done);
    return NULL;
}

void tensor_place(tensor *part, const tensor *whole, size_t offset)
{
    part->memory = host_memory_share(whole->memory);
    part->data = whole->data + offset;
}

weft_error *tensor_row(store *store, tensor *whole, int64_t index, tensor **created)
{
    weft_shape shape = {.rank = whole->shape.rank - 1};
    memcpy(shape.dims, whole->shape.dims + 1, (size_t)shape.rank * sizeof *shape.dims);
    TRY(tensor_create(store, whole->dtype, &shape, created));
    if (whole->data && index < whole->shape.dims[0])
        tensor_place(*created, whole, (size_t)index * (*created)->bytes);
    return NULL;
}

weft_error *tensor_sequence(store *store, weft_dtype dtype, const value *items, size_t count,
                            tensor **created)
{
    TRY(tensor_create(store, dtype, SCALAR_SHAPE, created));
    tensor *sequence = *created;
    sequence->is_sequence = true;
    sequence->items = sequence->item_room = memory_zeroed(count, sizeof *items);
    sequence->item_capacity = count;
    if (!sequence->items)
        return release_if_failed(store, created, error_no_memory());
    for (; sequence->item_count < count; sequence->item_count++)
        sequence->items[sequence->item_count] = value_share(items[sequence->item_count]);
    return NULL;
}

/* Moves the items to the middle of new memory, which has room for as many more. */
static weft_error *grow_items(tensor *sequence)
{
    size_t margin = sequence->item_count / 2 + 1, capacity = sequence->item_count + 2 * margin;
    value *room = memory_zeroed(capacity, sizeof *room);
    if (!room)
        return error_no_memory();
    sequence->items = memcpy(room + margin, sequence->items, sequence->item_count * sizeof *room);
    memory_free(sequence->item_room);
    sequence->item_room = room;
    sequence->item_capacity = capacity;
    return NULL;
}

weft_error *tensor_insert_item(tensor *sequence, size_t place, value item)
{
    size_t later = sequence->item_count - place;
    size_t before = (size_t)(sequence->items - sequence->item_room);
    if (place < later ? !before : before + sequence->item_count == sequence->item_capacity)
        TRY(grow_items(sequence));
    value *items = sequence->items;
    if (place < later)
        sequence->items = memmove(items - 1, items, place * sizeof item);
    else
        memmove(items + place + 1, items + place, later * sizeof item);
    sequence->items[place] = value_share(item);
    sequence->item_count++;
    return NULL;
}

void tensor_erase_item(store *store, tensor *sequence, size_t place)
{
    value *items = sequence->items;
    size_t later = --sequence->item_count - place;
    tensor_release(store, items[place].tensor);
    if (place < later)
        sequence->items = memmove(items + 1, items, place * sizeof *items);
    else
        memmove(items + place, items + place + 1, later * sizeof *items);
}

/* Sequences do not nest, so this recurses once. NOLINTBEGIN(misc-no-recursion) */
void tensor_release(store *store, tensor *tensor)
{
    if (!tensor || --tensor->references)
        return;
    if (tensor->items)
        values_clear(store, tensor->items, tensor->item_count);
    memory_free(tensor->item_room);
    tensor_drop_tiles(store, tensor);
    host_memory_release(store, tensor->memory);
    store_discount(store, sizeof *tensor);
    small_block_give(&store->blocks, tensor, sizeof *tensor);
}

void values_clear(store *store, value *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        tensor_release(store, values[i].tensor);
        values[i] = (value){0};
    }
}
/* NOLINTEND(misc-no-recursion) */

value *values_create(store *store, size_t count)
{
    return small_block_zeroed(&store->blocks, count * sizeof(value));
}

void values_free(store *store, value *values, size_t count)
{
    for (size_t i = 0; values && i < count; i++)
        if (values[i].tensor)
            tensor_release(store, values[i].tensor);
    small_block_give(&store->blocks, values, count * sizeof(value));
}

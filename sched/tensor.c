#include "sched/tensor.h"

#include <starpu.h>
#include <string.h>

#include "base/dtype.h"
#include "base/memory.h"

/* Owned elements follow the header, at MEMORY_ALIGNMENT. */
struct host_memory {
    size_t references;
    size_t bytes;      /* 0 when borrowed */
    host_memory *next; /* among the spare ones */
};

/* Host memory from this size on is reused, since each new page costs a fault. */
enum { REUSED_BYTES = 128 << 10 };

weft_error *store_check(const store *store, size_t bytes)
{
    return bytes_check((double)store->live_bytes + (double)bytes, store->limit);
}

void store_count(store *store, size_t bytes)
{
    store->live_bytes += bytes;
    if (store->live_bytes > store->peak_bytes)
        store->peak_bytes = store->live_bytes;
}

void store_discount(store *store, size_t bytes)
{
    store->live_bytes -= bytes;
}

/* What an accelerator wrote comes home, since the memory may outlive the tile. */
static void tile_free(const store *store, tile *tile)
{
    if (tile->home && store->has_devices)
        starpu_data_unregister(tile->handle);
    else
        starpu_data_unregister_no_coherency(tile->handle);
    memory_free(tile);
}

static void trim_spares(store *store, size_t wanted)
{
    for (size_t class = SIZE_CLASSES; class -- > 0 && store->spare_bytes > wanted;) {
        while (store->spare_memory[class] && store->spare_bytes > wanted) {
            host_memory *spare = store->spare_memory[class];
            store->spare_memory[class] = spare->next;
            store->spare_bytes -= spare->bytes;
            memory_free(spare);
        }
        while (store->spare[class] && store->spare_bytes > wanted) {
            tile *spare = store->spare[class];
            store->spare[class] = spare->next;
            store->spare_bytes -= spare->capacity;
            tile_free(store, spare);
        }
    }
}

void store_drop_spares(store *store)
{
    trim_spares(store, 0);
}

/* Counts new memory. Spare tiles may stay while the total is little more than has been needed. */
static void store_grow(store *store, size_t bytes)
{
    store_count(store, bytes);
    size_t allowed = store->peak_bytes + store->peak_bytes / 8;
    allowed = allowed < store->limit ? allowed : store->limit;
    trim_spares(store, allowed > store->live_bytes ? allowed - store->live_bytes : 0);
}

/* Eight classes to each power of two. Rounds `*bytes` up to its class. */
static size_t size_class(size_t *bytes)
{
    *bytes = *bytes < MEMORY_ALIGNMENT ? MEMORY_ALIGNMENT : *bytes;
    size_t shift = (size_t)(60 - __builtin_clzll(*bytes));
    size_t eighths = (*bytes + ((size_t)1 << shift) - 1) >> shift;
    *bytes = eighths << shift;
    return 8 * shift + eighths - 8;
}

static void memory_release(store *store, host_memory *memory)
{
    if (!memory || --memory->references)
        return;
    store_discount(store, memory->bytes);
    if (memory->bytes < REUSED_BYTES) {
        memory_free(memory);
        return;
    }
    size_t class = size_class(&memory->bytes);
    memory->next = store->spare_memory[class];
    store->spare_memory[class] = memory;
    store->spare_bytes += memory->bytes;
}

void tile_release(store *store, tile *tile)
{
    if (!tile || --tile->references)
        return;
    if (tile->home) {
        host_memory *home = tile->home;
        tile_free(store, tile);
        memory_release(store, home);
        return;
    }
    size_t class = size_class(&tile->capacity);
    tile->next = store->spare[class];
    store->spare[class] = tile;
    store->spare_bytes += tile->capacity;
    store_discount(store, tile->capacity);
}

weft_error *tensor_cut(tensor *tensor, size_t tile_bytes)
{
    size_t count = (tensor->bytes + tile_bytes - 1) / tile_bytes;
    tensor->tiles = memory_zeroed(count, sizeof(tile *));
    if (!tensor->tiles)
        return error_no_memory();
    tensor->tile_count = count;
    tensor->tile_bytes = tile_bytes;
    return NULL;
}

size_t tensor_bytes_in_tile(const tensor *tensor, size_t index)
{
    size_t left = tensor->bytes - index * tensor->tile_bytes;
    return left < tensor->tile_bytes ? left : tensor->tile_bytes;
}

weft_error *tensor_add_tile(store *store, tensor *tensor, size_t index)
{
    size_t bytes = tensor_bytes_in_tile(tensor, index);
    size_t class = tensor->data ? 0 : size_class(&bytes);
    size_t length = store->has_ranks ? tensor_bytes_in_tile(tensor, index) : bytes;
    tile **spare = &store->spare[class];
    while (*spare && (*spare)->length != length)
        spare = &(*spare)->next;
    tile *tile = tensor->data ? NULL : *spare;
    if (tile) {
        *spare = tile->next;
        store->spare_bytes -= bytes;
        store_count(store, bytes);
    } else {
        tile = memory_zeroed(1, sizeof *tile);
        if (!tile)
            return error_no_memory();
        *tile = (struct tile){.capacity = bytes, .length = length, .home = tensor->memory};
        if (tile->home)
            tile->home->references++;
        else
            store_grow(store, bytes);
        /* A variable, because a vector's length is cut to 32 bits. */
        starpu_variable_data_register(
            &tile->handle, tensor->data ? STARPU_MAIN_RAM : -1,
            tensor->data ? (uintptr_t)(tensor->data + index * tensor->tile_bytes) : 0, length);
    }
    tile->references = 1;
    tensor->tiles[index] = tile;
    return NULL;
}

void tensor_drop_tiles(store *store, tensor *tensor)
{
    for (size_t i = 0; i < tensor->tile_count; i++)
        tile_release(store, tensor->tiles[i]);
    memory_free(tensor->tiles);
    memory_free(tensor->spread);
    tensor->tiles = NULL;
    tensor->spread = NULL;
    tensor->tile_count = 0;
}

weft_error *tensor_fetch(store *store, tensor *tensor)
{
    if (!tensor->is_pending)
        return NULL;
    if (!tensor->data)
        TRY(tensor_allocate(store, tensor));
    for (size_t i = 0; i < tensor->tile_count; i++) {
        const tile *tile = tensor->tiles[i];
        if (starpu_data_acquire(tile->handle, STARPU_R))
            return error_new(WEFT_SYSTEM, "StarPU could not fetch a tile");
        if (!tile->home)
            memcpy(tensor->data + i * tensor->tile_bytes, starpu_data_get_local_ptr(tile->handle),
                   tensor_bytes_in_tile(tensor, i));
        starpu_data_release(tile->handle);
    }
    tensor_drop_tiles(store, tensor);
    tensor->is_pending = false;
    return NULL;
}

weft_error *tensor_create(store *store, weft_dtype dtype, const weft_shape *shape, tensor **created)
{
    *created = memory_zeroed(1, sizeof **created);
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
    size_t bytes = tensor->bytes;
    size_t class = bytes < REUSED_BYTES ? 0 : size_class(&bytes);
    host_memory *memory = store->spare_memory[class];
    if (memory) {
        store->spare_memory[class] = memory->next;
        store->spare_bytes -= bytes;
    }
    store_grow(store, bytes);
    memory = memory ? memory : memory_aligned(MEMORY_ALIGNMENT + bytes);
    if (!memory) {
        store_discount(store, bytes);
        return error_no_memory();
    }
    *memory = (host_memory){1, bytes};
    tensor->memory = memory;
    tensor->data = (char *)memory + MEMORY_ALIGNMENT;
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
    host_memory *memory = memory_zeroed(1, sizeof *memory);
    if (!memory)
        return release_if_failed(store, created, error_no_memory());
    memory->references = 1;
    (*created)->memory = memory;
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
    part->memory = whole->memory;
    part->data = whole->data + offset;
    whole->memory->references++;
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
    sequence->items = memory_zeroed(count, sizeof *items);
    if (!sequence->items)
        return release_if_failed(store, created, error_no_memory());
    for (; sequence->item_count < count; sequence->item_count++)
        sequence->items[sequence->item_count] = value_share(items[sequence->item_count]);
    return NULL;
}

/* A sequence's items are no sequences. NOLINTBEGIN(misc-no-recursion) */
void tensor_release(store *store, tensor *tensor)
{
    if (!tensor || --tensor->references)
        return;
    if (tensor->items)
        values_clear(store, tensor->items, tensor->item_count);
    memory_free(tensor->items);
    tensor_drop_tiles(store, tensor);
    memory_release(store, tensor->memory);
    store_discount(store, sizeof *tensor);
    memory_free(tensor);
}

void values_clear(store *store, value *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        tensor_release(store, values[i].tensor);
        values[i] = (value){0};
    }
}
/* NOLINTEND(misc-no-recursion) */

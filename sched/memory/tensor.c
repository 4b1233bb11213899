#include "sched/memory/tensor.h"

#include <starpu.h>
#include <string.h>

#include "base/dtype.h"
#include "base/memory.h"

/* Owned elements follow the header, at MEMORY_ALIGNMENT, unless they are spilled. */
struct host_memory {
    size_t references;
    size_t bytes;      /* 0 when borrowed or spilled */
    host_memory *next; /* among the spare ones */
    spill_block spilled;
};

/* Host memory from this size on is reused, since each new page costs a fault. */
enum { REUSED_BYTES = 128 << 10 };

/* What StarPU allocates for a handle, at most. */
enum { HANDLE_BYTES = 16 << 10 };

/* Less than a page is not worth spilling. */
enum { SMALLEST_SPILLED = 4096 };

/* The share of the limit at which spilling starts. The rest is for the spilled pages in use and for
 * what cannot spill. A loop's tape changes to checkpoints before this share is reached. */
static const double spill_share = 0.875;

static double bytes_with(const store *store, size_t bytes)
{
    return (double)store->live_bytes + (store->spill.folder ? 0 : (double)bytes);
}

bool store_has_room(const store *store, size_t bytes)
{
    return bytes_with(store, bytes) <= (double)store->limit;
}

weft_error *store_check(const store *store, size_t bytes)
{
    return bytes_check(bytes_with(store, bytes), store->limit);
}

bool store_spills(const store *store, double used, size_t bytes)
{
    return store->spill.folder && bytes >= SMALLEST_SPILLED &&
           used + (double)bytes > spill_share * (double)store->limit;
}

static bool spills_now(const store *store, size_t bytes)
{
    return store_spills(store, (double)(store->live_bytes + store->reserved_bytes), bytes);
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

/* A tile in host memory is first brought back from any accelerator: the memory may outlive it. */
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

/* Counts new memory, and frees the spares that would take the total well past its peak. */
static void store_grow(store *store, size_t bytes)
{
    store_count(store, bytes);
    size_t allowed = store->peak_bytes + store->peak_bytes / 8;
    size_t room = store->limit > store->reserved_bytes ? store->limit - store->reserved_bytes : 0;
    allowed = allowed < room ? allowed : room;
    trim_spares(store, allowed > store->live_bytes ? allowed - store->live_bytes : 0);
}

/* Returns the size class, of which each power of two has eight, and rounds `*bytes` up to it. */
static size_t size_class(size_t *bytes)
{
    *bytes = *bytes < MEMORY_ALIGNMENT ? MEMORY_ALIGNMENT : *bytes;
    size_t shift = (size_t)(60 - __builtin_clzll(*bytes));
    size_t eighths = (*bytes + ((size_t)1 << shift) - 1) >> shift;
    *bytes = eighths << shift;
    return 8 * shift + eighths - 8;
}

size_t store_rounded(size_t bytes)
{
    (void)size_class(&bytes);
    return bytes;
}

size_t store_footprint(size_t bytes, size_t tile_bytes)
{
    size_t tiled =
        bytes / tile_bytes * store_rounded(tile_bytes) + store_rounded(bytes % tile_bytes);
    return sizeof(tensor) + (tiled > store_rounded(bytes) ? tiled : store_rounded(bytes));
}

static weft_error *spill_memory(store *store, size_t bytes, host_memory **created)
{
    spill_block block;
    TRY(spill_allocate(&store->spill, bytes, &block));
    *created = memory_zeroed(1, sizeof **created);
    if (!*created) {
        spill_release(&block);
        return error_no_memory();
    }
    **created = (host_memory){1, .spilled = block};
    return NULL;
}

/* Takes a spare allocation, or returns NULL, and raises `*bytes` to its size. Where memory is
 * plentiful a larger spare will do, so tensors that shrink from step to step still find one. */
static host_memory *take_spare_memory(store *store, size_t *bytes)
{
    if (*bytes < REUSED_BYTES)
        return NULL;
    size_t class = size_class(bytes);
    size_t last = (size_t)min_int((int64_t) class + (store->is_roomy ? 8 : 0), SIZE_CLASSES - 1);
    while (class < last && !store->spare_memory[class])
        class ++;
    host_memory *memory = store->spare_memory[class];
    if (memory) {
        store->spare_memory[class] = memory->next;
        store->spare_bytes -= *bytes = memory->bytes;
    }
    return memory;
}

static weft_error *memory_create(store *store, size_t bytes, host_memory **created)
{
    if (spills_now(store, bytes))
        return spill_memory(store, bytes, created);
    host_memory *memory = take_spare_memory(store, &bytes);
    store_grow(store, bytes);
    memory = memory ? memory : memory_aligned(MEMORY_ALIGNMENT + bytes);
    if (!memory) {
        store_discount(store, bytes);
        return error_no_memory();
    }
    *memory = (host_memory){1, bytes};
    *created = memory;
    return NULL;
}

static char *memory_data(host_memory *memory)
{
    return memory->spilled.data ? memory->spilled.data : (char *)memory + MEMORY_ALIGNMENT;
}

static void memory_release(store *store, host_memory *memory)
{
    if (!memory || --memory->references)
        return;
    store_discount(store, memory->bytes);
    if (memory->bytes < REUSED_BYTES) {
        spill_release(&memory->spilled);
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

/* `home` is NULL for memory of StarPU's. The tile takes a reference of its own. */
static weft_error *tile_create(host_memory *home, char *data, size_t bytes, tile **created)
{
    *created = memory_has_room(HANDLE_BYTES) ? memory_zeroed(1, sizeof **created) : NULL;
    if (!*created)
        return error_no_memory();
    **created = (tile){.references = 1, .capacity = bytes, .length = bytes, .home = home};
    if (home)
        home->references++;
    /* The handle is a StarPU variable, because a vector's length is cut to 32 bits. */
    starpu_variable_data_register(&(*created)->handle, home ? STARPU_MAIN_RAM : -1, (uintptr_t)data,
                                  bytes);
    return NULL;
}

static weft_error *tile_with_home(store *store, size_t bytes, tile **created)
{
    host_memory *home = NULL;
    TRY(memory_create(store, bytes, &home));
    weft_error *error = tile_create(home, memory_data(home), bytes, created);
    memory_release(store, home);
    return error;
}

static weft_error *tile_from_pool(store *store, size_t length, tile **created)
{
    size_t bytes = length;
    tile **spare = &store->spare[size_class(&bytes)];
    length = store->has_ranks ? length : bytes;
    while (*spare && (*spare)->length != length)
        spare = &(*spare)->next;
    *created = *spare;
    if (!*created) {
        TRY(tile_create(NULL, NULL, length, created));
        (*created)->capacity = bytes;
        store_grow(store, bytes);
        return NULL;
    }
    *spare = (*created)->next;
    store->spare_bytes -= bytes;
    store_count(store, bytes);
    (*created)->references = 1;
    return NULL;
}

weft_error *tensor_add_tile(store *store, tensor *tensor, size_t index)
{
    size_t bytes = tensor_bytes_in_tile(tensor, index);
    tile **created = &tensor->tiles[index];
    if (tensor->data)
        return tile_create(tensor->memory, tensor->data + index * tensor->tile_bytes, bytes,
                           created);
    /* StarPU keeps the memory of a freed tile for another of its size, whatever our limit. */
    bool must_return = store->is_confined && !store->has_devices && bytes >= REUSED_BYTES;
    /* StarPU also spins for ever when it cannot allocate a tile, as under a cap. */
    bool has_home = must_return || store->is_capped || spills_now(store, bytes);
    return (has_home ? tile_with_home : tile_from_pool)(store, bytes, created);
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
        if (tile->home != tensor->memory)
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
    TRY(memory_create(store, tensor->bytes, &tensor->memory));
    tensor->data = memory_data(tensor->memory);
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

/* Sequences do not nest, so this recurses once. NOLINTBEGIN(misc-no-recursion) */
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

#include "sched/memory/tile.h"

#include <starpu.h>

#include "base/memory.h"

/* What StarPU allocates for a handle, at most. */
enum { HANDLE_BYTES = 16 << 10 };

/* That one host memory keeps. A loop's iterations then register no handles. */
enum { MOST_IDLE_TILES = 64 };

/* The memory node of a handle for which StarPU allocates the memory, wherever a task needs it. */
enum { NO_HOME = -1 };

static void register_handle(tile *tile, int memory_node, void *data, size_t length)
{
    tile->length = length;
    /* The handle is a StarPU variable, because a vector's length is cut to 32 bits. */
    starpu_variable_data_register(&tile->handle, data ? memory_node : NO_HOME, (uintptr_t)data,
                                  length);
}

static weft_error *new_tile(box box, tile **created)
{
    *created = memory_has_room(HANDLE_BYTES) ? memory_zeroed(1, sizeof **created) : NULL;
    if (!*created)
        return error_no_memory();
    **created = (tile){.references = 1, .box = box, .node = NO_NODE};
    return NULL;
}

weft_error *tile_create_on(int memory_node, char *data, box box, tile **created)
{
    TRY(new_tile(box, created));
    (*created)->is_written_back = data;
    register_handle(*created, memory_node, data, (size_t)box_size(box));
    return NULL;
}

/* Takes the idle tile of these bytes, or returns NULL. */
static tile *take_idle(host_memory *home, const char *data, size_t length)
{
    for (tile **link = host_memory_idle_tiles(home); link && *link; link = &(*link)->next) {
        tile *idle = *link;
        if (idle->length == length && idle->data == data) {
            *link = idle->next;
            return idle;
        }
    }
    return NULL;
}

/* Keeps a dead tile with its home, in place of the oldest if those are too many. */
static void make_idle(tile **list, tile *dead)
{
    dead->next = *list;
    *list = dead;
    for (int count = 0; *list && count < MOST_IDLE_TILES; count++)
        list = &(*list)->next;
    if (*list)
        tile_free(*list);
    *list = NULL;
}

weft_error *tile_create_in(host_memory *home, char *data, box box, tile **created)
{
    tile *idle = *created = take_idle(home, data, (size_t)box_size(box));
    if (idle)
        *idle = (tile){idle->handle,           1, box, .length = idle->length, .node = NO_NODE,
                       .is_written_back = true};
    else
        TRY(tile_create_on(STARPU_MAIN_RAM, data, box, created));
    (*created)->home = host_memory_share(home);
    (*created)->data = data;
    return NULL;
}

weft_error *tile_create_on_host(store *store, box box, tile **created)
{
    host_memory *home = NULL;
    TRY(host_memory_create(store, (size_t)box_size(box), &home));
    if (store_pins(store))
        host_memory_pin(home);
    weft_error *error = tile_create_in(home, host_memory_data(home), box, created);
    host_memory_release(store, home);
    return error;
}

/* StarPU keeps the memory of a dead handle for the next of exactly its length, so lengths are
 * rounded to be few. A handle and its copy on another rank must agree, though. */
static size_t handle_length(const store *store, size_t bytes)
{
    return store->has_ranks ? bytes : size_rounded(bytes);
}

static bool suits(const store *store, const tile *spare, size_t length, int node)
{
    return (spare->length == length || !store->has_devices) &&
           (node == NO_NODE || spare->node == NO_NODE || spare->node == node);
}

/* Takes a spare tile, or returns NULL. */
static tile *take_spare(store *store, size_t bytes, int node)
{
    size_t length = handle_length(store, bytes), class = size_class(&bytes);
    size_t last = bytes < REUSED_BYTES ? class : store_largest_class(store, class);
    for (; class <= last; class ++)
        for (tile **link = &store->spare[class]; *link; link = &(*link)->next) {
            tile *spare = *link;
            if (!suits(store, spare, length, node))
                continue;
            *link = spare->next;
            store->spare_bytes -= spare->capacity;
            store_count(store, spare->capacity);
            return spare;
        }
    return NULL;
}

/* StarPU's own memory would stay allocated whatever the limit. So the memory is the store's, unless
 * the tile may never be on the host. */
static weft_error *allocate(store *store, box box, tile **created)
{
    size_t length = (size_t)box_size(box), capacity = size_rounded(length);
    store_grow(store, capacity);
    void *memory = store->has_devices ? NULL : memory_aligned(capacity);
    weft_error *error = memory || store->has_devices ? new_tile(box, created) : error_no_memory();
    if (error) {
        memory_free(memory);
        store_discount(store, capacity);
        return error;
    }
    (*created)->memory = memory;
    (*created)->capacity = capacity;
    register_handle(*created, STARPU_MAIN_RAM, memory, handle_length(store, length));
    return NULL;
}

weft_error *tile_create(store *store, box box, int node, tile **created)
{
    size_t bytes = (size_t)box_size(box);
    /* StarPU spins for ever when it cannot allocate a tile, as under a cap. */
    if ((store->is_capped && store->has_devices) || store_spills_now(store, bytes))
        return tile_create_on_host(store, box, created);
    tile *spare = *created = take_spare(store, bytes, node);
    if (!spare)
        return allocate(store, box, created);
    spare->references = 1;
    spare->box = box;
    spare->device = ANY_DEVICE;
    if (store->has_ranks && spare->length != bytes) {
        starpu_data_unregister_no_coherency(spare->handle);
        register_handle(spare, STARPU_MAIN_RAM, spare->memory, bytes);
    }
    return NULL;
}

weft_error *tile_borrow(const tile *lender, tile **created)
{
    TRY(new_tile(lender->box, created));
    (*created)->handle = lender->handle;
    (*created)->device = lender->device;
    (*created)->is_borrowed = true;
    return NULL;
}

void tile_hand_over(store *store, tile *lender, tile *borrower)
{
    store_discount(store, lender->capacity);
    lender->capacity = 0;
    lender->is_borrowed = true;
    borrower->is_borrowed = false;
}

weft_error *tile_for_scratch(store *store, size_t bytes, tile **found)
{
    size_t class = size_class(&bytes);
    /* One that is up to twice as large will do, so that a device holds few. */
    for (size_t larger = class; larger <= class + 8 && larger < SIZE_CLASSES; larger++)
        if ((*found = store->scratch[larger]))
            return NULL;
    TRY(tile_create_on(NO_HOME, NULL, box_of_bytes(0, (int64_t)bytes), found));
    store->scratch[class] = *found;
    return NULL;
}

void tile_keep_part(tile *whole, tile *part)
{
    part->next = whole->parts;
    whole->parts = part;
    whole->part_count++;
}

void tile_free(tile *tile)
{
    if (!tile->is_borrowed)
        starpu_data_unregister_no_coherency(tile->handle);
    memory_free(tile->memory);
    memory_free(tile);
}

static void make_spare(store *store, tile *tile)
{
    /* StarPU would otherwise copy the dead contents to the host, to make room on a device. */
    if (store->has_devices)
        starpu_data_invalidate_submit(tile->handle);
    size_t class = size_class(&tile->capacity);
    tile->next = store->spare[class];
    store->spare[class] = tile;
    store->spare_bytes += tile->capacity;
    store_discount(store, tile->capacity);
}

/* A part has no parts, so this recurses once. NOLINTNEXTLINE(misc-no-recursion) */
void tile_release(store *store, tile *tile)
{
    if (!tile || --tile->references)
        return;
    for (; tile->parts; tile->part_count--) {
        struct tile *part = tile->parts;
        tile->parts = part->next;
        tile_release(store, part);
    }
    if (tile->capacity) {
        make_spare(store, tile);
        return;
    }
    host_memory *home = tile->home;
    struct tile **idle_tiles = home ? host_memory_idle_tiles(home) : NULL;
    if (idle_tiles && !store->has_devices && !store->has_ranks) {
        make_idle(idle_tiles, tile);
    } else if (tile->is_written_back && store->has_devices) {
        starpu_data_unregister(tile->handle);
        memory_free(tile);
    } else {
        tile_free(tile);
    }
    host_memory_release(store, home);
}

static void release_in_host_memory(void *handle)
{
    starpu_data_release_on_node(handle, STARPU_MAIN_RAM);
}

/* StarPU's own prefetch would not wait for the writer. */
void tile_send_home(const tile *tile)
{
    (void)starpu_data_acquire_on_node_cb(tile->handle, STARPU_MAIN_RAM, STARPU_R,
                                         release_in_host_memory, tile->handle);
}

weft_error *tile_acquire(const tile *tile, const char **data)
{
    if (starpu_data_acquire_on_node(tile->handle, STARPU_MAIN_RAM, STARPU_R))
        return error_new(WEFT_SYSTEM, "StarPU could not fetch a tile");
    *data = starpu_data_handle_to_pointer(tile->handle, STARPU_MAIN_RAM);
    return NULL;
}

void tile_give_back(const tile *tile)
{
    release_in_host_memory(tile->handle);
}

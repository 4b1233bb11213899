#include "sched/memory/store.h"

#include <starpu.h>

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
    memory_free(tile->memory);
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

/* The bytes that are counted for one allocation: its size, rounded up to a size class. */
static size_t rounded(size_t bytes)
{
    (void)size_class(&bytes);
    return bytes;
}

size_t store_footprint(size_t bytes, size_t tile_bytes)
{
    size_t tiled = bytes / tile_bytes * rounded(tile_bytes) + rounded(bytes % tile_bytes);
    return tiled > rounded(bytes) ? tiled : rounded(bytes);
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

/* The largest class whose spares will do for this one. Where memory is plentiful that is eight times
 * as large, so values that shrink from step to step still find a spare. */
static size_t largest_class_for(const store *store, size_t class)
{
    bool is_plentiful = store->is_roomy && store->live_bytes < store->limit / 2;
    return (size_t)min_int((int64_t) class + (is_plentiful ? 3 * 8 : 0), SIZE_CLASSES - 1);
}

/* Takes a spare allocation, or returns NULL, and raises `*bytes` to its size. */
static host_memory *take_spare_memory(store *store, size_t *bytes)
{
    if (*bytes < REUSED_BYTES)
        return NULL;
    size_t class = size_class(bytes);
    for (size_t last = largest_class_for(store, class);
         class < last && !store->spare_memory[class];)
        class ++;
    host_memory *memory = store->spare_memory[class];
    if (memory) {
        store->spare_memory[class] = memory->next;
        store->spare_bytes -= *bytes = memory->bytes;
    }
    return memory;
}

weft_error *host_memory_create(store *store, size_t bytes, host_memory **created)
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

weft_error *host_memory_borrow(host_memory **created)
{
    *created = memory_zeroed(1, sizeof **created);
    if (!*created)
        return error_no_memory();
    (*created)->references = 1;
    return NULL;
}

host_memory *host_memory_share(host_memory *memory)
{
    memory->references++;
    return memory;
}

char *host_memory_data(host_memory *memory)
{
    return memory->spilled.data ? memory->spilled.data : (char *)memory + MEMORY_ALIGNMENT;
}

void host_memory_release(store *store, host_memory *memory)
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
        host_memory_release(store, home);
        return;
    }
    size_t class = size_class(&tile->capacity);
    tile->next = store->spare[class];
    store->spare[class] = tile;
    store->spare_bytes += tile->capacity;
    store_discount(store, tile->capacity);
}

/* With NULL for `data`, StarPU allocates the memory wherever a task needs it. */
static void register_handle(tile *tile, void *data, size_t length)
{
    tile->length = length;
    /* The handle is a StarPU variable, because a vector's length is cut to 32 bits. */
    starpu_variable_data_register(&tile->handle, data ? STARPU_MAIN_RAM : -1, (uintptr_t)data,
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

weft_error *tile_create_in(host_memory *home, char *data, box box, tile **created)
{
    TRY(new_tile(box, created));
    (*created)->home = host_memory_share(home);
    register_handle(*created, data, (size_t)box_size(box));
    return NULL;
}

static weft_error *tile_with_home(store *store, box box, tile **created)
{
    host_memory *home = NULL;
    TRY(host_memory_create(store, (size_t)box_size(box), &home));
    weft_error *error = tile_create_in(home, host_memory_data(home), box, created);
    host_memory_release(store, home);
    return error;
}

static bool suits(const store *store, const tile *spare, size_t length, int node)
{
    return (spare->length == length || !store->has_devices) &&
           (node == NO_NODE || spare->node == NO_NODE || spare->node == node);
}

/* Takes a spare tile, or returns NULL. */
static tile *take_spare_tile(store *store, size_t bytes, int node)
{
    size_t length = bytes, class = size_class(&bytes);
    size_t last = bytes < REUSED_BYTES ? class : largest_class_for(store, class);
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

/* StarPU would keep a freed tile's memory for another of exactly its size, whatever the limit. So
 * the memory is the store's own, unless the tile may never be on the host. */
static weft_error *allocate_tile(store *store, box box, tile **created)
{
    size_t length = (size_t)box_size(box), capacity = rounded(length);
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
    register_handle(*created, memory, length);
    return NULL;
}

weft_error *tile_create(store *store, box box, int node, tile **created)
{
    size_t bytes = (size_t)box_size(box);
    /* StarPU spins for ever when it cannot allocate a tile, as under a cap. */
    if ((store->is_capped && store->has_devices) || spills_now(store, bytes))
        return tile_with_home(store, box, created);
    tile *spare = *created = take_spare_tile(store, bytes, node);
    if (!spare)
        return allocate_tile(store, box, created);
    spare->references = 1;
    spare->box = box;
    if (store->has_ranks && spare->length != bytes) {
        starpu_data_unregister_no_coherency(spare->handle);
        register_handle(spare, spare->memory, bytes);
    }
    return NULL;
}

weft_error *tile_acquire(const tile *tile, const char **data)
{
    if (starpu_data_acquire(tile->handle, STARPU_R))
        return error_new(WEFT_SYSTEM, "StarPU could not fetch a tile");
    *data = starpu_data_get_local_ptr(tile->handle);
    return NULL;
}

void tile_give_back(const tile *tile)
{
    starpu_data_release(tile->handle);
}

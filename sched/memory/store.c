#include "sched/memory/store.h"

#include <malloc.h>
#include <starpu.h>

#include "base/memory.h"
#include "sched/engine/cuda_threads.h"
#include "sched/engine/engine.h"
#include "sched/memory/tile.h"

/* Owned elements follow the header, at MEMORY_ALIGNMENT, unless they are spilled. */
struct host_memory {
    size_t references;
    size_t bytes;      /* 0 when borrowed or spilled */
    host_memory *next; /* among the spare ones */
    tile *idle_tiles;  /* see host_memory_idle_tiles */
    spill_block spilled;
    bool is_pinned;
};

_Static_assert(sizeof(host_memory) <= MEMORY_ALIGNMENT, "the elements must come after the header");

/* Memory that may be pinned ends with a gap, so that no two pinned ranges share a page. */
enum { GAP_BYTES = 4096 };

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

bool store_spills_now(const store *store, size_t bytes)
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

static void free_spare(host_memory *spare)
{
    while (spare->idle_tiles) {
        tile *idle = spare->idle_tiles;
        spare->idle_tiles = idle->next;
        tile_free(idle);
    }
    if (spare->is_pinned && !engine_is_lost()) {
        cuda_thread_enter();
        (void)starpu_memory_unpin(host_memory_data(spare), spare->bytes);
        cuda_thread_leave();
    }
    memory_free(spare);
}

/* malloc keeps the pages of freed blocks of up to 32 MiB. Where tensors grow, the next ones do not
 * fit those blocks, and the process would hold nearly twice the limit. */
static void note_freed(store *store, size_t bytes)
{
    enum { LEAST_RETURNED = 4 << 20 };
    store->freed_bytes += bytes;
    if (store->freed_bytes < store->limit / 8 || store->freed_bytes < LEAST_RETURNED)
        return;
    store->freed_bytes = 0;
#ifdef __GLIBC__
    (void)malloc_trim(0);
#endif
}

static void trim_spares(store *store, size_t wanted)
{
    size_t before = store->spare_bytes;
    for (size_t class = SIZE_CLASSES; class -- > 0 && store->spare_bytes > wanted;) {
        while (store->spare_memory[class] && store->spare_bytes > wanted) {
            host_memory *spare = store->spare_memory[class];
            store->spare_memory[class] = spare->next;
            store->spare_bytes -= spare->bytes;
            free_spare(spare);
        }
        while (store->spare[class] && store->spare_bytes > wanted) {
            tile *spare = store->spare[class];
            store->spare[class] = spare->next;
            store->spare_bytes -= spare->capacity;
            tile_free(spare);
        }
    }
    note_freed(store, before - store->spare_bytes);
}

void store_drop_spares(store *store)
{
    trim_spares(store, 0);
    for (size_t class = 0; class < SIZE_CLASSES; class ++) {
        tile_release(store, store->scratch[class]);
        store->scratch[class] = NULL;
    }
    small_blocks_free(&store->blocks);
}

void store_grow(store *store, size_t bytes)
{
    store_count(store, bytes);
    size_t allowed = store->peak_bytes + store->peak_bytes / 8;
    size_t room = store->limit > store->reserved_bytes ? store->limit - store->reserved_bytes : 0;
    allowed = allowed < room ? allowed : room;
    trim_spares(store, allowed > store->live_bytes ? allowed - store->live_bytes : 0);
}

size_t size_class(size_t *bytes)
{
    *bytes = *bytes < MEMORY_ALIGNMENT ? MEMORY_ALIGNMENT : *bytes;
    size_t shift = (size_t)(60 - __builtin_clzll(*bytes));
    size_t eighths = (*bytes + ((size_t)1 << shift) - 1) >> shift;
    *bytes = eighths << shift;
    return 8 * shift + eighths - 8;
}

size_t size_rounded(size_t bytes)
{
    (void)size_class(&bytes);
    return bytes;
}

size_t store_footprint(size_t bytes, size_t tile_bytes)
{
    size_t tiled = bytes / tile_bytes * size_rounded(tile_bytes) + size_rounded(bytes % tile_bytes);
    return tiled > size_rounded(bytes) ? tiled : size_rounded(bytes);
}

static weft_error *spill_memory(store *store, size_t bytes, host_memory **created)
{
    spill_block block;
    TRY(spill_allocate(&store->spill, bytes, &block));
    *created = small_block_take(&store->blocks, MEMORY_ALIGNMENT);
    if (!*created) {
        spill_release(&block);
        return error_no_memory();
    }
    **created = (host_memory){1, .spilled = block};
    return NULL;
}

size_t store_largest_class(const store *store, size_t class)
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
    for (size_t last = store_largest_class(store, class);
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
    if (store_spills_now(store, bytes))
        return spill_memory(store, bytes, created);
    host_memory *memory = take_spare_memory(store, &bytes);
    store_grow(store, bytes);
    bool is_pinned = memory && memory->is_pinned;
    tile *idle_tiles = memory ? memory->idle_tiles : NULL;
    if (!memory)
        memory = bytes < REUSED_BYTES ? small_block_take(&store->blocks, MEMORY_ALIGNMENT + bytes)
                                      : memory_aligned(MEMORY_ALIGNMENT + bytes + GAP_BYTES);
    if (!memory) {
        store_discount(store, bytes);
        return error_no_memory();
    }
    *memory = (host_memory){1, bytes, .idle_tiles = idle_tiles, .is_pinned = is_pinned};
    *created = memory;
    return NULL;
}

void host_memory_pin(host_memory *memory)
{
    if (!memory->is_pinned && memory->bytes >= REUSED_BYTES)
        memory->is_pinned = !starpu_memory_pin(host_memory_data(memory), memory->bytes);
}

weft_error *host_memory_borrow(store *store, host_memory **created)
{
    *created = small_block_zeroed(&store->blocks, MEMORY_ALIGNMENT);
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

bool host_memory_is_held_by(const host_memory *memory, size_t holders)
{
    return memory->references == holders && (memory->bytes || memory->spilled.data);
}

tile **host_memory_idle_tiles(host_memory *memory)
{
    return memory->bytes >= REUSED_BYTES ? &memory->idle_tiles : NULL;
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
        small_block_give(&store->blocks, memory, MEMORY_ALIGNMENT + memory->bytes);
        return;
    }
    size_t class = size_class(&memory->bytes);
    memory->next = store->spare_memory[class];
    store->spare_memory[class] = memory;
    store->spare_bytes += memory->bytes;
}

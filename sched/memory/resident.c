#include "sched/memory/resident.h"

#include <string.h>

#include "base/memory.h"
#include "sched/engine/engine.h"
#include "sched/machine/drivers.h"

#if WITH_CUDA
#include "codelets/cuda/libcuda.h"
#endif

static weft_error *create(resident draft, resident **created)
{
    *created = memory_zeroed(1, sizeof **created);
    if (!*created)
        return error_no_memory();
    **created = draft;
    return NULL;
}

static weft_error *check_engine(const resident *resident)
{
    return resident->tiles && engine_is_lost()
               ? error_new(WEFT_UNSUPPORTED, "a child of fork cannot reach a value on a device")
               : NULL;
}

/* A set with the same grid, whose tiles borrow the handles of those in `tiles`. */
static weft_error *borrow_tiles(store *store, const tile_set *tiles, tile_set **created)
{
    weft_error *error = tile_set_create(&tiles->tiling, created);
    for (size_t i = 0; i < tiles->count && !error; i++)
        error = tiles->items[i] ? tile_borrow(tiles->items[i], &(*created)->items[i]) : NULL;
    if (error) {
        tile_set_free(store, *created);
        *created = NULL;
    }
    return error;
}

bool resident_can_take(const store *store, const tensor *tensor)
{
    const tile_set *tiles = tensor->tiles;
    bool can = store->has_devices && tiles && !tiles->is_spread;
    for (size_t i = 0; can && i < tiles->count; i++)
        can = !tiles->items[i] || tiles->items[i]->capacity;
    return can;
}

weft_error *resident_take(store *store, tensor *tensor, resident **created)
{
    TRY(create((resident){tensor->dtype, tensor->shape}, created));
    tile_set *tiles = NULL;
    TRY(borrow_tiles(store, tensor->tiles, &tiles));
    weft_error *error = engine_acquire(1);
    if (error) {
        tile_set_free(store, tiles);
        return error;
    }
    for (size_t i = 0; i < tiles->count; i++)
        if (tiles->items[i])
            tile_hand_over(store, tensor->tiles->items[i], tiles->items[i]);
    (*created)->tiles = tiles;
    return NULL;
}

weft_error *resident_copy(const weft_tensor *elements, resident **created)
{
    size_t bytes = shape_bytes(&elements->shape, elements->dtype);
    TRY(create((resident){elements->dtype, elements->shape}, created));
    (*created)->data = memory_aligned(bytes);
    if (!(*created)->data)
        return error_no_memory();
    memcpy((*created)->data, elements->data, bytes);
    return NULL;
}

weft_error *resident_on_cuda(const weft_tensor *elements, resident **created)
{
#if WITH_CUDA
    int gpu = 0;
    if (shape_count(&elements->shape))
        TRY(libcuda_find_device(elements->data, &gpu));
    if (gpu < 0)
        return error_new(WEFT_INVALID, "expected memory of a CUDA device, got the host's");
    return create((resident){elements->dtype, elements->shape, .data = elements->data,
                             .is_callers = true, .gpu = gpu},
                  created);
#else
    (void)elements, (void)created;
    return error_new(WEFT_UNSUPPORTED, "this build has no CUDA");
#endif
}

weft_error *resident_lend(store *store, const resident *resident, tensor **created)
{
    TRY(check_engine(resident));
    if (!resident->tiles)
        return tensor_borrow(
            store, &(weft_tensor){resident->dtype, resident->shape, resident->data}, created);
    TRY(tensor_create(store, resident->dtype, &resident->shape, created));
    (*created)->is_pending = true;
    return borrow_tiles(store, resident->tiles, &(*created)->tiles);
}

weft_error *resident_read(const resident *resident, void *elements)
{
    size_t bytes = shape_bytes(&resident->shape, resident->dtype);
    TRY(check_engine(resident));
    if (!resident->tiles) {
        memcpy(elements, resident->data, bytes);
        return NULL;
    }
    engine_enter();
    weft_error *error = tile_set_read(resident->tiles, NULL, elements, bytes);
    engine_leave();
    return error;
}

static extent addresses_of(const resident *resident)
{
    int64_t begin = (int64_t)(uintptr_t)resident->data;
    return (extent){begin, begin + (int64_t)shape_bytes(&resident->shape, resident->dtype)};
}

bool residents_overlap(const resident *a, const resident *b)
{
    return a->is_callers && b->is_callers && extents_overlap(addresses_of(a), addresses_of(b));
}

void resident_free(resident *resident)
{
    if (!resident)
        return;
    if (resident->tiles && !engine_is_lost()) {
        engine_enter();
        tile_set_free(&(store){0}, resident->tiles);
        engine_leave();
        engine_release();
    }
    if (!resident->is_callers)
        memory_free(resident->data);
    memory_free(resident);
}

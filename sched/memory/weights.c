#include "sched/memory/weights.h"

#include <starpu.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "sched/engine/engine.h"

/* The least bytes that are worth waking the workers for, and, among all of a session's weights,
 * starting them for. */
enum { SHARED_BYTES = 128 << 10, STARTING_BYTES = 2 << 20 };

/* The fewest pages that are worth a system call to map them. */
enum { FAULTED_PAGES = 4 };

struct _starpu_data_state *weight_handle(weight *weight)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!weight->handle)
        starpu_variable_data_register(&weight->handle, STARPU_MAIN_RAM, (uintptr_t)weight->data,
                                      weight->bytes);
    pthread_mutex_unlock(&lock);
    return weight->handle;
}

static void weight_free(weight *weight)
{
    if (weight->handle) {
        engine_enter();
        starpu_data_unregister_no_coherency(weight->handle);
        engine_leave();
    }
    if (!weight->is_borrowed)
        memory_free(weight->data);
    spill_release(&weight->spilled);
    memory_free(weight);
}

static _Atomic size_t *total_for(weights *weights, const weight *weight)
{
    return weight->is_borrowed ? &weights->borrowed_bytes : &weights->bytes;
}

static weft_error *allocate(weights *weights, weight *weight)
{
    weight->is_borrowed =
        weights->spill.folder && weights->bytes + weight->bytes > weights->memory_bytes;
    if (weight->is_borrowed)
        TRY(spill_allocate(&weights->spill, weight->bytes, &weight->spilled));
    weight->data = weight->is_borrowed ? weight->spilled.data : memory_aligned(weight->bytes);
    return weight->data ? NULL : error_no_memory();
}

/* With no maker, `context` is the array itself. */
static weft_error *add(weights *weights, digest key, size_t bytes, weight_maker *make,
                       void *context)
{
    weight *added = memory_zeroed(1, sizeof *added);
    if (!added)
        return error_no_memory();
    *added = (weight){key, 0, bytes, make ? NULL : context, !make};
    weft_error *error = make ? allocate(weights, added) : NULL;
    if (!error && make)
        error = make(added->data, context);
    if (!error && !table_put(&weights->by_key, key, added))
        error = error_no_memory();
    if (error)
        weight_free(added);
    else
        *total_for(weights, added) += bytes;
    return error;
}

bool weights_have_room(const weights *weights, digest key, size_t bytes)
{
    return weights->bytes + bytes <= weights->memory_bytes || table_get(&weights->by_key, key);
}

weft_error *weights_hold(weights *weights, weight_list *held, digest key, size_t bytes,
                         weight_maker *make, void *context, const void **data)
{
    if (!memory_reserve(&held->items, &held->capacity, held->count + 1, sizeof(weight *)))
        return error_no_memory();
    if (!table_get(&weights->by_key, key))
        TRY(add(weights, key, bytes, make, context));
    weight *weight = table_get(&weights->by_key, key);
    weight->holders++;
    held->items[held->count++] = weight;
    *data = weight->data;
    return NULL;
}

/* If the workers cannot start, the caller does the work, and a run will say why. */
static void hold_engine(weights *weights)
{
    device_set devices;
    weft_error *error = device_set_choose(weights->options, &devices);
    error = error ? error : engine_acquire_for(weights->options, &devices);
    weights->holds_engine = !error;
    weft_error_free(error);
}

/* One call that maps a part's pages costs less than a fault for each, if the system has it. */
static weft_error *fault_and_fill(void *context, int64_t part)
{
    const weight_parts *parts = context;
#ifdef MADV_POPULATE_WRITE
    size_t page = (size_t)sysconf(_SC_PAGESIZE), share = parts->bytes / (size_t)parts->count;
    char *start = (char *)parts->data + share * (size_t)part;
    size_t before = (uintptr_t)start % page;
    if (share >= FAULTED_PAGES * page)
        (void)madvise(start - before, before + share, MADV_POPULATE_WRITE);
#endif
    return parts->fill(parts->context, part);
}

weft_error *weights_fill(weights *weights, weight_parts parts)
{
    while (weights->outer)
        weights = weights->outer;
    int workers = weights->options ? weights->options->workers : 1;
    if (parts.count < 2 || parts.bytes < SHARED_BYTES)
        return parallel_for(parts.count, 0, parts.fill, parts.context);
    if (workers > 1 && !weights->holds_engine && weights->bytes + parts.bytes >= STARTING_BYTES)
        hold_engine(weights);
    return parallel_for(parts.count, weights->holds_engine ? workers : 0, fault_and_fill, &parts);
}

weft_error *weights_borrow(weights *weights, weight_list *held, digest key, size_t bytes,
                           const void *data)
{
    return weights_hold(weights, held, key, bytes, NULL, (void *)data, &data);
}

void weights_release(weights *weights, weight_list *held)
{
    for (size_t i = 0; i < held->count; i++) {
        weight *weight = held->items[i];
        if (--weight->holders)
            continue;
        *total_for(weights, weight) -= weight->bytes;
        weight_free(table_remove(&weights->by_key, weight->key));
    }
    memory_free(held->items);
    *held = (weight_list){0};
    if (weights->by_key.count)
        return;
    table_free(&weights->by_key);
    if (weights->holds_engine)
        engine_release();
    weights->holds_engine = false;
}

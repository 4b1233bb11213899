#include "sched/weights.h"

#include "base/memory.h"

typedef struct weight {
    digest key;
    size_t holders;
    size_t bytes;
    void *data;
} weight;

static void weight_free(weight *weight)
{
    memory_free(weight->data);
    memory_free(weight);
}

static weft_error *add(weights *weights, digest key, size_t bytes, weight_maker *make,
                       void *context)
{
    weight *added = memory_zeroed(1, sizeof *added);
    if (!added)
        return error_no_memory();
    *added = (weight){key, 0, bytes, memory_aligned(bytes)};
    weft_error *error = added->data ? make(added->data, context) : error_no_memory();
    if (!error && !table_put(&weights->by_key, key, added))
        error = error_no_memory();
    if (error)
        weight_free(added);
    else
        weights->bytes += bytes;
    return error;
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

void weights_release(weights *weights, weight_list *held)
{
    for (size_t i = 0; i < held->count; i++) {
        weight *weight = held->items[i];
        if (--weight->holders)
            continue;
        weights->bytes -= weight->bytes;
        weight_free(table_remove(&weights->by_key, weight->key));
    }
    memory_free(held->items);
    *held = (weight_list){0};
    if (!weights->by_key.count)
        table_free(&weights->by_key);
}

#include "sched/interp/tape.h"

#include <string.h>

#include "sched/interp/builtins.h"

enum { CHUNK_BYTES = 64 << 10 };

typedef struct record {
    struct record *below;
    const record_kind *kind;
    uint64_t payload[];
} record;

typedef struct tape_chunk {
    struct tape_chunk *below;
    size_t capacity, used;
    uint64_t data[];
} tape_chunk;

void tape_count(runtime *runtime, ptrdiff_t bytes)
{
    runtime->tape_bytes += (size_t)bytes;
    if (runtime->tape_bytes > runtime->peak_tape_bytes)
        runtime->peak_tape_bytes = runtime->tape_bytes;
}

weft_error *tape_begin(runtime *runtime, tape *tape)
{
    if (runtime->tape_count == MAX_TAPES)
        return error_new(WEFT_UNSUPPORTED, "gradients through loops are limited to order %d",
                         MAX_TAPES);
    *tape = (struct tape){runtime, runtime->tape_count, .first_id = runtime->next_tape_id};
    runtime->tapes[runtime->tape_count++] = tape;
    return NULL;
}

static void drop_chunk(tape *tape)
{
    tape_chunk *below = tape->chunk->below;
    memory_free(tape->chunk);
    tape->chunk = below;
}

void tape_end(tape *tape)
{
    tape_rewind(tape, NULL);
    while (tape->chunk)
        drop_chunk(tape);
    for (size_t i = 0; i < tape->cotangents.capacity; i++)
        values_free(runtime_store(tape->runtime), tape->cotangents.entries[i].value, 1);
    table_free(&tape->cotangents);
    tape->runtime->tape_count--;
}

weft_error *tape_push(tape *tape, const record_kind *kind, size_t bytes, void **payload)
{
    bytes = (sizeof(record) + bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t) * sizeof(uint64_t);
    TRY(executor_make_room(&tape->runtime->executor, bytes));
    tape_chunk *chunk = tape->chunk;
    if (!chunk || chunk->used + bytes > chunk->capacity) {
        size_t capacity = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        chunk = memory_aligned(sizeof *chunk + capacity);
        if (!chunk)
            return error_no_memory();
        *chunk = (tape_chunk){tape->chunk, capacity};
        tape->chunk = chunk;
    }
    record *pushed = memset((char *)chunk->data + chunk->used, 0, bytes);
    chunk->used += bytes;
    store_count(runtime_store(tape->runtime), bytes);
    tape_count(tape->runtime, (ptrdiff_t)bytes);
    *pushed = (record){tape->top, kind};
    tape->top = pushed;
    *payload = pushed->payload;
    return NULL;
}

static record *pop(tape *tape)
{
    while (!tape->chunk->used)
        drop_chunk(tape);
    record *popped = tape->top;
    size_t bytes = (size_t)((char *)tape->chunk->data + tape->chunk->used - (char *)popped);
    tape->chunk->used -= bytes;
    store_discount(runtime_store(tape->runtime), bytes);
    tape_count(tape->runtime, -(ptrdiff_t)bytes);
    tape->top = popped->below;
    return popped;
}

void tape_rewind(tape *tape, const record *top)
{
    while (tape->top != top) {
        record *popped = pop(tape);
        if (popped->kind->discard)
            popped->kind->discard(tape, popped->payload);
    }
}

weft_error *tape_backward(tape *tape)
{
    tape->is_paused = true;
    while (tape->top) {
        record *popped = pop(tape);
        TRY(popped->kind->backward(tape, popped->payload));
    }
    return NULL;
}

uint64_t tape_new_ids(tape *tape, size_t count)
{
    tape->runtime->next_tape_id += count;
    return tape->runtime->next_tape_id - count;
}

static digest key_of(uint64_t id)
{
    return digest_of(&id, sizeof id);
}

weft_error *tape_add(tape *tape, uint64_t id, value cotangent)
{
    store *store = runtime_store(tape->runtime);
    if (!id || !cotangent.tensor) {
        tensor_release(store, cotangent.tensor);
        return NULL;
    }
    digest key = key_of(id);
    value *sum = table_get(&tape->cotangents, key);
    if (sum)
        return builtin_add(tape->runtime, value_take(sum), cotangent, sum);
    sum = values_create(store, 1);
    if (sum && table_put(&tape->cotangents, key, sum)) {
        *sum = cotangent;
        return NULL;
    }
    values_free(store, sum, 1);
    tensor_release(store, cotangent.tensor);
    return error_no_memory();
}

value tape_take(tape *tape, uint64_t id)
{
    value *kept = table_remove(&tape->cotangents, key_of(id));
    value taken = kept ? value_take(kept) : (value){0};
    values_free(runtime_store(tape->runtime), kept, 1);
    return taken;
}

#include "sched/memory/host_copy.h"

#include "sched/engine/parallel.h"

typedef struct chunked_copy {
    box from, to;
    const char *source;
    char *target;
    extent shared;
} chunked_copy;

static weft_error *copy_chunk(void *context, int64_t chunk)
{
    const chunked_copy *copy = context;
    int64_t begin = copy->shared.begin + chunk * COPY_CHUNK_BYTES;
    box part = box_meet(copy->from, box_of_bytes(begin, begin + COPY_CHUNK_BYTES));
    if (!box_is_empty(part))
        box_copy(part, copy->source + box_place(copy->from, part.bytes.begin), copy->to,
                 copy->target);
    return NULL;
}

weft_error *host_copy(box from, const char *source, box to, char *target)
{
    box shared = box_meet(from, to);
    bool is_in_place =
        source + box_place(from, shared.bytes.begin) == target + box_place(to, shared.bytes.begin);
    int64_t helpers = is_in_place ? 0 : box_size(shared) / COPY_CHUNK_BYTES / 2;
    return parallel_for(divide_up(extent_length(shared.bytes), COPY_CHUNK_BYTES), (int)helpers,
                        copy_chunk, &(chunked_copy){from, to, source, target, shared.bytes});
}

#include "sched/control/loop_checkpoint.h"

#include <math.h>

/* The share of the memory limit that may be in use before a loop stops recording. */
static const double usable_share = 0.75;
/* The share of a loop's room that its checkpoints may take. */
static const double checkpoint_share = 0.6;

enum { FEWEST_CHECKPOINTS = 4 };

/* A checkpoint, and the iterations to be run again from it. Their results have consecutive tape
 * ids: the final state, and then what each iteration emitted. */
typedef struct loop_segment {
    loop *loop;
    int64_t first, end;
    uint64_t first_id;
    value state[]; /* before iteration `first` */
} loop_segment;

typedef struct checkpoints {
    loop_segment **items;
    size_t count, capacity;
} checkpoints;

static size_t state_bytes(const loop *loop, const value *state)
{
    size_t bytes = 0;
    for (size_t i = 0; i < loop->state_count; i++)
        bytes += sizeof *state + sizeof *state->tensor + state[i].tensor->bytes;
    return bytes;
}

static void segment_free(loop_segment *segment)
{
    if (!segment)
        return;
    loop *loop = segment->loop;
    values_clear(runtime_store(loop->runtime), segment->state, loop->state_count);
    loop_release(loop);
    memory_free(segment);
}

static weft_error *add_checkpoint(checkpoints *list, const loop_iterator *iterator)
{
    loop *loop = iterator->loop;
    loop_segment *added = memory_zeroed(1, sizeof *added + loop->state_count * sizeof(value));
    if (!added ||
        !memory_reserve(&list->items, &list->capacity, list->count + 1, sizeof(loop_segment *))) {
        memory_free(added);
        return error_no_memory();
    }
    loop->references++;
    added->loop = loop;
    added->first = iterator->next;
    for (size_t i = 0; i < loop->state_count; i++)
        added->state[i] = value_share(iterator->state[i]);
    list->items[list->count++] = added;
    return NULL;
}

/* Drops every other checkpoint. The first two stay: the segment between them is known to fit. */
static void thin(checkpoints *list)
{
    size_t kept = 2;
    for (size_t i = 2; i < list->count; i++)
        if (i % 2)
            list->items[kept++] = list->items[i];
        else
            segment_free(list->items[i]);
    list->count = kept;
}

/* Exchanges what the loop captured with what those slots hold now. */
static void swap_captures(loop *loop)
{
    for (size_t i = 0; i < loop->statement->capture_count; i++) {
        value *held = &loop->runtime->frame[loop->statement->captures[i]].value;
        value other = *held;
        *held = loop->captures[i];
        loop->captures[i] = other;
    }
}

/* Hands the cotangents of a segment's results to the values that its rerun has made. */
static weft_error *hand_over(tape *tape, const loop_segment *segment, const loop_iterator *iterator)
{
    const loop *loop = iterator->loop;
    uint64_t id = segment->first_id;
    tape->is_paused = true;
    for (size_t i = 0; i < loop->state_count; i++)
        TRY(tape_add(tape, iterator->state[i].ids.at[tape->level], tape_take(tape, id++)));
    for (size_t row = 0; row < (size_t)(segment->end - segment->first); row++)
        for (size_t i = 0; i < loop->emitted_count; i++)
            TRY(tape_add(tape, iterator->stacks[i].ids[row].at[tape->level],
                         tape_take(tape, id++)));
    return NULL;
}

static weft_error *rerun(tape *tape, void *payload)
{
    loop_segment *segment = *(loop_segment **)payload;
    loop *loop = segment->loop;
    loop_iterator iterator = {loop,
                              segment->state,
                              segment->first,
                              segment->first,
                              segment->end,
                              .stacks = memory_zeroed(loop->emitted_count, sizeof(stack)),
                              .is_rerun = true};
    tape_count(tape->runtime, -(ptrdiff_t)state_bytes(loop, segment->state));
    loop->runtime->recomputed_count += segment->end - segment->first;
    swap_captures(loop);
    tape->is_paused = false;
    weft_error *error = iterator.stacks ? iterator_run(&iterator) : error_no_memory();
    swap_captures(loop);
    if (!error)
        error = hand_over(tape, segment, &iterator);
    iterator_free_stacks(&iterator);
    segment_free(segment);
    return error;
}

static void discard(tape *tape, void *payload)
{
    loop_segment *segment = *(loop_segment **)payload;
    tape_count(tape->runtime, -(ptrdiff_t)state_bytes(segment->loop, segment->state));
    segment_free(segment);
}

static const record_kind segment_kind = {rerun, discard};

/* Gives a segment's results their tape ids. Which of them depend on a variable is no longer known,
 * so every floating-point one is assumed to. */
static void number_results(tape *tape, loop_segment *segment, value *state,
                           const loop_iterator *iterator)
{
    const loop *loop = iterator->loop;
    size_t rows = (size_t)(segment->end - segment->first);
    uint64_t id = tape_new_ids(tape, loop->state_count + rows * loop->emitted_count);
    segment->first_id = id;
    for (size_t i = 0; i < loop->state_count; i++, id++)
        state[i].ids.at[tape->level] = dtype_in(state[i].tensor->dtype, DTYPES_FLOATING) ? id : 0;
    for (int64_t row = segment->first; row < segment->end; row++)
        for (stack *stack = iterator->stacks; stack < iterator->stacks + loop->emitted_count;
             stack++, id++)
            stack->ids[row - iterator->first].at[tape->level] =
                iterator->is_rerun || dtype_in(stack->dtype, DTYPES_FLOATING) ? id : 0;
}

static weft_error *record_segments(tape *tape, checkpoints *list, loop_iterator *iterator)
{
    loop *loop = iterator->loop;
    if (!loop->captures) {
        loop->captures = memory_zeroed(loop->statement->capture_count, sizeof(value));
        if (!loop->captures)
            return error_no_memory();
        for (size_t i = 0; i < loop->statement->capture_count; i++)
            loop->captures[i] =
                value_share(loop->runtime->frame[loop->statement->captures[i]].value);
    }
    for (size_t i = 0; i < list->count; i++) {
        loop_segment *segment = list->items[i];
        bool is_last = i + 1 == list->count;
        segment->end = is_last ? iterator->next : list->items[i + 1]->first;
        number_results(tape, segment, is_last ? iterator->state : list->items[i + 1]->state,
                       iterator);
        void *payload = NULL;
        TRY(tape_push(tape, &segment_kind, sizeof(loop_segment *), &payload));
        *(loop_segment **)payload = segment;
        list->items[i] = NULL;
        tape_count(tape->runtime, (ptrdiff_t)state_bytes(loop, segment->state));
    }
    return NULL;
}

/* Runs the rest of the loop with the tape paused. `record_bytes` would record one iteration. */
static weft_error *run_unrecorded(loop_iterator *iterator, checkpoints *list, double room,
                                  double record_bytes)
{
    int64_t spacing = 1;
    for (bool continues = true; continues;) {
        if (list->count == 1 || iterator->next - list->items[list->count - 1]->first >= spacing) {
            TRY(add_checkpoint(list, iterator));
            double bytes =
                (double)list->count * (double)state_bytes(iterator->loop, iterator->state);
            if (list->count >= FEWEST_CHECKPOINTS &&
                bytes > fmin(checkpoint_share * room, 2 * (double)spacing * record_bytes)) {
                thin(list);
                spacing *= 2;
            }
        }
        TRY(iterator_step(iterator));
        TRY(iterator_continues(iterator, &continues));
    }
    return NULL;
}

/* Ranks must all decide alike, so they go by the tape's own count, which is the same on each, and
 * leave half of the memory for the rest. */
static double bytes_in_use(runtime *runtime)
{
    const store *store = runtime_store(runtime);
    return runtime->options.ranks ? (double)runtime->tape_bytes + (double)store->limit / 2
                                  : (double)store->live_bytes + (double)runtime->weights->bytes;
}

static size_t updated_bytes(const loop_iterator *iterator)
{
    size_t bytes = 0;
    for (size_t i = 0; i < iterator->loop->state_count; i++)
        bytes += iterator->state[i].tensor->is_updated ? iterator->state[i].tensor->bytes : 0;
    return bytes;
}

/* A checkpoint of a table makes its next update copy it, and an inner loop would pay that each time
 * it starts. So iterations are recorded for good, until they have taken as much as that copy. */
static weft_error *run_before_checkpoints(loop_iterator *iterator, double room)
{
    runtime *runtime = iterator->loop->runtime;
    double end = (double)runtime->tape_bytes + fmin((double)updated_bytes(iterator), room / 8);
    for (bool continues = true; continues && (double)runtime->tape_bytes < end;) {
        TRY(iterator_continues(iterator, &continues));
        TRY(continues ? iterator_step(iterator) : NULL);
    }
    return NULL;
}

static double room_for(const loop_iterator *iterator)
{
    runtime *runtime = iterator->loop->runtime;
    double limit = (double)runtime_store(runtime)->limit;
    double left = usable_share * limit - bytes_in_use(runtime);
    /* A loop's records cannot be dropped once it has ended, so it leaves room for later loops. */
    size_t sharers = 1 + (iterator->is_rerun ? 0 : iterator->loop->statement->later_loops);
    return fmax(left / (double)sharers, limit / 64);
}

static weft_error *run_within_limit(tape *tape, loop_iterator *iterator, checkpoints *list)
{
    TRY(run_before_checkpoints(iterator, room_for(iterator)));
    const struct record *before = tape->top;
    double start = bytes_in_use(tape->runtime), room = room_for(iterator);
    int64_t first = iterator->next;
    TRY(add_checkpoint(list, iterator));
    for (;;) {
        bool continues = false;
        TRY(iterator_continues(iterator, &continues));
        if (!continues)
            return NULL;
        double done = (double)(iterator->next - first);
        double used = bytes_in_use(tape->runtime) - start;
        if (done > 0 && used + (double)iterator->loop->stride * used / done > room &&
            tape->top != before) {
            tape_rewind(tape, before);
            tape->is_paused = true;
            TRY(run_unrecorded(iterator, list, room, used / done));
            tape->is_paused = false;
            return record_segments(tape, list, iterator);
        }
        TRY(iterator_step(iterator));
    }
}

/* With nested tapes, dropping records would free nothing: the outer tape holds the same values. */
static bool can_checkpoint(const loop_iterator *iterator)
{
    const runtime *runtime = iterator->loop->runtime;
    bool can = runtime->tape_count == 1 && !runtime->tapes[0]->is_paused;
    for (size_t i = 0; i < iterator->loop->state_count; i++)
        can &= !iterator->state[i].tensor->is_sequence;
    return can;
}

weft_error *iterator_run(loop_iterator *iterator)
{
    if (can_checkpoint(iterator)) {
        checkpoints list = {0};
        weft_error *error = run_within_limit(iterator->loop->runtime->tapes[0], iterator, &list);
        for (size_t i = 0; i < list.count; i++)
            segment_free(list.items[i]);
        memory_free(list.items);
        return error;
    }
    for (;;) {
        bool continues = false;
        TRY(iterator_continues(iterator, &continues));
        if (!continues)
            return NULL;
        TRY(iterator_step(iterator));
    }
}

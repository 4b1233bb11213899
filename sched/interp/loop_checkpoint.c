/* Keeps a loop's tape within the memory limit, without knowing how long the loop will be.
 *
 * A loop is recorded in full while that fits. When it would not, its records are dropped, and the
 * loop goes on unrecorded, keeping its state at evenly spaced iterations. Whenever those
 * checkpoints outweigh the records of the stretch between two of them, every other one is dropped;
 * so n iterations need memory for about 2 sqrt(n). Each stretch becomes one record, whose backward
 * step runs the stretch again by this same rule. So a stretch that does not fit is divided further.
 */
#include <math.h>

#include "sched/interp/loop.h"

/* Of the memory limit, what may be in use before a loop stops recording. */
static const double usable_share = 0.75;
/* Of what is left for the loop, what its checkpoints may take. */
static const double checkpoint_share = 0.6;

enum { FEWEST_CHECKPOINTS = 4 };

/* Iterations to be run again. Their results have consecutive marks: the final state, and then
 * what each iteration emitted. */
typedef struct stretch {
    loop *loop;
    int64_t first, end;
    uint64_t first_mark;
    value state[]; /* before iteration `first` */
} stretch;

typedef struct checkpoints {
    stretch **items;
    size_t count, capacity;
} checkpoints;

static size_t state_bytes(const loop *loop, const value *state)
{
    size_t bytes = 0;
    for (size_t i = 0; i < loop->state_count; i++)
        bytes += sizeof *state + sizeof *state->tensor + state[i].tensor->bytes;
    return bytes;
}

static void stretch_free(stretch *stretch)
{
    if (!stretch)
        return;
    loop *loop = stretch->loop;
    values_clear(runtime_store(loop->runtime), stretch->state, loop->state_count);
    loop_release(loop);
    memory_free(stretch);
}

static weft_error *add_checkpoint(checkpoints *list, const sweep *sweep)
{
    loop *loop = sweep->loop;
    stretch *added = memory_zeroed(1, sizeof *added + loop->state_count * sizeof(value));
    if (!added ||
        !memory_reserve(&list->items, &list->capacity, list->count + 1, sizeof(stretch *))) {
        memory_free(added);
        return error_no_memory();
    }
    loop->references++;
    added->loop = loop;
    added->first = sweep->next;
    for (size_t i = 0; i < loop->state_count; i++)
        added->state[i] = value_share(sweep->state[i]);
    list->items[list->count++] = added;
    return NULL;
}

/* Drops every other checkpoint. The first two stay: the stretch between them is known to fit. */
static void thin(checkpoints *list)
{
    size_t kept = 2;
    for (size_t i = 2; i < list->count; i++)
        if (i % 2)
            list->items[kept++] = list->items[i];
        else
            stretch_free(list->items[i]);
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

/* Hands the cotangents of a stretch's results to the values that its rerun has made. */
static weft_error *hand_over(tape *tape, const stretch *stretch, const sweep *sweep)
{
    const loop *loop = sweep->loop;
    uint64_t mark = stretch->first_mark;
    tape->is_paused = true;
    for (size_t i = 0; i < loop->state_count; i++)
        TRY(tape_add(tape, sweep->state[i].marks.at[tape->level], tape_take(tape, mark++)));
    for (size_t row = 0; row < (size_t)(stretch->end - stretch->first); row++)
        for (size_t i = 0; i < loop->emitted_count; i++)
            TRY(tape_add(tape, sweep->stacks[i].marks[row].at[tape->level],
                         tape_take(tape, mark++)));
    return NULL;
}

static weft_error *rerun(tape *tape, void *payload)
{
    stretch *stretch = *(struct stretch **)payload;
    loop *loop = stretch->loop;
    sweep sweep = {loop,
                   stretch->state,
                   stretch->first,
                   stretch->first,
                   stretch->end,
                   .stacks = memory_zeroed(loop->emitted_count, sizeof(stack)),
                   .is_rerun = true};
    tape_count(tape->runtime, -(ptrdiff_t)state_bytes(loop, stretch->state));
    loop->runtime->recomputed_count += stretch->end - stretch->first;
    swap_captures(loop);
    tape->is_paused = false;
    weft_error *error = sweep.stacks ? sweep_run(&sweep) : error_no_memory();
    swap_captures(loop);
    if (!error)
        error = hand_over(tape, stretch, &sweep);
    for (size_t i = 0; sweep.stacks && i < loop->emitted_count; i++)
        stack_free(loop->runtime, &sweep.stacks[i]);
    memory_free(sweep.stacks);
    stretch_free(stretch);
    return error;
}

static void discard(tape *tape, void *payload)
{
    stretch *stretch = *(struct stretch **)payload;
    tape_count(tape->runtime, -(ptrdiff_t)state_bytes(stretch->loop, stretch->state));
    stretch_free(stretch);
}

static const record_kind stretch_kind = {rerun, discard};

/* Marks a stretch's results. Which of them depend on a variable is no longer known, so every
 * floating one is taken to. */
static void mark_results(tape *tape, stretch *stretch, value *state, const sweep *sweep)
{
    const loop *loop = sweep->loop;
    size_t rows = (size_t)(stretch->end - stretch->first);
    uint64_t mark = tape_new_marks(tape, loop->state_count + rows * loop->emitted_count);
    stretch->first_mark = mark;
    for (size_t i = 0; i < loop->state_count; i++, mark++)
        state[i].marks.at[tape->level] =
            dtype_in(state[i].tensor->dtype, DTYPES_FLOATING) ? mark : 0;
    for (int64_t row = stretch->first; row < stretch->end; row++)
        for (stack *stack = sweep->stacks; stack < sweep->stacks + loop->emitted_count;
             stack++, mark++)
            stack->marks[row - sweep->first].at[tape->level] =
                sweep->is_rerun || dtype_in(stack->dtype, DTYPES_FLOATING) ? mark : 0;
}

static weft_error *record_stretches(tape *tape, checkpoints *list, sweep *sweep)
{
    loop *loop = sweep->loop;
    if (!loop->captures) {
        loop->captures = memory_zeroed(loop->statement->capture_count, sizeof(value));
        if (!loop->captures)
            return error_no_memory();
        for (size_t i = 0; i < loop->statement->capture_count; i++)
            loop->captures[i] =
                value_share(loop->runtime->frame[loop->statement->captures[i]].value);
    }
    for (size_t i = 0; i < list->count; i++) {
        stretch *stretch = list->items[i];
        bool is_last = i + 1 == list->count;
        stretch->end = is_last ? sweep->next : list->items[i + 1]->first;
        mark_results(tape, stretch, is_last ? sweep->state : list->items[i + 1]->state, sweep);
        void *payload = NULL;
        TRY(tape_push(tape, &stretch_kind, sizeof(struct stretch *), &payload));
        *(struct stretch **)payload = stretch;
        list->items[i] = NULL;
        tape_count(tape->runtime, (ptrdiff_t)state_bytes(loop, stretch->state));
    }
    return NULL;
}

/* The rest of the loop, with the tape paused. An iteration's records would take `record_bytes`. */
static weft_error *run_unrecorded(sweep *sweep, checkpoints *list, double room, double record_bytes)
{
    int64_t spacing = 1;
    for (bool continues = true; continues;) {
        if (list->count == 1 || sweep->next - list->items[list->count - 1]->first >= spacing) {
            TRY(add_checkpoint(list, sweep));
            double bytes = (double)list->count * (double)state_bytes(sweep->loop, sweep->state);
            if (list->count >= FEWEST_CHECKPOINTS &&
                bytes > fmin(checkpoint_share * room, 2 * (double)spacing * record_bytes)) {
                thin(list);
                spacing *= 2;
            }
        }
        TRY(sweep_step(sweep));
        TRY(sweep_continues(sweep, &continues));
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

static weft_error *run_within_limit(tape *tape, sweep *sweep, checkpoints *list)
{
    const store *store = runtime_store(tape->runtime);
    const struct record *before = tape->top;
    double limit = (double)store->limit;
    double start = bytes_in_use(tape->runtime);
    double left = usable_share * limit - start;
    /* The records of a loop that has ended cannot be dropped, so it leaves the later ones a share.
     */
    size_t sharers = 1 + (sweep->is_rerun ? 0 : sweep->loop->statement->later_loops);
    double room = fmax(left / (double)sharers, limit / 64);
    TRY(add_checkpoint(list, sweep));
    for (;;) {
        bool continues = false;
        TRY(sweep_continues(sweep, &continues));
        if (!continues)
            return NULL;
        double done = (double)(sweep->next - sweep->first);
        double used = bytes_in_use(tape->runtime) - start;
        if (done > 0 && used + used / done > room && tape->top != before) {
            tape_rewind(tape, before);
            tape->is_paused = true;
            TRY(run_unrecorded(sweep, list, room, used / done));
            tape->is_paused = false;
            return record_stretches(tape, list, sweep);
        }
        TRY(sweep_step(sweep));
    }
}

/* Under a second tape, dropping records would free nothing: that one holds the same values. */
static bool can_checkpoint(const sweep *sweep)
{
    const runtime *runtime = sweep->loop->runtime;
    bool can = runtime->tape_count == 1 && !runtime->tapes[0]->is_paused;
    for (size_t i = 0; i < sweep->loop->state_count; i++)
        can &= !sweep->state[i].tensor->is_sequence;
    return can;
}

weft_error *sweep_run(sweep *sweep)
{
    if (can_checkpoint(sweep)) {
        checkpoints list = {0};
        weft_error *error = run_within_limit(sweep->loop->runtime->tapes[0], sweep, &list);
        for (size_t i = 0; i < list.count; i++)
            stretch_free(list.items[i]);
        memory_free(list.items);
        return error;
    }
    for (;;) {
        bool continues = false;
        TRY(sweep_continues(sweep, &continues));
        if (!continues)
            return NULL;
        TRY(sweep_step(sweep));
    }
}

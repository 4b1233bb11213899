#include "sched/control/loop_sample.h"

#include "sched/interp/predicted_run.h"
#include "sched/predict/prediction.h"
#include "sched/prices/prices.h"

enum {
    FIRST_ITERATIONS = 2,
    LAST_ITERATIONS = 1,
    /* Cheap iterations are sampled more, since many of them may run at once. */
    FEWEST_SAMPLES = 2,
    SAMPLED_EFFORT = 4096,
    /* The effort multiplies with each level of nesting, so loops within so many others have one
     * iteration stand for all. */
    MOST_NESTED = 4
};

static digest state_shapes(const loop_iterator *iterator)
{
    digest shapes = {0};
    for (size_t i = 0; i < iterator->loop->state_count; i++) {
        const tensor *state = iterator->state[i].tensor;
        shapes = digest_add(shapes, &state->item_count, sizeof state->item_count);
        shapes = digest_add(shapes, state->shape.dims, (size_t)state->shape.rank * sizeof(int64_t));
    }
    return shapes;
}

/* Sets `*continues` to false, and notes a guess, if the condition is a computed value. */
static weft_error *check_condition(loop_iterator *iterator, bool *continues)
{
    weft_error *error = iterator_continues(iterator, continues);
    if (weft_error_code(error) != ERROR_STOPPED)
        return error;
    weft_error_free(error);
    iterator->loop->runtime->has_guessed = true;
    *continues = false;
    return iterator->loop->emitted_count && iterator->next
               ? error_new(ERROR_STOPPED, "a dry run cannot count iterations")
               : NULL;
}

static weft_error *step_once(loop_iterator *iterator, bool *continues)
{
    prediction_add_caller_time(iterator->loop->runtime->prediction, ITERATION_TIME);
    TRY(iterator_step(iterator));
    return check_condition(iterator, continues);
}

static weft_error *step_until(loop_iterator *iterator, int64_t end, bool *continues)
{
    while (*continues && iterator->next < end)
        TRY(step_once(iterator, continues));
    return NULL;
}

static void skip_to(loop_iterator *iterator, int64_t next)
{
    iterator->skipped += next - iterator->next;
    iterator->next = next;
}

/* Has `count` steps, evenly spaced, stand for all those before the iteration `end`. Where the state
 * changes its shapes, they cannot. */
static weft_error *sample_until(loop_iterator *iterator, int64_t end, int64_t count,
                                bool *continues)
{
    runtime *runtime = iterator->loop->runtime;
    int64_t stride = iterator->loop->stride;
    int64_t first = iterator->next, length = (end - first) / stride;
    if (!*continues || length <= count)
        return NULL;
    digest shapes = state_shapes(iterator);
    double repeats = prediction_repeats(runtime->prediction);
    TRY(predicted_set_repeats(runtime, repeats * (double)length / (double)count));
    for (int64_t i = 0; i < count && *continues; i++) {
        int64_t step = length / count * i + length % count * i / count + length / count / 2;
        skip_to(iterator, first + step * stride);
        TRY(step_once(iterator, continues));
    }
    runtime->has_guessed |= !digest_equal(shapes, state_shapes(iterator));
    skip_to(iterator, *continues ? first + length * stride : iterator->next);
    return predicted_set_repeats(runtime, repeats);
}

static weft_error *sample(loop_iterator *iterator, bool continues)
{
    runtime *runtime = iterator->loop->runtime;
    if (runtime->sampled_loops > MOST_NESTED) {
        TRY(sample_until(iterator, iterator->end, 1, &continues));
        return step_until(iterator, iterator->end, &continues);
    }
    int64_t before = prediction_effort(runtime->prediction);
    int64_t stride = iterator->loop->stride;
    TRY(step_until(iterator, FIRST_ITERATIONS * stride, &continues));
    int64_t effort = (prediction_effort(runtime->prediction) - before) / FIRST_ITERATIONS;
    /* Up to a stride of iterations are left over, and go singly. */
    int64_t most =
        MOST_SAMPLED_ITERATIONS / stride - FIRST_ITERATIONS - LAST_ITERATIONS - (stride > 1);
    int64_t count = clamp_int(SAMPLED_EFFORT / (effort + 1), FEWEST_SAMPLES, most);
    TRY(sample_until(iterator, iterator->end - LAST_ITERATIONS * stride, count, &continues));
    return step_until(iterator, iterator->end, &continues);
}

weft_error *iterator_sample(loop_iterator *iterator)
{
    runtime *runtime = iterator->loop->runtime;
    bool had_guessed = runtime->has_guessed, continues = false;
    runtime->has_guessed = iterator->has_unknown_end;
    TRY(check_condition(iterator, &continues));
    bool is_known = !runtime->has_guessed;
    runtime->has_guessed |= had_guessed;
    if (!is_known) {
        TRY(step_once(iterator, &continues));
        return iterator->loop->emitted_count
                   ? error_new(ERROR_STOPPED, "a dry run cannot count iterations")
                   : NULL;
    }
    runtime->sampled_loops++;
    weft_error *error = sample(iterator, continues);
    runtime->sampled_loops--;
    for (size_t i = 0; i < iterator->loop->emitted_count; i++)
        iterator->stacks[i].final_count = (size_t)iterator->next;
    return error;
}

/* Loop and Scan. A body is a block like any other, so it is planned once for each shape, and its
 * tasks are submitted as far ahead as the condition allows. */
#pragma once

#include "sched/control/scan_stack.h"

/* What all iterations share. Checkpoints keep it alive until the backward pass. */
typedef struct loop {
    size_t references;
    runtime *runtime;
    const statement *statement;
    size_t state_count; /* a Loop's condition, and then the carried values */
    size_t source_count, emitted_count;
    int64_t stride;     /* the iterations in one step: 1, or those of `unrolled` (loop_unroll.h) */
    callable *unrolled; /* made from `stage`, the body's only one */
    const stage *stage;
    value *captures; /* the captured slots' values; NULL until there are checkpoints */
    value *scratch; /* for a body's inputs and outputs; in the same allocation, after the sources */
    value sources[]; /* what a Scan scans, from unstack_begin */
} loop;

/* Steps through a range of a loop's iterations: all of them, or a segment that is run again. */
typedef struct loop_iterator {
    loop *loop;
    value *state;
    int64_t first, next, end;
    int64_t skipped; /* in a predicted run, the iterations before `next` that were not sampled */
    bool obeys_condition;
    bool has_unknown_end; /* in a predicted run, the trip count is a computed value */
    stack *stacks;        /* for what each iteration emits */
    bool is_rerun;        /* a segment is run again, and the stacks keep only tape ids */
} loop_iterator;

static inline bool loop_is_scan(const loop *loop)
{
    return loop->statement->entry->region == REGION_SCAN;
}

/* How many inputs are an iteration's own: a Scan's rows, or a Loop's number if the body reads it.
 */
size_t loop_own_count(const loop *loop);
void loop_release(loop *loop);
/* Gives the own inputs of the iteration that comes `ahead` after the next. */
weft_error *iterator_own_inputs(const loop_iterator *iterator, int64_t ahead, value *inputs);
/* Gives all that the body takes in the next iteration. The iterator may give up its state. */
weft_error *iterator_body_inputs(const loop_iterator *iterator, bool takes_state, value *inputs);
/* Whether another iteration is due. */
weft_error *iterator_continues(loop_iterator *iterator, bool *continues);
/* Runs the next iteration, or a whole stride of them. */
weft_error *iterator_step(loop_iterator *iterator);
void iterator_free_stacks(loop_iterator *iterator);

weft_error *loop_run(runtime *runtime, const statement *statement, value *inputs, value *outputs);

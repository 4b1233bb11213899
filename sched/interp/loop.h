/* Loop and Scan. A body is a block like any other, so it is planned once for each shape, and its
 * tasks are submitted as far ahead as the condition allows. */
#pragma once

#include "sched/interp/scan_stack.h"

/* What all iterations share. Checkpoints keep it alive until the backward pass. */
typedef struct loop {
    size_t references;
    runtime *runtime;
    const statement *statement;
    size_t state_count; /* a Loop's condition, and then the carried values */
    size_t source_count, emitted_count;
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

void loop_release(loop *loop);
/* Whether another iteration is due. */
weft_error *iterator_continues(loop_iterator *iterator, bool *continues);
weft_error *iterator_step(loop_iterator *iterator);
void iterator_free_stacks(loop_iterator *iterator);

weft_error *loop_run(runtime *runtime, const statement *statement, value *inputs, value *outputs);

/* Loop and Scan, as loop.c and checkpoint.c share them. A body is a block like any other, so it is
 * planned once for each shape, and its tasks are submitted as far ahead as the condition allows. */
#pragma once

#include "sched/interp/scan_stack.h"

/* What all iterations share. Checkpoints keep it alive until the backward pass. */
typedef struct loop {
    size_t references;
    runtime *runtime;
    const statement *statement;
    size_t state_count; /* a Loop's condition, and then the carried values */
    size_t source_count, emitted_count;
    rows *sources;   /* what a Scan scans */
    value *captures; /* once there are checkpoints */
    value *scratch;  /* for a body's inputs and outputs */
} loop;

/* A run of iterations. */
typedef struct sweep {
    loop *loop;
    value *state;
    int64_t first, next, end;
    bool obeys_condition;
    stack *stacks; /* for what each iteration emits */
    bool is_rerun; /* then the stacks take marks alone */
} sweep;

void loop_release(loop *loop);
/* Whether another iteration is due. */
weft_error *sweep_continues(sweep *sweep, bool *continues);
weft_error *sweep_step(sweep *sweep);
/* Runs to the end. Under a gradient, the tape is held within the memory limit. */
weft_error *sweep_run(sweep *sweep);

weft_error *loop_run(runtime *runtime, const statement *statement, value *inputs, value *outputs);

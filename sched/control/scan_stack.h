/* Taking a tensor apart along its first axis, and stacking one up, for what loops scan. Each is the
 * other's gradient, and each is one record on a tape, however many rows there are. */
#pragma once

#include "sched/interp/tape.h"

/* Prepares `x`, which has at least one axis, for unstack_row. `source` gets a reference to it, with
 * the tape ids of row 0. */
weft_error *unstack_begin(runtime *runtime, value x, value *source);
weft_error *unstack_row(runtime *runtime, const value *source, int64_t index, value *row);

enum { STACK_LAG = 16 };

/* Rows that are being stacked into one tensor. All zeros is an empty stack. */
typedef struct stack {
    weft_dtype dtype;
    weft_shape row_shape;
    size_t count; /* in a predicted run, of the sampled rows alone */
    /* How many rows there will be, or at most; or 0 if that is not known. */
    size_t final_count;
    bool may_end_early;
    tensor *storage; /* bytes, with room to grow */
    /* The latest rows, whose tasks are not waited for until more have been submitted. */
    tensor *pending[STACK_LAG];
    size_t stored_count;
    tape_ids *ids; /* of each row, while there are tapes */
    size_t id_capacity;
} stack;

/* Keeps the tape ids of the next row. stack_append calls this. */
weft_error *stack_keep_ids(stack *stack, tape_ids ids);
/* Fails on a row that is unlike the first. */
weft_error *stack_append(runtime *runtime, stack *stack, value row);
/* For a stack with no rows, `dtype` and `row_shape` are the caller's to set. */
weft_error *stack_finish(runtime *runtime, stack *stack, value *result);
void stack_free(runtime *runtime, stack *stack);

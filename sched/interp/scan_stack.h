/* Taking a tensor apart along its first axis, and stacking one up, for what loops scan. Each is the
 * other's gradient, and each is one record on a tape, however many rows there are. */
#pragma once

#include "sched/interp/tape.h"

/* A tensor whose rows can be taken. `whole.marks` are those of row 0. */
typedef struct rows {
    value whole;
} rows;

/* Shares `x`, which has at least one axis. */
weft_error *rows_open(runtime *runtime, value x, rows *rows);
weft_error *rows_get(runtime *runtime, const rows *rows, int64_t index, value *row);

enum { STACK_LAG = 16 };

/* All zeros is empty. */
typedef struct stack {
    weft_dtype dtype;
    weft_shape row_shape;
    size_t count;
    /* How many rows there will be, or at most; or 0 if that is not known. */
    size_t final_count;
    bool may_end_early;
    tensor *storage; /* bytes, with room to grow */
    /* The latest rows, whose tasks are not waited for until more have been submitted. */
    tensor *pending[STACK_LAG];
    size_t stored_count;
    marks *marks; /* of each row, while there are tapes */
    size_t mark_capacity;
} stack;

/* Fails on a row that is unlike the first. */
weft_error *stack_append(runtime *runtime, stack *stack, value row);
/* For a stack with no rows, `dtype` and `row_shape` are the caller's to set. */
weft_error *stack_finish(runtime *runtime, stack *stack, value *result);
void stack_free(runtime *runtime, stack *stack);

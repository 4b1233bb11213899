/* The tape: what a gradient records while its forward pass runs through stages and loops.
 *
 * Each value that depends on a variable has a mark on the tape. Each call on such values pushes a
 * record with the values that its backward step reads. The backward pass pops the records, and runs
 * their steps as ordinary calls; so the tapes of enclosing gradients record those in turn, and
 * higher derivatives follow. Marks only grow, so one that an earlier tape left is simply ignored.
 */
#pragma once

#include "sched/interp/interpreter.h"

typedef struct tape tape;

typedef struct record_kind {
    /* The record has been popped, and its payload lasts until the next push on this tape. */
    weft_error *(*backward)(tape *tape, void *payload);
    /* Releases what the payload holds, for a record that is dropped. Optional. */
    void (*discard)(tape *tape, void *payload);
} record_kind;

struct tape {
    runtime *runtime;
    int level;
    bool is_paused;
    uint64_t first_mark;
    struct record *top;
    struct tape_chunk *chunk;
    table cotangents; /* by mark */
};

/* Puts an empty tape on the runtime's stack. */
weft_error *tape_begin(runtime *runtime, tape *tape);
void tape_end(tape *tape);

/* Room for a record's payload, zeroed. */
weft_error *tape_push(tape *tape, const record_kind *kind, size_t bytes, void **payload);
/* Drops the records above `top`. */
void tape_rewind(tape *tape, const struct record *top);
weft_error *tape_backward(tape *tape);

/* The first of `count` new marks. */
uint64_t tape_new_marks(tape *tape, size_t count);
/* A value's mark, or 0 if it has none or the tape is paused. */
static inline uint64_t tape_mark_of(const tape *tape, const marks *marks)
{
    uint64_t mark = marks->at[tape->level];
    return !tape->is_paused && mark >= tape->first_mark ? mark : 0;
}

/* Adds to a mark's cotangent, and takes the reference. Mark 0 drops it. */
weft_error *tape_add(tape *tape, uint64_t mark, value cotangent);
/* Removes a mark's cotangent and returns it, or nothing. */
value tape_take(tape *tape, uint64_t mark);

/* Counts memory that a record keeps alive. */
void tape_count(runtime *runtime, ptrdiff_t bytes);

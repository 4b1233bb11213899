/* The tape: what a gradient records while its forward pass runs through stages and loops.
 *
 * Each value that depends on a variable has an id on the tape. Each call on such values pushes a
 * record with the values that its backward step reads. The backward pass pops the records, and runs
 * their steps as ordinary calls; so the tapes of enclosing gradients record those in turn, and
 * higher derivatives follow. Ids only grow, so one that an earlier tape left is simply ignored. */
#pragma once

#include "sched/interp/interpreter.h"

typedef struct tape tape;

typedef struct record_kind {
    /* Runs a popped record's backward step. The payload lasts until the next push on this tape. */
    weft_error *(*backward)(tape *tape, void *payload);
    /* Releases what the payload holds, for a record that is dropped. Optional. */
    void (*discard)(tape *tape, void *payload);
} record_kind;

struct tape {
    runtime *runtime;
    int level;
    bool is_paused;
    uint64_t first_id;
    struct record *top;
    struct tape_chunk *chunk;
    table cotangents; /* by tape id */
};

/* Puts an empty tape on the runtime's stack. */
weft_error *tape_begin(runtime *runtime, tape *tape);
void tape_end(tape *tape);

/* Pushes a record, and gives its payload, zeroed. */
weft_error *tape_push(tape *tape, const record_kind *kind, size_t bytes, void **payload);
/* Drops the records above `top`. */
void tape_rewind(tape *tape, const struct record *top);
weft_error *tape_backward(tape *tape);

/* Returns the first of `count` new, consecutive ids. */
uint64_t tape_new_ids(tape *tape, size_t count);
/* A value's id on this tape, or 0 if it has none or the tape is paused. */
static inline uint64_t tape_id_of(const tape *tape, const tape_ids *ids)
{
    uint64_t id = ids->at[tape->level];
    return !tape->is_paused && id >= tape->first_id ? id : 0;
}

/* Adds to the cotangent of a tape id, and takes the reference. For id 0 the addend is dropped. */
weft_error *tape_add(tape *tape, uint64_t id, value cotangent);
/* Removes the cotangent of a tape id and returns it. It has no tensor if there was none. */
value tape_take(tape *tape, uint64_t id);

/* Counts memory that a record keeps alive. */
void tape_count(runtime *runtime, ptrdiff_t bytes);

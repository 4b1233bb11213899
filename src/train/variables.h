/* Chooses the initializers that training changes, and moves their values in and out. */
#pragma once

#include "graph/model/model.h"

/* The tensors that a variable may have. The state, which checkpoints hold, comes first. */
typedef enum part {
    PART_VALUE,
    PART_MEAN,   /* of the gradient: SGD's momentum, or AdamW's first moment */
    PART_SQUARE, /* AdamW's second moment */
    PART_SUM,    /* of the gradients of a step's batches so far */
    PART_SPARE,  /* takes the next value, since the backward pass still reads this one */
    PART_COUNT,
    STATE_PARTS = PART_SUM
} part;

/* An initializer that training changes. It is held in float32 at least. */
typedef struct variable {
    const model_tensor *initial;
    bool is_statistic; /* a running mean or variance, which has no gradient */
    bool is_filter;    /* a convolution's, held with its channels last as the kernels want it */
    const char *names[PART_COUNT];      /* of the parts, as a pass's inputs */
    const char *next_names[PART_COUNT]; /* of their next values, as its outputs */
    weft_tensor parts[PART_COUNT];      /* `data` is NULL for a part that it lacks */
    /* With accelerators: each part's latest value, or no data while `parts` has that; and the next
     * value, from a pass that has not been accepted yet. */
    weft_tensor residents[PART_SPARE], next_residents[PART_SPARE];
} variable;

/* Lists and allocates the variables, unless the export is refused. */
weft_error *variables_choose(weft_trainer *trainer);
/* Version 1 of the checkpoints' format chose the variables by size, and a job that began then keeps
 * those. This replaces the trainer's variables by them, and leaves it spoiled until their state has
 * been read. */
weft_error *variables_choose_as_version_1(weft_trainer *trainer);
/* A digest of the names of the variables that the current rule chooses, or version 1's. */
digest variables_digest(const weft_trainer *trainer, bool is_version_1);
void variables_free(weft_trainer *trainer);
/* Copies the state that is on devices into the variables' `parts`. */
weft_error *variables_fetch(const weft_trainer *trainer);
/* Frees the residents, so that `parts` counts again. */
void variables_drop_residents(weft_trainer *trainer);
const variable *variable_named(const weft_trainer *trainer, const char *name);
/* Writes the value in the initializer's own type and layout. `elements` has room for that. */
void variable_export(const variable *variable, void *elements);

/* Writes each pass as a model: a copy of the user's that takes its variables as inputs, with the
 * loss, ONNX's Gradient node and the optimiser's arithmetic added. So a step is one graph, and is
 * planned and run like any other. The builder keeps its first error, which is read at the end. */
#pragma once

#include "src/train/variables.h"

typedef enum pass_kind {
    PASS_PROBE,      /* gives the prediction's shape */
    PASS_EVALUATE,   /* gives the loss, and how many labels are right */
    PASS_STEP,       /* forward, backward and update */
    PASS_ACCUMULATE, /* forward and backward, adding to the sums */
    PASS_APPLY,      /* the update, from the sums */
    PASS_COUNT
} pass_kind;

typedef struct training_pass {
    weft_model *model;
    weft_session *session;
} training_pass;

/* The numbers that a pass takes besides tensors, so that one plan serves every step. */
typedef enum factor {
    FACTOR_SHARE, /* the weight of a batch's loss in its step's */
    FACTOR_CARRY, /* 0 for a step's first batch, and then 1 */
    FACTOR_RATE,
    FACTOR_DECAY,
    FACTOR_EPSILON,
    FACTOR_COUNT
} factor;

extern const char *const factor_names[FACTOR_COUNT];

/* Free `*model` also after an error. */
weft_error *pass_build(const weft_trainer *trainer, pass_kind kind, weft_model **model);
/* Whether the pass gives the next value of this part. */
bool pass_writes(pass_kind kind, const variable *variable, part part);

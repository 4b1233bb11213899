/* The models that check-node times. The networks have the layers and shapes of well-known ones, and
 * seeded random weights. */
#pragma once

#include "weft.h"

enum { IMAGE_SIDE = 224, CLASS_COUNT = 1000, TOKEN_COUNT = 128, VOCABULARY = 30522 };
enum { STENCIL_STEPS = 8 };

/* From x[batch, 3, IMAGE_SIDE, IMAGE_SIDE], with BatchNorm folded into the convolutions. */
weft_error *resnet50_create(weft_dtype dtype, weft_model **model);
/* From input_ids, attention_mask and token_type_ids, each [batch, TOKEN_COUNT]. */
weft_error *minilm_create(weft_dtype dtype, weft_model **model);
/* From a square x. Each step takes the tanh of the mean of five points, with zeros beyond the edge.
 * The outputs are the last grid's sum of squares, and its gradient. */
weft_error *stencil_create(weft_dtype dtype, weft_model **model);
weft_error *cholesky_create(weft_dtype dtype, weft_model **model);

/* Uniform between -1 and 1. */
double random_real(uint64_t *state);

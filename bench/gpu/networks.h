/* Networks with the layers and shapes of well-known models, and seeded random weights. */
#pragma once

#include "weft.h"

enum { IMAGE_SIDE = 224, TOKEN_COUNT = 128, VOCABULARY = 30522 };

/* From x[batch, 3, IMAGE_SIDE, IMAGE_SIDE], with BatchNorm folded into the convolutions. */
weft_error *resnet50_create(weft_model **model);
/* From input_ids, attention_mask and token_type_ids, each [batch, TOKEN_COUNT]. */
weft_error *minilm_create(weft_model **model);

/* Uniform between -1 and 1. */
double random_real(uint64_t *state);

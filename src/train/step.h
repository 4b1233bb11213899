/* Runs the passes: a step of training, and an evaluation.
 *
 * A step follows from the state, the seed and its own number alone, which is what lets a job resume
 * exactly. Moments and sums are written over their own inputs. weft.h forbids such overlap, but it
 * is safe here: each element is read only by what computes its next value. */
#pragma once

#include "src/train/dataset.h"

/* Frees the passes. Each is built again when it is next needed. */
void passes_close(weft_trainer *trainer);
/* The prediction's shape for the first rows of a data set. */
weft_error *pass_probe(weft_trainer *trainer, dataset *set, int64_t rows, weft_shape *prediction);

/* A dry run that has a prediction (sched/predict/prediction.h). It takes the same way through
 * stages, regions and tapes as a real run, but gives its calls to the prediction instead of the
 * executor. Its tensors have no elements, apart from small constants that may steer a loop. */
#pragma once

#include "sched/interp/interpreter.h"

/* As runtime_call, for a callable that has its plan. No tape records it. */
weft_error *predicted_call(runtime *runtime, callable *callable, const value *inputs,
                           value *outputs);
/* If the slot is an output of the model, makes the tensor that stands for the caller's memory. */
weft_error *predicted_target(runtime *runtime, size_t slot, const node *output, tensor **created);
/* Sets how often what follows happens, and has each backward pass count its steps as often. */
weft_error *predicted_set_repeats(runtime *runtime, double repeats);

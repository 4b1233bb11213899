/* From a model to messages. Each starts as a copy of the one that it was read from, if any, so that
 * the fields that weft does not understand are kept. */
#pragma once

#include "onnx/message.h"

/* The messages share strings, arrays and other messages with the model. NULL when out of memory. */
Onnx__Model *compose_model(arena *arena, const weft_model *model);
Onnx__Tensor *compose_tensor(arena *arena, const model_tensor *tensor);

/* A tensor's elements, from and to whichever field of its message holds them. */
#pragma once

#include "onnx/message.h"

/* The bytes that a tensor takes in a file; 0 for a type that weft lacks. */
size_t tensor_packed_size(weft_dtype dtype, const weft_shape *shape);
weft_error *tensor_read_shape(const Onnx__Tensor *message, weft_shape *shape);
weft_error *tensor_read(weft_model *model, const Onnx__Tensor *message, model_tensor **tensor);
/* False when out of memory. */
bool tensor_compose_elements(arena *arena, const model_tensor *tensor, Onnx__Tensor *message);

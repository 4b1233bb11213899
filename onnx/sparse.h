/* Sparse tensors, whose indices a file gives either as row-major places or as coordinates. */
#pragma once

#include "onnx/message.h"

weft_error *sparse_read(weft_model *model, const Onnx__SparseTensor *message,
                        model_tensor **tensor);
/* NULL when out of memory. */
Onnx__SparseTensor *sparse_compose(arena *arena, const model_tensor *tensor);

/* Tensors whose bytes lie in other files. A model must not be able to name a file elsewhere on the
 * machine, whose contents it could then give out as its result. */
#pragma once

#include "onnx/message.h"

/* Maps the data file that a tensor names, and points the tensor's `raw` into it. */
weft_error *external_attach(weft_model *model, Onnx__Tensor *tensor);

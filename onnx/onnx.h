/* Reading and writing ONNX files. Errors start with the file's path. */
#ifndef WEFT_ONNX_ONNX_H
#define WEFT_ONNX_ONNX_H

#include "graph/model.h"

/* Large tensors stay in their files, which the model keeps mapped. */
weft_error *onnx_read_model(const char *path, weft_model **model);
weft_error *onnx_write_model(const weft_model *model, const char *path);
/* Reads one TensorProto into memory that weft_tensor_free frees. */
weft_error *onnx_read_tensor(const char *path, weft_tensor *tensor);

#endif

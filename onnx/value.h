/* A .pb file: one tensor, sequence or optional. */
#pragma once

#include "base/files/draft.h"

/* A .pb file, which holds a TensorProto unless `port` (or NULL) is a sequence or an optional. What
 * is read is for weft_tensor_free to free. What is written is taken to be valid. */
weft_error *onnx_read_value(const char *path, const weft_port *port, weft_tensor *value);
weft_error *onnx_write_value(file_draft *draft, const weft_port *port, const weft_tensor *value);

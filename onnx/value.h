/* A .pb file: one tensor, sequence or optional. */
#pragma once

#include "base/files/draft.h"

/* The file holds a TensorProto, unless `port` is given and is a sequence or an optional. The caller
 * frees what is read with weft_tensor_free. A value that is written must be valid. */
weft_error *onnx_read_value(const char *path, const weft_port *port, weft_tensor *value);
weft_error *onnx_write_value(file_draft *draft, const weft_port *port, const weft_tensor *value);

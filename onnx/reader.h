/* From messages to a model, which goes on using their strings and arrays. */
#pragma once

#include "graph/model/model.h"

/* Large tensors stay in their files, which the model keeps mapped. `data_folders` is as for
 * weft_model_load_with, or NULL. */
weft_error *onnx_read_model(const char *path, const char *const *data_folders, weft_model **model);
weft_error *onnx_read_model_bytes(const void *bytes, size_t size, weft_model **model);

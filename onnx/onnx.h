/* Reading and writing ONNX files. Errors start with the file's path. */
#pragma once

#include "base/file.h"
#include "graph/model/model.h"

/* Large tensors stay in their files, which the model keeps mapped. `data_folders` is as for
 * weft_model_load_with, or NULL. */
weft_error *onnx_read_model(const char *path, const char *const *data_folders, weft_model **model);
weft_error *onnx_read_model_bytes(const void *bytes, size_t size, weft_model **model);
/* Tensors that were external go to PATH.data, and so do all large ones if the file would otherwise
 * pass the format's limit of 2 GiB. For a symbolic link, PATH is where it leads. */
weft_error *onnx_write_model(const weft_model *model, const char *path);
/* The same with a lower limit. */
weft_error *onnx_write_model_within(const weft_model *model, const char *path, size_t limit);
/* A .pb file, which holds a TensorProto unless `port` (or NULL) is a sequence or an optional. What
 * is read is for weft_tensor_free to free. What is written is taken to be valid. */
weft_error *onnx_read_value(const char *path, const weft_port *port, weft_tensor *value);
weft_error *onnx_write_value(file_draft *draft, const weft_port *port, const weft_tensor *value);

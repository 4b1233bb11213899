/* onnx/ reads and writes ONNX files, through protobuf-c and onnx/schema.proto.
 *
 * To read, onnx/message.h maps a file and unpacks its skeleton, a copy without the weights
 * (onnx/skeleton.h), and onnx/external.h maps its data files. This module then makes a model of the
 * messages, whose strings and arrays the model goes on using. To write, onnx/compose.h makes
 * messages of a model, and onnx/writer.h saves them. onnx/tensor.h and onnx/sparse.h convert
 * tensors both ways, onnx/value.h has .pb files, and onnx/marks.h reads exporters' metadata. */
#pragma once

#include "graph/model/model.h"

/* Large tensors stay in their files, which the model keeps mapped. `data_folders` is as for
 * weft_model_load_with, or NULL. */
weft_error *onnx_read_model(const char *path, const char *const *data_folders, weft_model **model);
weft_error *onnx_read_model_bytes(const void *bytes, size_t size, weft_model **model);

/* Writes a model's messages, and decides which tensors go to a data file.
 *
 * Both files are drafts until they are whole, and then replace the old ones by name. So a model can
 * be saved over the very files that it has mapped. */
#pragma once

#include "graph/model/model.h"

/* Tensors that were external go to PATH.data, and so do all large ones if the file would otherwise
 * pass the format's limit of 2 GiB. For a symbolic link, PATH is where it leads. */
weft_error *onnx_write_model(const weft_model *model, const char *path);
/* Does onnx_write_model with a lower limit than 2 GiB, for tests. */
weft_error *onnx_write_model_within(const weft_model *model, const char *path, size_t limit);

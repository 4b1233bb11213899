/* Writes a model's messages, and decides which tensors go to a data file.
 *
 * Both files are drafts until they are whole, and then replace the old ones by name. So a model can
 * be saved over the very files that it has mapped. */
#pragma once

#include "graph/model/model.h"

/* Does weft_model_save for a file of at most `limit` bytes; tests lower the format's own 2 GiB.
 * Tensors that were external go to PATH.data, and so do all large ones if the file would otherwise
 * pass the limit. For a symbolic link, PATH is where it leads. */
weft_error *onnx_write_model_within(const weft_model *model, const char *path, size_t limit);

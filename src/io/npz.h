/* NumPy's .npz format: a zip archive of .npy files. Nothing is unpacked to disk. */
#pragma once

#include "src/io/tensor_file.h"

weft_error *npz_read(const char *path, archive *archive);
weft_error *npz_write(file_draft *draft, const weft_binding *tensors, size_t count);

/* NumPy's .npy format. Errors start with the file's path. */
#ifndef WEFT_SRC_NPY_H
#define WEFT_SRC_NPY_H

#include "base/file.h"

/* Reads from start to end, so the file may be a pipe. The caller frees the tensor. */
weft_error *npy_read(const char *path, weft_tensor *tensor);
weft_error *npy_write(file_draft *draft, const weft_tensor *tensor);

#endif

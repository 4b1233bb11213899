/* What the public functions share in handling a caller's tensors. */
#ifndef WEFT_SRC_TENSOR_H
#define WEFT_SRC_TENSOR_H

#include "base/error.h"

/* Fails on a type that weft lacks, a shape that cannot be, or missing data. */
weft_error *tensor_check(const weft_tensor *tensor);

#endif

/* What the public functions share in handling a caller's tensors. */
#ifndef WEFT_SRC_TENSOR_H
#define WEFT_SRC_TENSOR_H

#include "base/strings.h"

/* Fails on a type that weft lacks, a shape that cannot be, or missing data. */
weft_error *tensor_check(const weft_tensor *tensor);
/* The same, but a sequence or an empty optional will do. */
weft_error *value_check(const weft_tensor *value);
/* A file may hold any byte but zero for true, and the kernels rely on 1. */
void tensor_normalize_bools(weft_tensor *tensor);

#endif

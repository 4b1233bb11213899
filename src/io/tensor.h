/* What the public functions share in handling a caller's tensors. */
#pragma once

#include "base/strings.h"

/* Fails on a type that weft lacks, a shape that cannot be, or missing data. */
weft_error *tensor_check(const weft_tensor *tensor);
/* The same, but a sequence or an empty optional will do. */
weft_error *value_check(const weft_tensor *value);
/* For before and after a use of a model (or NULL) and of tensors that may be mapped. Takes the
 * error so far, or NULL. That of a file which has changed replaces it, as its likely cause. */
weft_error *files_check(const weft_model *model, const weft_binding *tensors, size_t count,
                        weft_error *error);
/* A file may hold any byte but zero for true, and the kernels rely on 1. */
void tensor_normalize_bools(weft_tensor *tensor);

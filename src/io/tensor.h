/* Tensors in the caller's memory. tensor.c allocates and converts them for weft.h, and offers these
 * checks to the other public functions. */
#pragma once

#include "base/strings.h"

/* Fails on a type that weft lacks, or a shape that cannot be. */
weft_error *tensor_check_layout(const weft_tensor *tensor);
/* As tensor_check_layout, but also fails on missing data. */
weft_error *tensor_check(const weft_tensor *tensor);
/* As tensor_check, but also accepts a sequence, a sparse matrix or an empty optional. */
weft_error *value_check(const weft_tensor *value);
/* Fails if a mapped file of the model (which may be NULL) or of a tensor has changed. Call it
 * before and after using them. It takes the error so far, or NULL; a changed file replaces that
 * error, as its likely cause. */
weft_error *files_check(const weft_model *model, const weft_binding *tensors, size_t count,
                        weft_error *error);
/* A file may hold any byte but zero for true, and the kernels rely on 1. */
void tensor_normalize_bools(weft_tensor *tensor);

/* Comparing a result with what was expected. */
#pragma once

#include "weft.h"

/* A real element may be off by absolute + relative * |expected|. */
typedef struct tolerance {
    double relative, absolute;
} tolerance;

/* The tolerance of ONNX's own tests. */
#define ONNX_TOLERANCE ((tolerance){.relative = 1e-3, .absolute = 1e-7})

/* NULL if the tensors agree, or else how they differ, for the caller to free. Types, shapes,
 * integers and infinities must be equal, and NaN equals NaN. */
char *compare_tensors(const weft_tensor *expected, const weft_tensor *got, tolerance tolerance);

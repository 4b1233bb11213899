/* The real types of the libraries' operands. The libraries compute in double, and round once. */
#pragma once

#include <library_types.h>
#include <stddef.h>
#include <stdint.h>

/* The types are CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F and CUDA_R_64F. Any other is a misuse. */
size_t real_size(cudaDataType type);
double real_load(cudaDataType type, const void *elements, int64_t index);
void real_store(cudaDataType type, void *elements, int64_t index, double value);
/* A factor as tensor cores read a float32, with 10 bits after the point. */
double real_as_tf32(double value);
double real_dot(const double *a, const double *b, int64_t count);

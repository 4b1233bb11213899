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
/* NVIDIA's libraries do not promise that ReLU keeps a NaN. So that callers meet both cases, here it
 * does so for a result of any type but bfloat16. */
double real_relu(cudaDataType type, double value);
/* When the stand-in only counts, gives a ReLU's first result what a NaN would become. A caller that
 * probes for that then makes the launches that it would make otherwise. */
void real_show_relu(cudaDataType type, void *result);

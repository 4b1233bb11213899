/* Compiling CUDA source with NVRTC, which needs neither a device nor the driver. */
#pragma once

#include "base/error.h"

/* `architecture` is a compute capability, such as 90 for 9.0. The result is machine code, or PTX
 * for a device that is newer than the compiler. The caller frees it with memory_free. */
weft_error *cuda_compile(const char *source, int architecture, void **binary, size_t *size);
/* NVRTC's version, such as 1300 for 13.0. */
int cuda_compiler_version(void);

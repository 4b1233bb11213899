/* The lists of CPU kernels that the registry joins. */
#ifndef WEFT_CODELETS_CPU_LISTS_H
#define WEFT_CODELETS_CPU_LISTS_H

#include "codelets/kernel.h"

extern kernel_list reference_kernels;

#endif

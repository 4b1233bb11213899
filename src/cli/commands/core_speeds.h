/* Quick measurements of one core of this machine, by which `weft plan --ranks` scales its prices.
 */
#pragma once

#include "weft.h"

/* In a float32 matrix product that fits the cache. */
weft_error *core_measure_flops(double *flops_per_second);
/* Read and written together, in one pass over an array that does not. */
weft_error *core_measure_bytes(double *bytes_per_second);

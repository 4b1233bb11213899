/* Triangular solves with many right-hand sides, at the speed of weft's own product.
 *
 * A panel of the solution is solved a few rows at a time. The rows that are known already are the
 * packed operand of the product that the next ones need. */
#pragma once

#include "codelets/cpu/gemm/microkernel.h"

size_t substitute_scratch_bytes(const microkernel *micro, matrix a);
/* Solves a x = b. `result` gets x, dense and row by row. */
void substitute_by_panels(const microkernel *micro, matrix a, bool upper, bool unit, matrix b,
                          void *result, void *scratch);

/* A float32 product with constant weights, in two thirds of the multiplications.
 *
 * Winograd's identity, a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1, trades a multiplication
 * for two additions: the last two products are summed once for each row and for each column. Where
 * a processor's adders are separate from its multipliers, they would otherwise be idle. Pairing
 * two terms in three keeps both kinds busy.
 *
 * The identity adds elements of the two matrices, so it is accurate only if those are of one size.
 * So rows, columns and terms are first scaled by powers of two. Weights and rows that stay
 * uneven after that, or are not finite, are multiplied plainly.
 * A row's result depends on that row alone. */
#ifndef WEFT_CODELETS_CPU_PAIRED_H
#define WEFT_CODELETS_CPU_PAIRED_H

#include "codelets/cpu/product.h"

/* Whether pairing is faster on this processor. The functions below need only AVX-512. */
bool paired_pays(weft_dtype dtype, vector_level level, int64_t depth, int64_t columns);

size_t paired_bytes(int64_t depth, int64_t columns);
void paired_pack(void *packed, matrix b);

size_t paired_scratch_bytes(int64_t rows, int64_t depth);
/* result = a b, then the epilogue. */
void paired_multiply(matrix a, const void *packed, target result, void *scratch);

#endif

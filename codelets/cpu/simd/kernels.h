/* The SIMD kernels of every primitive but maps, products and linear algebra. They walk over a step
 * (walk.h), know no element type, and leave the arithmetic to the inner loops of loops.h.
 *
 * These functions make up the entries that codelets/cpu/loops/level.h lists for each vector level.
 * sort.c, which needs no vector loops, has a list of its own.
 *
 * An attention has a state of its own, which memory_free releases. The state of every
 * other kernel is the typed_loops of its step's type. */
#pragma once

#include "codelets/cpu/simd/loops.h"
#include "codelets/kernel.h"

/* attention.c */
weft_error *simd_prepare_attention(const step *step, kernel_setup *setup, const level_loops *loops,
                                   vector_level level);
weft_error *simd_attention(const kernel_call *call);

/* move.c */
weft_error *simd_copy(const kernel_call *call);
weft_error *simd_concat(const kernel_call *call);
weft_error *simd_embed(const kernel_call *call);
weft_error *simd_gather(const kernel_call *call);
weft_error *simd_scatter(const kernel_call *call);

/* reduce.c */
weft_error *simd_reduce(const kernel_call *call);
weft_error *simd_prefix(const kernel_call *call);
/* Argreduce, softmax and normalize. */
weft_error *simd_rows(const kernel_call *call);

/* window.c */
weft_error *simd_pool(const kernel_call *call);
weft_error *simd_unfold(const kernel_call *call);
weft_error *simd_fold(const kernel_call *call);

/* The element of an operand that lies `offset` elements from its first. */
static inline void *element_at(const void *data, int64_t offset, int64_t size)
{
    return (char *)data + offset * size;
}

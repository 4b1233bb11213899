/* A template: the micro-kernels of one vector level, named by LEVELLED(), for all types. It needs
 * the functions' TARGET attribute, the vector type WORDS that partial.h has for the level, the
 * PANEL_VECTORS in a full panel's row, the list of register BLOCKS, and the FUSED multiply-add.
 * That is spelled out because a compiler fuses a product with a sum only where it sees fit, and a
 * result must have the same bits in blocks of every shape, and in codelets/cpu/tiny/. */

#define T float
#define BITS int32_t
#define MULTIPLY_ADD FUSED(ps)
#define TYPED(name) LEVELLED(name##_float32)
#include "codelets/cpu/gemm/microkernel_typed.h"

#define T double
#define BITS int64_t
#define MULTIPLY_ADD FUSED(pd)
#define TYPED(name) LEVELLED(name##_float64)
#include "codelets/cpu/gemm/microkernel_typed.h"

#define T int32_t
#define BITS int32_t
#define MULTIPLY_ADD UNFUSED
#define TYPED(name) LEVELLED(name##_int32)
#include "codelets/cpu/gemm/microkernel_typed.h"

#define T int64_t
#define BITS int64_t
#define MULTIPLY_ADD UNFUSED
#define TYPED(name) LEVELLED(name##_int64)
#include "codelets/cpu/gemm/microkernel_typed.h"

static const microkernel *const LEVELLED(microkernels)[DTYPE_LIMIT] = {
    [WEFT_FLOAT32] = &LEVELLED(microkernel_float32),
    [WEFT_FLOAT64] = &LEVELLED(microkernel_float64),
    [WEFT_INT32] = &LEVELLED(microkernel_int32),
    [WEFT_INT64] = &LEVELLED(microkernel_int64),
};

#undef LEVELLED
#undef FUSED
#undef TARGET
#undef WORDS
#undef PANEL_VECTORS
#undef BLOCKS

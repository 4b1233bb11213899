/* A template: the tile routines of one vector level, named by LEVELLED(), for all types. It needs
 * the functions' TARGET attribute, VECTOR_BYTES, and PANEL_VECTORS, which is 2 or 4. */

#define T float
#define BITS int32_t
#define TYPED(name) LEVELLED(name##_float32)
#include "codelets/cpu/gemm/microkernel_typed.h"

#define T double
#define BITS int64_t
#define TYPED(name) LEVELLED(name##_float64)
#include "codelets/cpu/gemm/microkernel_typed.h"

#define T int32_t
#define BITS int32_t
#define TYPED(name) LEVELLED(name##_int32)
#include "codelets/cpu/gemm/microkernel_typed.h"

#define T int64_t
#define BITS int64_t
#define TYPED(name) LEVELLED(name##_int64)
#include "codelets/cpu/gemm/microkernel_typed.h"

static const tile_routines *const LEVELLED(routines)[DTYPE_LIMIT] = {
    [WEFT_FLOAT32] = &LEVELLED(routines_float32),
    [WEFT_FLOAT64] = &LEVELLED(routines_float64),
    [WEFT_INT32] = &LEVELLED(routines_int32),
    [WEFT_INT64] = &LEVELLED(routines_int64),
};

#undef LEVELLED
#undef TARGET
#undef VECTOR_BYTES
#undef PANEL_VECTORS

/* A template: the transform's loops at one vector level, under the name LOOPS. The file that
 * includes it also defines the lanes of each type, and MULTIPLY_ADD for vectors of T. */
#include <math.h>

#include "codelets/cpu/fft/plan.h"

#define PASTE(first, second) first##_##second
#define JOIN(first, second) PASTE(first, second)
#define TYPED(name) JOIN(name, T)

/* For a function whose constant arguments must reach its loops, so that they unroll. */
#define SPECIALISED static inline __attribute__((always_inline))
#define FOR_LANES(lane) _Pragma("GCC unroll 16") for (int lane = 0; lane < LANES; lane++)
/* Unrolls a loop of the fixed radices whole. */
#define UNROLLED(i, count) _Pragma("GCC unroll 5") for (int i = 0; i < (count); i++)

/* The list f(0, n), f(1, n), ... with an item for each lane. */
#define LIST_2(f, i, n) f(i, n), f((i) + 1, n)
#define LIST_4(f, i, n) LIST_2(f, i, n), LIST_2(f, (i) + 2, n)
#define LIST_8(f, i, n) LIST_4(f, i, n), LIST_4(f, (i) + 4, n)
#define LIST_16(f, i, n) LIST_8(f, i, n), LIST_8(f, (i) + 8, n)
#define LANE_LIST(f, n) JOIN(LIST, LANES)(f, 0, n)

/* The vector whose lane i is lane f(i, n) of a and b, end to end. */
#ifdef __clang__
#define SHUFFLE(a, b, f, n) __builtin_shufflevector(a, b, LANE_LIST(f, n))
#else
#define SHUFFLE(a, b, f, n) __builtin_shuffle(a, b, (TYPED(mask)){LANE_LIST(f, n)})
#endif

#define T float
#define INTEGER int32_t
#define LANES FLOAT_LANES
#include "codelets/cpu/fft/typed.h"

#define T double
#define INTEGER int64_t
#define LANES DOUBLE_LANES
#include "codelets/cpu/fft/typed.h"

const fft_loops LOOPS[2] = {
    {FLOAT_LANES, sizeof(vector_float), load_float, transform_float, store_float},
    {DOUBLE_LANES, sizeof(vector_double), load_double, transform_double, store_double}};

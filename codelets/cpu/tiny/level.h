/* The routines of one vector level. baseline.c, avx2.c and avx512.c define LEVEL_NAME and
 * VECTOR_BYTES, and include this file. */
#include <float.h>
#include <tgmath.h>

#include "codelets/cpu/linalg/factor.h"
#include "codelets/cpu/tiny/tiny.h"

#define PASTE(first, second) first##_##second
#define JOIN(first, second) PASTE(first, second)
#define TYPED(name) JOIN(name, TYPE_NAME)
#define EACH_LANE(lane) _Pragma("GCC unroll 16") for (int lane = 0; lane < LANES; lane++)

#define T float
#define EPSILON FLT_EPSILON
#define TYPE_NAME float32
#include "codelets/cpu/tiny/routines.h"

#define T double
#define EPSILON DBL_EPSILON
#define TYPE_NAME float64
#include "codelets/cpu/tiny/routines.h"

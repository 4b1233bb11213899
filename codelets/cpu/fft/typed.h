/* The transform's loops for one type. level.h includes this after defining T, an INTEGER of its
 * size, and LANES. */

typedef T TYPED(vector) __attribute__((vector_size(LANES * sizeof(T))));
typedef INTEGER TYPED(mask) __attribute__((vector_size(LANES * sizeof(T))));
#define VECTOR TYPED(vector)

#define SAME(lane, value) (value)
#define SPLAT(value) ((VECTOR){LANE_LIST(SAME, value)})

#include "codelets/cpu/fft/butterfly.h"
#include "codelets/cpu/fft/lanes.h"

#undef INTEGER
#undef LANES
#undef T

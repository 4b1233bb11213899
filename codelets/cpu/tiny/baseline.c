/* The routines on tiny matrices for any processor. */
#define LEVEL_NAME baseline
#define VECTOR_BYTES 16
#include "codelets/cpu/tiny/level.h"

/* codelets/cpu/tiny/ has the kernels for batches of tiny matrices: products, factorisations and
 * solves. Each lane of a vector holds one matrix, so the loops are the textbook's, on vectors. No
 * lane depends on another, and so a matrix has the same bits wherever its batch is cut.
 *
 * tiny.c walks the batch. routines.h has the arithmetic, as a template that level.h compiles for
 * each type, once for each vector level. A matrix that fails there goes through
 * codelets/cpu/linalg/ alone, which says why. */
#pragma once

#include "codelets/cpu/gemm/matrix.h"

enum {
    /* In a product. With more, codelets/cpu/gemm/ fills its vectors from one matrix. */
    TINY_MULTIPLICATIONS = 6 * 6 * 6,
    MOST_LANES = 16
};

/* Whether a panel or a product is for these kernels, however long its batch is. */
bool step_is_tiny(const step *step);

/* One input of a few matrices. Lanes beyond the batch's end repeat its last matrix. */
typedef struct lane_input {
    matrix first; /* for the shape and the strides */
    const void *data[MOST_LANES];
} lane_input;

/* Leaves the results in the first vectors of `room`, row by row. Returns a bit for each lane that
 * has failed. */
typedef uint32_t tiny_routine(const step *step, const lane_input *inputs, void *room);

typedef struct tiny_routines {
    int lanes;
    /* Copies the first `count` lanes of so many vectors to consecutive matrices. */
    void (*store)(void *result, const void *room, int64_t length, int count);
    tiny_routine *by_primitive[PRIMITIVE_COUNT];
} tiny_routines;

extern const tiny_routines baseline_tiny_float32, baseline_tiny_float64, avx2_tiny_float32,
    avx2_tiny_float64, avx512_tiny_float32, avx512_tiny_float64;

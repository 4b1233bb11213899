/* The innermost loops of weft's own matrix product, for each type and vector level. */
#pragma once

#include "codelets/cpu/gemm/matrix.h"

#define TILE_DTYPES (DTYPES_REAL | DTYPE_BIT(WEFT_INT32) | DTYPE_BIT(WEFT_INT64))

/* A tile of the result stays in registers while it is summed. */
enum { TILE_ROWS = 6, MAX_PANEL_WIDTH = 64 };

/* A panel is a few columns of the right operand: dense, aligned, and padded with zeros to a whole
 * number of vectors. */
typedef struct panel_product {
    matrix a;
    const char *panel;
    target result;
    bool accumulate;  /* adds to what the result holds */
    const char *next; /* the panel that follows, which is fetched meanwhile */
} panel_product;

/* Dense rows of whole vectors, as many as `a` has: x becomes the solution of a x = x - sums. */
typedef struct small_solve {
    matrix a;
    bool upper, unit;
    char *x;
    const char *sums;
    int64_t width;
} small_solve;

typedef struct tile_routines {
    int64_t lanes;       /* elements in a vector */
    int64_t panel_width; /* at most, in elements */
    /* result = a * panel, then the epilogue */
    void (*multiply)(const panel_product *product);
    /* The epilogue alone, in place. */
    void (*finish)(const target *result);
    /* One row of the result: the sum of inputs[i] * weights[i], by element, then the epilogue. */
    void (*blend)(const target *result, const char *const *inputs, const char *const *weights,
                  int64_t count);
    void (*substitute)(const small_solve *solve);
} tile_routines;

/* For a type in TILE_DTYPES, and a level that the processor has. */
const tile_routines *tile_routines_for(weft_dtype dtype, vector_level level);

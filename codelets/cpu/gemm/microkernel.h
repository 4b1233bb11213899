/* The micro-kernel: the innermost loops of matrix products, convolutions, attention and triangular
 * solves, for each element type and vector level.
 *
 * It multiplies a left operand, which it reads where it lies, by a panel. A panel is a few columns
 * of the right operand, packed: dense, aligned, and padded with zeros to whole vectors. The sums
 * of a few rows, a register block, stay in registers until the epilogue has been applied. */
#pragma once

#include "codelets/cpu/gemm/matrix.h"

#define MICROKERNEL_DTYPES (DTYPES_REAL | DTYPE_BIT(WEFT_INT32) | DTYPE_BIT(WEFT_INT64))

enum {
    REGISTER_ROWS = 6, /* in a register block, where the panel has its full width */
    MAX_PANEL_WIDTH = 64,
    CACHE_LINE = 64,
    /* The length of the sums in one product, so that its panel and the next stay in the cache. */
    BLOCK_DEPTH_BYTES = 2048
};

/* Memory that a product fetches into the second-level cache while it runs, for a later one. */
typedef struct lookahead {
    const char *data;
    int64_t bytes;
} lookahead;

/* A left operand that is no matrix in memory, as a convolution's patches are not. Each of its rows
 * is `segments` runs of terms. Run s of row r starts `offset` elements after
 * sources[s * pitch + r]. */
typedef struct indirection {
    const char *const *sources;
    int64_t segments, pitch, offset;
} indirection;

/* result = a * panel, then the epilogue. The residual may be the result's own memory. */
typedef struct panel_product {
    matrix a;
    const char *panel;
    target result;
    bool accumulate; /* adds to what the result holds */
    lookahead ahead;
    /* If this has sources, `a` gives only the length and the stride of each run. */
    indirection indirect;
} panel_product;

/* Replaces x by the solution of a x = x - sums, where `a` is triangular. x and `sums` are dense,
 * with as many rows as `a` and a width of whole vectors. */
typedef struct small_solve {
    matrix a;
    bool upper, unit;
    char *x;
    const char *sums;
    int64_t width;
} small_solve;

typedef struct microkernel {
    int64_t lanes;       /* elements in a vector; a power of two */
    int64_t panel_width; /* at most, in elements */
    void (*multiply)(const panel_product *product);
    /* Applies the epilogue alone, in place. */
    void (*finish)(const target *result);
    /* One row of the result: the sum of inputs[i] * weights[i], by element, then the epilogue. */
    void (*blend)(const target *result, const char *const *inputs, const char *const *weights,
                  int64_t count);
    void (*substitute)(const small_solve *solve);
} microkernel;

/* The type must be in MICROKERNEL_DTYPES, and the processor must have the level. */
const microkernel *microkernel_for(weft_dtype dtype, vector_level level);

/* Rounds a number of elements up to whole vectors. */
static inline int64_t whole_vectors(const microkernel *micro, int64_t count)
{
    return (count + micro->lanes - 1) & -micro->lanes;
}

/* The width of the first panel of a matrix with so many columns. */
static inline int64_t panel_width_for(const microkernel *micro, int64_t columns)
{
    return columns < micro->panel_width ? whole_vectors(micro, columns) : micro->panel_width;
}

/* Packs a matrix as panels that follow each other, of which only the last can be narrower. They
 * have `depth` rows, and `from` fills those from `row` on. */
void panels_pack(const microkernel *micro, void *panels, int64_t depth, int64_t row, matrix from);
/* How many of a panel's `rows` make one part for a packer, if a row has `cell_bytes` a column. */
int64_t panel_part_rows(const microkernel *micro, int64_t rows, int64_t cell_bytes);
/* A key for kernel_setup's `pack`, which tells the panels of one vector level from another's. */
digest panels_layout(const microkernel *micro, const char *name);

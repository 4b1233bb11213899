/* Matmuls and convolutions seen as plain matrix products, for the kernels that compute them so. */
#pragma once

#include "codelets/kernel.h"

/* A view of someone else's memory. Strides are in elements. */
typedef struct matrix {
    const char *data;
    int64_t item; /* an element's bytes */
    int64_t rows, columns;
    int64_t row_stride, column_stride;
} matrix;

/* The part of the result that one product writes, and the epilogue's operands for that part. */
typedef struct target {
    char *data;
    int64_t item;
    int64_t rows, columns;
    int64_t row_stride; /* the residual's too */
    const char *bias, *residual;
    bool relu;
} target;

/* The last two axes of an operand, at the given place along all the others. */
matrix operand_matrix(const operand *operand, const void *data, int64_t batch);
/* The whole result, with a row for each place along all axes but the last. */
target call_target(const kernel_call *call);
/* Copies `from` into rows that start `row_stride` elements apart. */
void matrix_copy(void *to, int64_t row_stride, matrix from);

/* A block is cut short where the whole ends. */
static inline matrix matrix_block(matrix whole, int64_t row, int64_t rows, int64_t column,
                                  int64_t columns)
{
    whole.data += (row * whole.row_stride + column * whole.column_stride) * whole.item;
    whole.rows = min_int(rows, whole.rows - row);
    whole.columns = min_int(columns, whole.columns - column);
    return whole;
}

static inline target target_block(target whole, int64_t row, int64_t rows, int64_t column,
                                  int64_t columns)
{
    int64_t offset = (row * whole.row_stride + column) * whole.item;
    whole.data += offset;
    if (whole.residual)
        whole.residual += offset;
    if (whole.bias)
        whole.bias += column * whole.item;
    whole.rows = min_int(rows, whole.rows - row);
    whole.columns = min_int(columns, whole.columns - column);
    return whole;
}

static inline target target_without_epilogue(target result)
{
    return (target){result.data, result.item, result.rows, result.columns, result.row_stride};
}

/* The length of nearly equal blocks, in whole units, and no longer than `most`. */
static inline int64_t even_block(int64_t length, int64_t most, int64_t unit)
{
    return divide_up(divide_up(length, divide_up(length, most)), unit) * unit;
}

static inline matrix matrix_transposed(matrix a)
{
    return (matrix){a.data, a.item, a.columns, a.rows, a.column_stride, a.row_stride};
}

static inline matrix dense_matrix(const void *data, int64_t item, int64_t rows, int64_t columns)
{
    return (matrix){data, item, rows, columns, columns, 1};
}

/* A conv step, with axes of length 1 in front to make MAX_SPATIAL of them. For each group it is
 * the product of the patches, [positions, depth], and the weights, [depth, outputs]. */
typedef struct convolution {
    window window;
    int64_t places[MAX_SPATIAL];      /* of x */
    int64_t counts[MAX_SPATIAL];      /* of the window's positions */
    int64_t tap_strides[MAX_SPATIAL]; /* of w */
    int64_t item;
    int64_t groups;
    int64_t inputs, outputs; /* channels of one group */
    int64_t positions;       /* in all images */
    int64_t taps;
    int64_t depth; /* taps * inputs */
} convolution;

/* Where a window stands. */
typedef struct position {
    int64_t image;
    int64_t at[MAX_SPATIAL];
} position;

/* A pool counts as a depthwise convolution. */
convolution convolution_of(const step *step);
/* Whether each output channel reads just the input channel of its own number. */
bool convolution_is_depthwise(const step *step);
bool convolution_mixes_channels(const step *step); /* the opposite */
/* Whether x, as it lies, is the matrix of patches. */
bool convolution_is_pointwise(const convolution *conv);
/* The weights of one tap for all groups: [inputs, groups * outputs]. */
matrix convolution_tap(const convolution *conv, const operand *weights, const void *data,
                       int64_t tap);
/* A pack_function whose context is the step. It gives [taps, channels]. */
weft_error *convolution_pack_depthwise(const void *plain, void *packed, void *context);

/* A block of one group's patches, which is cut short where they end. */
typedef struct patch_block {
    int64_t group;
    int64_t row, rows;
    int64_t column, columns;
} patch_block;

/* The block as a view of x if the convolution is pointwise, and otherwise gathered in `room`. */
matrix convolution_patches(const convolution *conv, const void *x, patch_block block, void *room);

static inline void position_advance(position *position, const convolution *conv)
{
    for (int axis = MAX_SPATIAL - 1; axis >= 0; axis--) {
        if (++position->at[axis] < conv->counts[axis])
            return;
        position->at[axis] = 0;
    }
    position->image++;
}

/* The place in x that a tap reads along one axis. It may lie outside. */
static inline int64_t position_place(const position *position, const convolution *conv, int axis,
                                     int64_t tap)
{
    const window *window = &conv->window;
    return position->at[axis] * window->stride[axis] + tap * window->dilation[axis] -
           window->pad[axis];
}

/* The number of the first pixel in the line of x that two leading taps read; -1 for padding. */
static inline int64_t position_line(const position *position, const convolution *conv,
                                    int64_t plane_tap, int64_t line_tap)
{
    int64_t plane = position_place(position, conv, 0, plane_tap);
    int64_t line = position_place(position, conv, 1, line_tap);
    if (plane < 0 || plane >= conv->places[0] || line < 0 || line >= conv->places[1])
        return -1;
    return ((position->image * conv->places[0] + plane) * conv->places[1] + line) * conv->places[2];
}

/* The second operand in a kernel's own layout: packed once if it is constant, and otherwise into
 * the call's scratch. Sets `*packed` to NULL in the second case. */
weft_error *weights_prepare(const step *step, kernel_setup *setup, digest layout, size_t bytes,
                            pack_function *fill, void *context, const void **packed);
bool weights_are_packable(const step *step);

/* OpenBLAS and oneDNN choose their instructions once for the whole process, so a session that
 * lowers the vector level must do without them. */
bool library_is_allowed(const kernel_setup *setup);

/* What the host passes to each kernel, by value. C, OpenCL C and CUDA all read this file and lay it
 * out alike. Sizes, strides and offsets count elements, and are below INDEX_LIMIT. */
#ifndef WEFT_CODELETS_GPU_PARAMETERS_H
#define WEFT_CODELETS_GPU_PARAMETERS_H

#ifndef KERNEL
#include <stdint.h>
#endif

/* The host counts full work-groups. Where a device cannot run a program in those, the program is
 * compiled for smaller ones, and GROUP_SPLIT times as many are launched. */
#ifndef GROUP_BITS
#define GROUP_BITS FULL_GROUP_BITS
#endif

enum {
    INDEX_LIMIT = 1 << 30,
    FULL_GROUP_BITS = 8,
    GROUP_SIZE = 1 << GROUP_BITS,
    GROUP_SPLIT = (1 << FULL_GROUP_BITS) / GROUP_SIZE,
    VIEW_AXES = 12,
    WINDOW_AXES = 3,
    MAP_STRIDES = 144,     /* what fits in the 1 KiB of arguments that OpenCL promises */
    PIECEWISE_WORDS = 156, /* likewise */
    TRANSPOSE_BLOCK = 32,
    PRODUCT_BLOCK = 64,
    ATTENTION_RUN = 16 /* the columns of a result that one item of attention_direct.cl sums */
};

/* Devices divide slowly, so the host works out a multiplication that does the same. */
typedef struct divisor {
    uint32_t value, multiplier, shift;
} divisor;

/* Maps an element's row-major number to its offset. */
typedef struct device_view {
    int32_t inner_count; /* of the axes below, which are all but the outermost, innermost first */
    int32_t outer_stride;
    divisor dims[VIEW_AXES - 1];
    int32_t strides[VIEW_AXES - 1];
} device_view;

/* How `count` outputs, each made from `length` terms, are shared out. The terms are cut into parts,
 * and a team of items within one work-group, its lanes, takes one part of one output. */
typedef struct teams {
    uint32_t count, length;
    uint32_t lane_bits;
    uint32_t lanes_adjoin; /* neighbouring items have neighbouring terms, or else outputs */
    uint32_t part_length;
    divisor parts;
} teams;

typedef struct window_axis {
    divisor image, positions, size, stride;
    int32_t dilation, pad;
} window_axis;

/* A sliding window. Its axes are listed from the innermost, and those it lacks have length 1. */
typedef struct sliding {
    window_axis axes[WINDOW_AXES];
    divisor channels, taps;
} sliding;

/* The epilogue of a product. */
typedef struct finish {
    uint32_t has_bias, has_residual, has_relu;
    divisor columns;
} finish;

/* The first error since the host last looked: an index that is out of range for a length, or else a
 * panel's trouble. For a panel, `length` is its order. */
typedef struct fault {
    uint32_t owner; /* 0 for none, INDEX_FAULT, or the `mark` of a panel's launch */
    int32_t tag;
    int64_t index, length;
    /* The complement of the least 4 * pivot + trouble, with the pivots of a batch counted on. */
    uint32_t trouble;
} fault;

enum { INDEX_FAULT = 1, TROUBLE_BITS = 2 };

typedef struct map_parameters {
    uint32_t count;
    int32_t inner_count;
    divisor dims[VIEW_AXES - 1];
    int32_t strides[MAP_STRIDES]; /* by axis from the innermost, then by input */
} map_parameters;

/* For each input in turn, `words` has its offset at the result's first element, which wraps, and
 * its stride along each axis. For each choice, it then has the start and the length of its patch
 * along each axis. */
typedef struct piecewise_parameters {
    uint32_t count;
    divisor dims[VIEW_AXES - 1]; /* all but the first */
    uint32_t words[PIECEWISE_WORDS];
} piecewise_parameters;

typedef struct copy_parameters {
    uint32_t count;
    uint32_t clears; /* writes zeros, and reads nothing */
    device_view to, from;
} copy_parameters;

/* A stack of matrices, where `from` is closest along a column and `to` along a row. */
typedef struct transpose_parameters {
    uint32_t rows, columns;
    divisor row_blocks, column_blocks;
    int32_t to_row, to_column, from_row, from_column;
    device_view to, from; /* of the stack */
} transpose_parameters;

typedef struct gather_parameters {
    uint32_t count;
    int32_t tag, length, stride;
    device_view table, index;
} gather_parameters;

enum { FFT_LOAD, FFT_ROOTS, FFT_PASS, FFT_STORE };

/* One launch of a Fourier transform. Between the load and the store, its lines are dense, of the
 * full length, and have each imaginary part after the real one. */
typedef struct fft_parameters {
    int64_t scale;         /* its first bytes hold a T */
    uint32_t stage, count; /* of items */
    divisor length;
    uint32_t inverse;
    /* A pass joins `radix` transforms of length `joined.value / radix`. */
    uint32_t radix;
    divisor joined;
    /* What is loaded or stored: `kept` elements of each line, with one part or two. */
    divisor kept;
    uint32_t parts, halves_ends;
    int32_t strides[2];
    device_view lines[2];
} fft_parameters;

enum { SCATTER_CLAIM, SCATTER_REPLACE, SCATTER_COMBINE };

typedef struct scatter_parameters {
    uint32_t count;
    int32_t tag, phase, combine;
    int32_t index_length;  /* of the axis that the indices refer to */
    int32_t first, length; /* the part of that axis which the result holds */
    divisor turns, inner;
    device_view index, updates;
} scatter_parameters;

typedef struct csr_parameters {
    int64_t first_entry, first_column;
    uint32_t count, has_wide_indices;
    divisor width;
    int32_t row_stride, column_stride; /* of the factor */
    int32_t value_stride;
} csr_parameters;

typedef struct entry_rows_parameters {
    int64_t first_entry;
    uint32_t count, row_count;
} entry_rows_parameters;

/* For reduce, argreduce, prefix, softmax and normalize. */
typedef struct row_parameters {
    int64_t epsilon; /* its first bytes hold a T */
    int32_t combine;
    uint32_t last, logarithm;
    uint32_t follows_pass; /* an earlier launch has left a value for each part */
    teams teams;
    device_view rows, terms;
} row_parameters;

typedef struct sort_parameters {
    uint32_t count, descends;
    uint32_t run; /* the length of the runs that are sorted already, a power of two */
    divisor length;
    device_view rows;
} sort_parameters;

/* For pool, unfold and fold. */
typedef struct window_parameters {
    uint32_t count;
    uint32_t first_position; /* unfold */
    int32_t combine;         /* pool */
    teams teams;             /* pool */
    sliding window;
} window_parameters;

/* r[h, m, n] = a[h, m, k] b[h, k, n]. In a convolution h is the group, m the position, n the filter
 * within the group, and k the tap and the channel within the group. */
typedef struct product_parameters {
    divisor batch, m, n;
    uint32_t k;
    uint32_t batch_pitch, row_pitch; /* of r */
    device_view a_rows;              /* matmul: over h and m */
    int32_t a_stride;                /* matmul: along k */
    sliding window;                  /* conv */
    divisor group_channels;          /* conv */
    device_view b_columns, b_terms;  /* over h and n, and over k */
    finish finish;

    uint32_t a_terms_adjoin, b_terms_adjoin; /* blocked */
    divisor row_blocks, column_blocks;       /* blocked */
    teams teams;                             /* direct */
} product_parameters;

/* An operand [.., rows, heads, columns] of attention. */
typedef struct heads {
    device_view batch;
    int32_t row_stride, head_stride, column_stride;
} heads;

typedef struct attention_parameters {
    int64_t scale; /* its first bytes hold a T */
    divisor queries, keys, head_count, row_blocks, column_blocks;
    uint32_t count; /* direct: of items */
    uint32_t mends; /* direct: keeps what a library has computed, where that can be trusted */
    uint32_t depth, width; /* of a key, and of a value */
    uint32_t has_mask, has_wide_mask, hides, clears_nan;
    heads q, k, v, mask;
} attention_parameters;

/* panel.cl says what each phase does. */
enum {
    PANEL_LOAD,
    PANEL_STORE_CHOLESKY,
    PANEL_STORE_LU,
    PANEL_STORE_REFLECT,
    PANEL_GRAM,
    PANEL_CHECK_DIAGONAL,
    PANEL_SUBSTITUTE,
    PANEL_CHECK_SOLUTION,
    PANEL_GIVE_NAN
};
enum { FACTOR_CHOLESKY, FACTOR_LU, FACTOR_REFLECT };
/* As panel_trouble. */
enum { PANEL_NOT_FINITE, PANEL_INDEFINITE, PANEL_SINGULAR, PANEL_INFINITE_PIVOT };

/* For a batch of matrices [m, n]. An item stands for a row and a column of the lengths below. */
typedef struct panel_parameters {
    uint32_t count, mark;
    uint32_t gives_nan; /* `report` is then a flag for each matrix, and no fault */
    int32_t tag, phase, method;
    uint32_t m, n;
    divisor rows, columns;
    uint32_t upper, unit, from_right; /* substitute */
    uint32_t batch_pitch;             /* of the result */
    device_view from;                 /* load */
} panel_parameters;

typedef struct epilogue_parameters {
    uint32_t count;
    finish finish;
} epilogue_parameters;

#endif

/* base/ is what every other folder stands on. This header and base/scalar.h say what can be
 * computed, on the types of base/dtype.h and the shapes of base/shape.h. base/error.h,
 * base/memory.h and base/table.h are used everywhere. The other files each solve one problem of the
 * process or of a number format, and base/files/ maps and writes files.
 *
 * This header has the primitives, and the step: one primitive on strided operands, as a kernel gets
 * it. Operand 0 is the result. It is dense and row-major, and overlaps no other operand unless the
 * kernel works in place. The others have any strides, zero and negative too, except where a
 * primitive says "dense". No operand is empty, and every one has at least one axis.
 *
 * The first `outer` axes of the result are independent: any box of them can be computed alone. That
 * is the tiling rule. An operand shares the first `follows` of these axes with the result, and is
 * read whole along its others. Below, O.. stands for the outer axes.
 *
 * The primitives of primitive_reads_halves also take inputs of float16 or bfloat16, all of one
 * type, and compute in float32. The result then has that type, and is rounded once, or it is
 * float32. A bias and a residual have the result's type, and a mask has either. */
#pragma once

#include "base/scalar.h"
#include "base/shape.h"

/* X(ID, name) */
#define PRIMITIVES(X)                                                                              \
    /* r[O..] = the program, on x1[O..], x2[O..], ... */                                           \
    X(MAP, map)                                                                                    \
    /* r[O..] = x[O..], byte for byte: r may have another type of the same size */                 \
    X(COPY, copy)                                                                                  \
    /* As a map, but each operand covers only a box of the result: see step_patch. Only planning   \
     * makes it, from maps, concats and embeds. */                                                 \
    X(PIECEWISE, piecewise)                                                                        \
    /* r[O.., n, I..] = x1[O.., n1, I..], x2[O.., n2, I..], ... end to end; O.. may be no axes */  \
    X(CONCAT, concat)                                                                              \
    /* r = 0, then r[start + i * step] = x[i] along each axis; on O.., start is 0 and step 1 */    \
    X(EMBED, embed)                                                                                \
    /* r[O..] = `combine` (ADD, MUL, MIN or MAX) over the one or more axes R.. of x[O.., R..] */   \
    X(REDUCE, reduce)                                                                              \
    /* int64 r[O..] = where x[O.., n] has its first or last MIN or MAX; NaN counts as both */      \
    X(ARGREDUCE, argreduce)                                                                        \
    /* r[O.., i] = the sum of x[O.., 0] to x[O.., i], and perhaps of start[O..], which is float64  \
     * for real types */                                                                           \
    X(PREFIX, prefix)                                                                              \
    /* int64 r[O.., k] = the first k places of x[O.., n], from its MIN or from its MAX on. Equal   \
     * elements keep their order, and NaN is the greatest. The last stride is 1. With a            \
     * `run_length`, it is a merge, and gives the k places from the int64 rank[O..] on. */         \
    X(SORT, sort)                                                                                  \
    /* r[O..] = table[O.., index[O..]]. An index is int64, and counts from the end if negative. */ \
    X(GATHER, gather)                                                                              \
    /* r[O.., n, I..] = base[O.., n, I..]; then, for each j in turn, r[O.., index[O.., j, I..],    \
     * I..] is combined with update[O.., j, I..], by ADD, MUL, MIN or MAX, or replaced by it for   \
     * CAST. O.. may be no axes. */                                                                \
    X(SCATTER, scatter)                                                                            \
    /* r[B.., m, n] = a[B.., m, k] b[B.., k, n], then the epilogue. B.. and m are outer. */        \
    X(MATMUL, matmul)                                                                              \
    /* The window primitives have channels last, and x is dense. S.. are x's spatial axes, P..     \
     * the window's positions and K.. its taps. Padding reads as 0, and never wins a maximum.      \
     * r[n, P.., o] from x[n, S.., c] and w[o, K.., c / groups], then the epilogue */              \
    X(CONV, conv)                                                                                  \
    /* r[n, P.., c] = `combine` (ADD or MAX) over each window of x[n, S.., c] */                   \
    X(POOL, pool)                                                                                  \
    /* r[n, P.., k, c] = the k-th tap, in row-major order, of each window of x[n, S.., c] */       \
    X(UNFOLD, unfold)                                                                              \
    /* The adjoint of unfold: r[n, S.., c] sums what x[n, P.., k, c] holds for that place. */      \
    X(FOLD, fold)                                                                                  \
    /* r[O.., n] = the softmax of x[O.., n], or its logarithm. The last stride is 1. */            \
    X(SOFTMAX, softmax)                                                                            \
    /* r[O.., n] = (x - mean) / sqrt(variance + epsilon) over n. The last stride is 1. */          \
    X(NORMALIZE, normalize)                                                                        \
    /* r[O.., k, I.., parts] = the Fourier transform of x1[O.., j, I.., 1] + i x2[O.., j, I.., 1], \
     * where x2 is optional. See `fourier`. O.. may be no axes. */                                 \
    X(FFT, fft)                                                                                    \
    /* r[O.., m, h, e] = softmax(scale q k' + mask) v for each head h, from q[O.., m, h, d],       \
     * k[O.., n, h, d], v[O.., n, h, e] and perhaps mask[O.., m, h, n]. O.. and m are outer. */    \
    X(ATTENTION, attention)                                                                        \
    /* The adjoints of a conv of one group, which are planned for cuDNN. Their inputs are dense.   \
     * r[n, S.., c] from y[n, P.., o] and w[o, K.., c] */                                          \
    X(CONV_INPUT, conv_input)                                                                      \
    /* r[O, o, K.., c] from x[O, n, S.., c] and y[O, n, P.., o] */                                 \
    X(CONV_WEIGHTS, conv_weights)                                                                  \
    /* The panels of linear algebra. Each fails on a NaN or an infinity.                           \
     * r[O.., n, n] = the lower Cholesky factor, from the lower triangle of x[O.., n, n] */        \
    X(CHOLESKY, cholesky)                                                                          \
    /* r[O.., n, k] solves a[O.., n, n] r = b[O.., n, k], reading one triangle of a. With          \
     * `from_right`, r[O.., k, n] solves r a = b[O.., k, n], and k is outer. */                    \
    X(SUBSTITUTE, substitute)                                                                      \
    /* r[O.., m, n + 2] from x[O.., m, n], for m >= n: the packed factors of LU with partial       \
     * pivoting; the row of x that each row came from; and that permutation's sign, repeated */    \
    X(LU, lu)                                                                                      \
    /* r[O.., m + 2 n, n] = V, T, R, stacked, where x[O.., m, n] = (I - V T V') R and m >= n */    \
    X(REFLECT, reflect)                                                                            \
    /* r[O.., 2 n + 1, n] = U, the falling singular values and V', stacked, of x[O.., n, n] */     \
    X(SVD, svd)                                                                                    \
    /* r[O.., 1 + n, n] = the rising eigenvalues, then their vectors, from x's lower triangle */   \
    X(EIGH, eigh)                                                                                  \
    /* The products of a sparse matrix. r[m, k] = base[m, k]; then, for each entry j in turn,      \
     * r[rows[j], k] += values[j] * x[columns[j], k]. Each product is rounded before it is added.  \
     * The inputs are base, x, values, columns and rows. The indices are dense and of one type,    \
     * int32 or int64; they count from the end if negative, and are checked. Two more inputs may   \
     * give the least and the greatest of each `run_length` rows, so that runs can be skipped. */  \
    X(COO_PRODUCT, coo_product)                                                                    \
    /* The same with starts[m + 1] in place of the rows: row i has the entries from starts[i] up   \
     * to starts[i + 1]. Its indices are known to be in range. Only planning makes it. */          \
    X(CSR_PRODUCT, csr_product)                                                                    \
    /* r[j] = the row that entry j lies in, by the dense starts[m + 1]. Both have one type. */     \
    X(ENTRY_ROWS, entry_rows)

typedef enum primitive {
#define PRIMITIVE_ENUMERATOR(ID, name) PRIMITIVE_##ID,
    PRIMITIVES(PRIMITIVE_ENUMERATOR)
    /* r[O.., I..] = what a user's kernel makes of dense inputs, which alone may be empty or have no
     * axes. Its kernels are not among the registry's entries. */
    PRIMITIVE_CUSTOM,
    PRIMITIVE_COUNT
} primitive;

extern const char *const primitive_names[PRIMITIVE_COUNT];

enum {
    MAX_INPUTS = 15,   /* of a node, and of any step on an accelerator */
    MAX_OPERANDS = 32, /* of a fused program, with its result */
    MAX_INSTRUCTIONS = 64,
    MAX_PIECES = 512, /* into which the sides of its patches cut a piecewise step */
    MAX_SPATIAL = 3
};

#define HIDDEN_SCORE (-0x1p100) /* codelets/gpu/kernels/attention.cl repeats it */

/* Value i of a map program is operand i for i from 1 below `operand_count`; the instructions'
 * results follow, in order. The last instruction gives the step's result. */
typedef struct instruction {
    scalar_id function;
    weft_dtype dtype; /* of its result */
    int arguments[MAX_ARITY];
} instruction;

/* Tap k of position p reads x at p * stride + k * dilation - pad, or padding outside x. The
 * operands' shapes say how many positions there are. A pad is never negative. */
typedef struct window {
    int64_t rank;
    int64_t size[MAX_SPATIAL];
    int64_t stride[MAX_SPATIAL];
    int64_t dilation[MAX_SPATIAL];
    int64_t pad[MAX_SPATIAL];
} window;

/* r[k] = scale * the sum over j of x[j] exp(-2 pi i j k / length), or with +2 if it is inverse.
 * Either side may have fewer than `length` elements: x then goes on with zeros, and r is the start
 * of the transform. A result with one part is the real part, and the second is the imaginary one.
 * The struct has no padding, so that it can be digested. */
typedef struct fourier {
    double scale;
    int32_t length;
    bool inverse;
    /* Elements 0 and length / 2, where that is whole, count half. In a one-sided spectrum they
     * alone have no mirror image. */
    bool halves_input_ends, halves_result_ends;
    bool is_planar; /* the axis of parts comes straight after O.., in every operand */
} fourier;

/* Work that is fused onto the result of a matmul or a convolution, in this order. `bias` and
 * `residual` are indices of operands, or 0 for none. */
typedef struct epilogue {
    int bias;     /* adds a dense vector along the result's last axis */
    int residual; /* adds a dense operand of the result's shape */
    bool relu;    /* NaN stays NaN */
} epilogue;

/* Why a copy was made, if it was to look for NaN. With NAN_CHECK_TIES, a NaN means that the
 * gradient of an SVD or an eigendecomposition met equal values. */
typedef enum nan_check {
    NAN_CHECK_NONE,
    NAN_CHECK_VALUE,
    NAN_CHECK_GRADIENT,
    NAN_CHECK_TIES
} nan_check;

typedef struct operand {
    weft_dtype dtype;
    int follows;
    bool constant; /* the same in every run, so a kernel may keep a packed copy */
    weft_shape shape;
    int64_t strides[MAX_RANK]; /* in elements; meaningless where the dimension is 1 */
} operand;

/* One output of a user's op. The struct has no padding, so that it can be digested. */
typedef struct custom_output {
    const weft_op *op;
    const weft_node *node; /* whose attributes the op reads */
    int64_t index;
    double cost; /* as in weft_tiling */
} custom_output;

/* Where a panel lies among the user's matrices, for messages, and what it does on a matrix that it
 * cannot take. The struct has no padding, so that it can be digested. */
typedef struct panel_context {
    int64_t first_pivot;
    int64_t first_matrix; /* counted as the step's own matrices are, in row-major order */
    int64_t leaves;       /* if not 0, so many of those in a row are parts of one of the user's */
    int64_t batch_rank, batch[MAX_RANK - 2]; /* the user's batch axes */
    /* If not 0, such a matrix is no error. Its result is NaN, but for LU's rows, which stay. */
    int64_t gives_nan;
} panel_context;

typedef struct step {
    primitive primitive;
    int outer;
    int operand_count;
    operand *operands;

    const instruction *program; /* map, piecewise */
    int instruction_count;      /* map, piecewise */
    const extent *patches;      /* piecewise */
    scalar_id combine;          /* reduce, argreduce, sort, scatter, pool */
    bool last;                  /* argreduce */
    bool logarithm;             /* softmax */
    double epsilon;             /* normalize */
    double scale;               /* attention */
    bool hides;                 /* attention: a mask up to HIDDEN_SCORE replaces the score */
    bool clears_nan;            /* attention: a softmax that is NaN counts as zeros */
    const int64_t *start;       /* embed */
    const int64_t *step;        /* embed */
    int64_t first_index;        /* scatter, coo_product: see `index_length` */
    /* Scatter: if not 0, the result is the part from `first_index` on of an axis of this length. An
     * index is checked against that length, and one that falls outside the part is skipped. */
    int64_t index_length;
    /* If not 0, an operand is made of runs of this length, and perhaps a shorter last one, that are
     * each in order. In a sort that is x. In a scatter it is the index, whose order is that of
     * index >> `bucket_bits`. Such a scatter is of matrices, along axis 0, with one index for each
     * row, none of them negative or out of range. It may have one more operand like the index,
     * which says for each j what row of the updates to take. */
    int64_t run_length;
    int bucket_bits;
    /* A part of a csr_product has the entries, and the rows of x, from these on. A part of an
     * entry_rows has the results from `first_entry` on. */
    int64_t first_entry, first_column;
    const struct sparse_outline *outline; /* csr_product: what its parts read; or NULL for all */
    int64_t groups;                       /* conv */
    window window;                        /* conv and its adjoints, pool, unfold, fold */
    panel_context panel;                  /* the panels */
    bool upper, unit, from_right;         /* substitute */
    epilogue epilogue;                    /* matmul, conv */
    fourier fourier;                      /* fft */
    custom_output custom;
} step;

/* The type that selects a kernel: that of operand 1. */
static inline weft_dtype step_dtype(const step *step)
{
    return step->operands[1].dtype;
}

/* A map's values are its operands, and then the results of its instructions. */
static inline weft_dtype step_value_dtype(const step *step, int value)
{
    return value < step->operand_count ? step->operands[value].dtype
                                       : step->program[value - step->operand_count].dtype;
}

/* A patch is a box of a piecewise step's result: a range along each axis. Each value has one, but
 * it matters only for inputs and for choices.
 *
 * An input has the shape of its patch, and lies there. Elsewhere it must not be read, and no choice
 * picks what would be made from it. A patch that is empty has {0, 0} along every axis, and its
 * input has one element. */
static inline const extent *step_patch(const step *step, int value)
{
    return step->patches + (ptrdiff_t)value * step->operands[0].shape.rank;
}

/* A choice is a WHERE with value 0 for its condition. It gives its second argument within its
 * patch, and its third elsewhere. */
static inline bool instruction_is_choice(const instruction *instruction)
{
    return instruction->function == SCALAR_WHERE && !instruction->arguments[0];
}

/* The types of all of a step's operands and instructions. */
static inline dtype_set step_dtypes(const step *step)
{
    dtype_set types = 0;
    for (int value = 0; value < step->operand_count + step->instruction_count; value++)
        types |= DTYPE_BIT(step_value_dtype(step, value));
    return types;
}

/* The length of the axis that a scatter's indices refer to. */
static inline int64_t step_index_length(const step *step)
{
    return step->index_length ? step->index_length : step->operands[0].shape.dims[step->outer];
}

/* The axis that an fft transforms, and that of its parts. */
static inline int step_fourier_axis(const step *step)
{
    return step->outer + step->fourier.is_planar;
}

static inline int step_parts_axis(const step *step)
{
    return step->fourier.is_planar ? step->outer : step->operands[0].shape.rank - 1;
}

/* Whether it is one of the steps that are planned only where there is no accelerator. */
static inline bool step_is_for_cpu_alone(const step *step)
{
    return step->run_length || (step->primitive == PRIMITIVE_PREFIX && step->operand_count > 2);
}

static inline bool primitive_is_conv_adjoint(primitive primitive)
{
    return primitive == PRIMITIVE_CONV_INPUT || primitive == PRIMITIVE_CONV_WEIGHTS;
}

static inline bool primitive_reads_halves(primitive primitive)
{
    return primitive == PRIMITIVE_REDUCE || primitive == PRIMITIVE_MATMUL ||
           primitive == PRIMITIVE_CONV || primitive == PRIMITIVE_POOL ||
           primitive == PRIMITIVE_SOFTMAX || primitive == PRIMITIVE_NORMALIZE ||
           primitive == PRIMITIVE_ATTENTION || primitive_is_conv_adjoint(primitive);
}

static inline bool primitive_is_panel(primitive primitive)
{
    return primitive >= PRIMITIVE_CHOLESKY && primitive <= PRIMITIVE_EIGH;
}

/* Whether the step is one large decomposition, which has no tile algorithm but can use threads. */
bool step_wants_all_cores(const step *step);

/* The conv that a step is an adjoint of, on `images` images. `operands` is room for its three, and
 * `places` gets the index of each among the adjoint's. */
step step_adjoined(const step *adjoint, int64_t images, operand *operands, int *places);

bool operand_is_dense(const operand *operand);
/* Gives the operand the row-major strides of its shape. */
void operand_make_dense(operand *operand);

/* Fourier transforms, and the windows and filters that go with them.
 *
 * A short transform is a product with a matrix. A long one is split into short ones (Cooley and
 * Tukey), or, where its length has no small factor, becomes a convolution of a length that has
 * (Bluestein). The tables are float64 nodes like any others, and fold into constants. */
#include <math.h>

#include "graph/ops/support.h"

enum { LONGEST_MATRIX = 64, MAX_LENGTH = 1 << 29 /* so that an index's square fits int64 */ };

typedef struct pair {
    node *real, *imaginary;
} pair;

/* exp(-2 pi i power / order), for int64 powers. */
static pair roots_of_unity(node *powers, int64_t order, weft_dtype dtype)
{
    node *reduced = FORMULA("mod(a, b)", powers, emit_integer(powers->graph, WEFT_INT64, order));
    node *angles = FORMULA("a * b", emit_cast(reduced, WEFT_FLOAT64),
                           emit_real(powers->graph, WEFT_FLOAT64, -2 * M_PI / (double)order));
    return (pair){emit_cast(emit_unary(SCALAR_COS, angles), dtype),
                  emit_cast(emit_unary(SCALAR_SIN, angles), dtype)};
}

static pair table_of_roots(const node *like, int64_t rows, int64_t columns, int64_t order)
{
    node *powers = FORMULA("a * b", emit_insert_axis(emit_iota(like->graph, rows), 1),
                           emit_iota(like->graph, columns));
    return roots_of_unity(powers, order, like->dtype);
}

static pair product(pair x, pair y)
{
    return (pair){FORMULA("a * c - b * d", x.real, x.imaginary, y.real, y.imaginary),
                  FORMULA("a * d + b * c", x.real, x.imaginary, y.real, y.imaginary)};
}

/* Swapping the parts before and after a transform makes it the inverse one, unscaled. */
static pair swapped(pair x)
{
    return (pair){x.imaginary, x.real};
}

static pair reshaped(pair x, const weft_shape *shape)
{
    return (pair){emit_reshape(x.real, shape), emit_reshape(x.imaginary, shape)};
}

static pair transposed(pair x)
{
    return (pair){emit_move_axis(x.real, 1, 2), emit_move_axis(x.imaginary, 1, 2)};
}

/* In the functions below, the transform runs along the last axis. */
static int64_t length_of(pair x)
{
    return x.real->shape.dims[x.real->shape.rank - 1];
}

static pair fitted(pair x, int64_t length)
{
    int last = x.real->shape.rank - 1;
    return (pair){fit_axis(x.real, last, 0, length), fit_axis(x.imaginary, last, 0, length)};
}

static pair transform(pair x);

static pair transform_by_matrix(pair x)
{
    int64_t length = length_of(x);
    pair matrix = table_of_roots(x.real, length, length, length);
    pair y = {emit_matmul(x.real, matrix.real), emit_matmul(x.real, matrix.imaginary)};
    if (node_is_number(x.imaginary, 0))
        return y;
    return (pair){FORMULA("a - b", y.real, emit_matmul(x.imaginary, matrix.imaginary)),
                  FORMULA("a + b", y.imaginary, emit_matmul(x.imaginary, matrix.real))};
}

static pair transform_by_factor(pair x, int64_t factor)
{
    int64_t length = length_of(x), rest = length / factor;
    pair y = reshaped(x, SHAPE(node_count(x.real) / length, factor, rest));
    y = product(transform_by_matrix(transposed(y)), table_of_roots(x.real, rest, factor, length));
    return reshaped(transposed(transform(transposed(y))), &x.real->shape);
}

static pair transform_by_chirp(pair x)
{
    graph *graph = x.real->graph;
    int64_t length = length_of(x), padded = 1;
    while (padded < 2 * length - 1)
        padded *= 2;
    pair chirp =
        roots_of_unity(FORMULA("a * a", emit_iota(graph, length)), 2 * length, x.real->dtype);
    node *powers = FORMULA("-min(a, b - a) * min(a, b - a)", emit_iota(graph, padded),
                           emit_integer(graph, WEFT_INT64, padded));
    pair filter = transform(roots_of_unity(powers, 2 * length, x.real->dtype));
    filter =
        product(filter, (pair){scalar_like(x.real, 1 / (double)padded), scalar_like(x.real, 0)});
    pair spectrum = product(transform(fitted(product(x, chirp), padded)), filter);
    return product(fitted(swapped(transform(swapped(spectrum))), length), chirp);
}

static pair transform(pair x)
{
    int64_t length = length_of(x);
    if (length <= LONGEST_MATRIX)
        return transform_by_matrix(x);
    for (int64_t factor = min_int(LONGEST_MATRIX, length / 8); factor > 1; factor--)
        if (length % factor == 0)
            return transform_by_factor(x, factor);
    return transform_by_chirp(x);
}

/* Splits a signal, whose last axis holds the real part or both parts, and moves `axis` last. */
static pair read_signal(lowering *op, node *x, int axis)
{
    int last = x->shape.rank - 1;
    expect_range(op, "the length of the last axis", x->shape.dims[last], 1, 2);
    node *moved = emit_move_axis(x, axis, last - 1);
    /* Between ranks, bringing the axis last may be an all-to-all. A copy makes it just once, for
     * both parts, and before any padding. */
    node **parts = unstack(op, op->graph->settings.ranks > 1 ? emit_copy(moved) : moved, last);
    return (pair){parts[0], x->shape.dims[last] == 2 ? parts[1] : emit_zeros_like(parts[0])};
}

static node *join_parts(pair x, bool real_alone, int axis)
{
    int rank = x.real->shape.rank;
    return emit_move_axis(stack((node *[]){x.real, x.imaginary}, real_alone ? 1 : 2, rank),
                          rank - 1, axis);
}

static pair forward(pair x, bool one_sided)
{
    return one_sided ? fitted(transform(x), length_of(x) / 2 + 1) : transform(x);
}

/* The whole spectrum of a real signal of this length, from its first half. */
static pair mirrored(pair half, int64_t length)
{
    graph *graph = half.real->graph;
    int last = half.real->shape.rank - 1;
    half = fitted(half, length / 2 + 1);
    node *places = emit_iota(graph, length), *end = emit_integer(graph, WEFT_INT64, length);
    node *sources = FORMULA("min(a, b - a)", places, end);
    node *signs = emit_cast(FORMULA("sign(a) * sign(b - 2 * a)", places, end), half.real->dtype);
    return (pair){emit_take(half.real, sources, last),
                  emit_binary(SCALAR_MUL, emit_take(half.imaginary, sources, last), signs)};
}

static int read_signal_axis(lowering *op)
{
    int64_t given = op_int(op, "axis", op->opset < 20 ? 1 : -2);
    if (op_has_moved(op, "axis", 2, 20) && op_optional(op, 2))
        given = op_single_value(op, op->inputs[2], "axis");
    int rank = op->inputs[0]->shape.rank, axis = op_axis(op, given, rank);
    expect_range(op, "the signal's axis", axis, 0, rank - 2);
    return axis;
}

static void lower_dft(lowering *op)
{
    bool inverse = op_flag(op, "inverse", false), one_sided = op_flag(op, "onesided", false);
    int axis = read_signal_axis(op);
    pair x = read_signal(op, op->inputs[0], axis);
    int64_t length = inverse && one_sided ? 2 * (length_of(x) - 1) : length_of(x);
    if (op_optional(op, 1))
        length = op_single_value(op, op->inputs[1], "dft_length");
    expect_range(op, "the transform's length", length, 1, MAX_LENGTH);
    if (!inverse) {
        op->outputs[0] = join_parts(forward(fitted(x, length), one_sided), false, axis);
        return;
    }
    x = swapped(transform(swapped(one_sided ? mirrored(x, length) : fitted(x, length))));
    node *y = join_parts(x, one_sided, axis);
    op->outputs[0] = emit_binary(SCALAR_DIV, y, scalar_like(y, (double)length));
}

static void lower_stft(lowering *op)
{
    /* PyTorch leaves the last axis off a real signal. */
    node *x = extend_rank(op->inputs[0], 3), *taper = op_optional(op, 2);
    expect_rank(op, "signal", x, 3);
    int64_t samples = x->shape.dims[1], length = taper ? node_count(taper) : samples;
    int64_t step = op_single_value(op, op->inputs[1], "frame_step");
    if (op_optional(op, 3))
        length = op_single_value(op, op->inputs[3], "frame_length");
    expect_range(op, "frame_step", step, 1, INT32_MAX);
    expect_range(op, "the frame's length", length, 1, min_int(samples, MAX_LENGTH));
    int64_t count = (samples - length) / step + 1;
    node *frames = emit_unfold(x, &(window){1, {length}, {step}, {1}}, &count);
    if (op_operand(op, 2, "window", SHAPE(length)))
        frames = emit_binary(SCALAR_MUL, frames, emit_insert_axis(taper, 1));
    op->outputs[0] =
        join_parts(forward(read_signal(op, frames, 2), op_flag(op, "onesided", true)), false, 2);
}

static int64_t read_size(lowering *op, size_t index, const char *what)
{
    int64_t size = op_single_value(op, op->inputs[index], what);
    expect_range(op, what, size, 0, MAX_ELEMENTS);
    return size;
}

static node *real_places(lowering *op, int64_t count)
{
    return emit_cast(emit_iota(op->graph, count), WEFT_FLOAT64);
}

/* A window function is the entry's formula of an angle that goes once around. */
static void lower_taper(lowering *op)
{
    int64_t size = read_size(op, 0, "size");
    double period = (double)size - !op_flag(op, "periodic", true);
    node *angles = FORMULA("a * b", real_places(op, size),
                           emit_real(op->graph, WEFT_FLOAT64, 2 * M_PI / fmax(period, 1)));
    /* Hamming's coefficients, which became attributes in opset 29, and changed. */
    double alpha = op->opset < 29 ? 25.0 / 46 : op_real(op, "alpha", 0.54);
    double beta = op->opset < 29 ? 21.0 / 46 : op_real(op, "beta", 0.46);
    op->outputs[0] =
        FORMULA(op->entry->formula, angles, scalar_like(angles, alpha), scalar_like(angles, beta));
}

static node *real_scalar(lowering *op, size_t index, const char *what)
{
    return emit_cast(single_element(op, op->inputs[index], what), WEFT_FLOAT64);
}

static void lower_mel_weight_matrix(lowering *op)
{
    int64_t bands = read_size(op, 0, "num_mel_bins"), length = read_size(op, 1, "dft_length");
    /* The mel scale's constant factor cancels. */
    node *low = FORMULA("log1p(a / 700)", real_scalar(op, 3, "lower_edge_hertz"));
    node *high = FORMULA("log1p(a / 700)", real_scalar(op, 4, "upper_edge_hertz"));
    node *edges =
        FORMULA("floor((e + 1) * 700 * expm1(b + a * (c - b) / d) / f)", real_places(op, bands + 2),
                low, high, scalar_like(low, (double)bands + 2), scalar_like(low, (double)length),
                real_scalar(op, 2, "sample_rate"));
    op->outputs[0] = FORMULA(
        "where(equal(a, c), 1, max(where(less(a, c), (a - b) / (c - b), (d - a) / (d - c)), 0))",
        emit_insert_axis(real_places(op, length / 2 + 1), 1),
        emit_slice_axis(edges, 0, 0, 1, bands), emit_slice_axis(edges, 0, 1, 1, bands),
        emit_slice_axis(edges, 0, 2, 1, bands));
}

/* clang-format off */
#define TAPER(name, text, more, description) \
    {name, NULL, 17, 0, 1, 1, 1, DTYPES_INTEGER, 0, OP_PIECEWISE, lower_taper, description, \
     .formula = (text), .signature = "_ -> output_datatype|float32", \
     .attributes = "int output_datatype periodic" more}
/* clang-format on */

const op_entry signal_ops[] = {
    {"DFT", NULL, 17, 0, 1, 3, 1, DTYPES_REAL, 2, 0, lower_dft,
     "Discrete Fourier transform or its inverse, in n log n time for any length",
     .signature = "T _ -> T", .attributes = "int axis<20 inverse onesided"},
    {"STFT", NULL, 17, 0, 2, 4, 1, DTYPES_REAL, 2, 0, lower_stft,
     "Fourier transforms of a signal's overlapping frames", .signature = "T _ T _ -> T",
     .attributes = "int onesided"},
    TAPER("HannWindow", "0.5 - 0.5 * cos(a)", "", "Hann's window"),
    TAPER("HammingWindow", "b - c * cos(a)", "; float alpha>=29 beta>=29", "Hamming's window"),
    TAPER("BlackmanWindow", "0.42 - 0.5 * cos(a) + 0.08 * cos(2 * a)", "", "Blackman's window"),
    {"MelWeightMatrix", NULL, 17, 0, 5, 5, 1, DTYPES_INTEGER, 0, OP_PIECEWISE,
     lower_mel_weight_matrix, "Triangular filters that take a spectrum to the mel scale",
     .signature = "_ _ _ T -> output_datatype|float32", .attributes = "int output_datatype"},
    {0},
};

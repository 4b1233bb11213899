/* Fourier transforms, and the windows and filters that go with them. */
#include <math.h>

#include "graph/ir/emit_fourier.h"
#include "graph/ops/support.h"

enum { MAX_LENGTH = 1 << 29 /* so that a convolution of twice the length is within 32 bits */ };

static void expect_signal(lowering *op, const node *x)
{
    expect_range(op, "the length of the last axis", signal_parts(x), 1, 2);
}

static node *at_most(node *x, int axis, int64_t count)
{
    return emit_slice_axis(x, axis, 0, 1, min_int(x->shape.dims[axis], count));
}

static node *forward(node *x, int axis, int64_t length, bool one_sided)
{
    return emit_fourier(at_most(x, axis, length), axis, one_sided ? length / 2 + 1 : length, 2,
                        (fourier){1, (int32_t)length});
}

/* An element of a one-sided spectrum and its mirror image add up to twice its real part. */
static node *backward(node *x, int axis, int64_t length, bool one_sided)
{
    return emit_fourier(at_most(x, axis, one_sided ? length / 2 + 1 : length), axis, length,
                        one_sided ? 1 : 2,
                        (fourier){(one_sided ? 2 : 1) / (double)length, (int32_t)length,
                                  .inverse = true, .halves_input_ends = one_sided});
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
    node *x = op->inputs[0];
    expect_signal(op, x);
    int64_t length = inverse && one_sided ? 2 * (x->shape.dims[axis] - 1) : x->shape.dims[axis];
    if (op_optional(op, 1))
        length = op_single_value(op, op->inputs[1], "dft_length");
    expect_range(op, "the transform's length", length, 1, MAX_LENGTH);
    op->outputs[0] = (inverse ? backward : forward)(x, axis, length, one_sided);
}

static void lower_stft(lowering *op)
{
    /* PyTorch leaves the last axis off a real signal. */
    node *x = extend_rank(op->inputs[0], 3), *taper = op_optional(op, 2);
    expect_rank(op, "signal", x, 3);
    expect_signal(op, x);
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
    op->outputs[0] = forward(frames, 2, length, op_flag(op, "onesided", true));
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

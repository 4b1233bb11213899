/* Ops that repeat, shuffle or mask elements in a fixed pattern. */
#include "graph/ops/support.h"

static void lower_tile(lowering *op)
{
    node *x = op->inputs[0];
    int_list repeats = op_values(op, op->inputs[1], "repeats", MAX_RANK);
    expect_length(op, "repeats", repeats.count, (size_t)x->shape.rank);
    for (int axis = 0; axis < (int)repeats.count; axis++) {
        int64_t times = repeats.items[axis];
        expect_range(op, "a repeat", times, 0, MAX_ELEMENTS);
        weft_shape shape = x->shape;
        int64_t outer = shape_span(&shape, 0, axis), length = shape.dims[axis];
        int64_t inner = shape_span(&shape, axis + 1, shape.rank);
        x = emit_broadcast(emit_reshape(x, SHAPE(outer, 1, length, inner)),
                           SHAPE(outer, times, length, inner));
        shape.dims[axis] *= times;
        x = emit_reshape(x, &shape);
    }
    op->outputs[0] = x;
}

/* Column minus row, for the matrices in x's last two axes. */
static node *diagonal_numbers(const node *x)
{
    return FORMULA("a - b", places_along(x, x->shape.rank - 1), places_along(x, x->shape.rank - 2));
}

static void lower_triangle(lowering *op)
{
    node *x = op->inputs[0], *diagonals = diagonal_numbers(x), *edge = scalar_like(diagonals, 0);
    if (op_optional(op, 1)) {
        expect_integers(op, "k", op->inputs[1]);
        edge = emit_cast(single_element(op, op->inputs[1], "k"), WEFT_INT64);
    }
    const char *kept = op_flag(op, "upper", true) ? "less_equal(b, a)" : "less_equal(a, b)";
    op->outputs[0] = emit_where(FORMULA(kept, diagonals, edge), x, scalar_like(x, 0));
}

static void lower_eye_like(lowering *op)
{
    node *x = op->inputs[0];
    expect_rank(op, "the input", x, 2);
    node *chosen = emit_integer(op->graph, WEFT_INT64, op_int(op, "k", 0));
    op->outputs[0] = emit_binary(SCALAR_EQUAL, diagonal_numbers(x), chosen);
}

static void lower_one_hot(lowering *op)
{
    node *indices = emit_cast(op->inputs[0], WEFT_INT64), *values = op->inputs[2];
    int axis = op_axis(op, op_int(op, "axis", -1), indices->shape.rank + 1);
    node *given = single_element(op, op->inputs[1], "depth");
    int64_t depth = element_integer(given->dtype, lower_value(op, given), 0);
    expect_range(op, "depth", depth, 1, MAX_ELEMENTS);
    expect_shape(op, "values", values, SHAPE(2));
    if (op->opset >= 11)
        indices = FORMULA("where(less(a, 0), a + b, a)", indices,
                          emit_integer(op->graph, WEFT_INT64, depth));
    indices = emit_insert_axis(indices, axis);
    node *classes = extend_rank(emit_iota(op->graph, depth), indices->shape.rank - axis);
    op->outputs[0] =
        emit_where(emit_binary(SCALAR_EQUAL, indices, classes), emit_slice_axis(values, 0, 1, 1, 1),
                   emit_slice_axis(values, 0, 0, 1, 1));
}

/* Whether the pixels of a block are neighbours among the channels. */
static bool keeps_blocks_together(lowering *op)
{
    static const char *const modes[] = {"DCR", "CRD", NULL};
    return op_choice(op, "mode", modes);
}

static void lower_depth_to_space(lowering *op)
{
    node *x = op->inputs[0];
    expect_rank(op, "the input", x, 4);
    const int64_t *dims = x->shape.dims;
    int64_t side = op_count(op, "blocksize"), depth = dims[1] / side / side;
    expect_multiple(op, "the number of channels", dims[1], side * side);
    if (keeps_blocks_together(op))
        x = emit_reshape(x, SHAPE(dims[0], depth, side, side, dims[2], dims[3]));
    else
        x = emit_move_axis(emit_reshape(x, SHAPE(dims[0], side, side, depth, dims[2], dims[3])), 3,
                           1);
    op->outputs[0] = emit_reshape(emit_transpose(x, (int64_t[]){0, 1, 4, 2, 5, 3}),
                                  SHAPE(dims[0], depth, dims[2] * side, dims[3] * side));
}

static void lower_space_to_depth(lowering *op)
{
    node *x = op->inputs[0];
    expect_rank(op, "the input", x, 4);
    const int64_t *dims = x->shape.dims;
    int64_t side = op_count(op, "blocksize"), rows = dims[2] / side, columns = dims[3] / side;
    expect_multiple(op, "the height", dims[2], side);
    expect_multiple(op, "the width", dims[3], side);
    x = emit_reshape(x, SHAPE(dims[0], dims[1], rows, side, columns, side));
    static const int64_t orders[][6] = {{0, 3, 5, 1, 2, 4}, {0, 1, 3, 5, 2, 4}};
    op->outputs[0] = emit_reshape(emit_transpose(x, orders[keeps_blocks_together(op)]),
                                  SHAPE(dims[0], dims[1] * side * side, rows, columns));
}

static void lower_center_crop_pad(lowering *op)
{
    node *x = op->inputs[0];
    axis_list axes = op_axes(op, op_ints(op, "axes"), x->shape.rank);
    int_list lengths = op_values(op, op->inputs[1], "shape", MAX_RANK);
    expect_length(op, "shape", lengths.count, (size_t)axes.count);
    for (size_t index = 0; index < lengths.count; index++) {
        int axis = axes.items[index];
        int64_t length = lengths.items[index];
        expect_range(op, "a length in shape", length, 0, MAX_ELEMENTS);
        x = fit_axis(x, axis, (length - x->shape.dims[axis]) / 2, length);
    }
    op->outputs[0] = x;
}

static void lower_reverse_sequence(lowering *op)
{
    node *x = op->inputs[0];
    int time = op_flag(op, "time_axis", false), batch = op_flag(op, "batch_axis", true);
    if (time == batch)
        LOWER_FAIL(op, "time_axis and batch_axis are both %d", time);
    node *lengths = op_indices(op, 1, "sequence_lens", SHAPE(x->shape.dims[batch]));
    /* A negative length becomes one that is too long, and so fails the run. */
    lengths = unsigned_index(extend_rank(lengths, x->shape.rank - batch), x->shape.dims[time] + 1);
    node *sources = FORMULA("where(less(a, b), b - 1 - a, a)", places_along(x, time), lengths);
    op->outputs[0] = emit_gather(x, emit_broadcast(sources, &x->shape), time);
}

const op_entry shuffle_ops[] = {
    {"Tile", NULL, 6, 0, 2, 2, 1, DTYPES_ANY, 0, 0, lower_tile, "Repeats a tensor along each axis",
     .signature = "T _ -> T"},
    {"Trilu", NULL, 14, 0, 1, 2, 1, DTYPES_ANY, 2, 0, lower_triangle,
     "The upper or lower triangle of each matrix", .signature = "T _ -> T",
     .attributes = "int upper"},
    {"EyeLike", NULL, 9, 0, 1, 1, 1, DTYPES_ANY, 2, OP_PIECEWISE, lower_eye_like,
     "Ones on one diagonal, in the shape of a matrix", .signature = "T -> dtype|T",
     .attributes = "int dtype k"},
    {"OneHot", NULL, 9, 0, 3, 3, 1, DTYPES_NUMBER, 0, 0, lower_one_hot,
     "Marks each index along a new axis", .signature = "_ _ T -> T", .attributes = "int axis"},
    {"DepthToSpace", NULL, 1, 0, 1, 1, 1, DTYPES_ANY, 4, 0, lower_depth_to_space,
     "Spreads channels into blocks of pixels", .attributes = "int blocksize; string mode>=11"},
    {"SpaceToDepth", NULL, 1, 0, 1, 1, 1, DTYPES_ANY, 4, 0, lower_space_to_depth,
     "Folds blocks of pixels into channels", .attributes = "int blocksize; string mode>=28"},
    {"CenterCropPad", NULL, 18, 0, 2, 2, 1, DTYPES_ANY, 0, 0, lower_center_crop_pad,
     "Cuts or pads with zeros to a shape, around the centre", .signature = "T _ -> T",
     .attributes = "ints axes"},
    {"ReverseSequence", NULL, 10, 0, 2, 2, 1, DTYPES_ANY, 2, 0, lower_reverse_sequence,
     "Reverses the start of each sequence in a batch", .signature = "T _ -> T",
     .attributes = "int batch_axis time_axis"},
    {0},
};

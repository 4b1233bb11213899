#include "graph/ops/sampling.h"

#include "graph/ops/support.h"

taps taps_around(node *coordinates, int64_t length, interpolation mode, border border)
{
    /* Each tap's weight, where a is how far the sample lies past the pixel before it. */
    static const struct {
        int first, count;
        const char *weights[MAX_TAPS];
    } filters[] = {
        [SAMPLE_LINEAR] = {0, 2, {"1 - a", "a"}},
        [SAMPLE_NEAREST] = {0, 1, {"1"}},
        [SAMPLE_CUBIC] = {-1,
                          4,
                          {"-0.75 * a * (1 - a) * (1 - a)", "(1.25 * a - 2.25) * a * a + 1",
                           "(-1.25 * a - 1) * (1 - a) * (1 - a) + 1", "-0.75 * a * a * (1 - a)"}},
    };
    /* Which pixel stands for place a, on an axis whose last one is b. */
    static const char *const sources[] = {
        [BORDER_ZEROS] = "clip(a, 0, b)",
        [BORDER_EDGE] = "clip(a, 0, b)",
        [BORDER_MIRROR] = "min(mod(a, 2 * b + 2), 2 * b + 1 - mod(a, 2 * b + 2))",
        [BORDER_MIRROR_CENTRES] = "b - abs(mod(a, 2 * b) - b)"};
    taps result = {length, filters[mode].count};
    node *before = emit_unary(mode == SAMPLE_NEAREST ? SCALAR_ROUND : SCALAR_FLOOR, coordinates);
    node *fraction = FORMULA("where(equal(abs(a), inf), 0, a - b)", coordinates, before);
    node *last = emit_integer(coordinates->graph, WEFT_INT64, length - 1);
    for (int tap = 0; tap < result.count; tap++) {
        node *step = scalar_like(before, filters[mode].first + tap);
        node *place = emit_cast(emit_binary(SCALAR_ADD, before, step), WEFT_INT64);
        node *weight = FORMULA(filters[mode].weights[tap], fraction);
        result.places[tap] = FORMULA(sources[border], place, last);
        result.weights[tap] = border == BORDER_ZEROS ? FORMULA("where(equal(b, c), a, 0)", weight,
                                                               place, result.places[tap])
                                                     : weight;
    }
    return result;
}

/* A pixel of weight 0 counts as 0, even if it is not finite. */
static node *weighted_pixels(node *images, node *pixels, node *weights)
{
    weft_shape shape = pixels->shape;
    int64_t count = shape_span(&shape, 1, shape.rank), channels = images->shape.dims[2];
    node *index = emit_reshape(pixels, SHAPE(shape.dims[0], count, 1));
    node *values =
        emit_gather(images, emit_broadcast(index, SHAPE(shape.dims[0], count, channels)), 1);
    shape.dims[shape.rank++] = channels;
    return emit_binary(SCALAR_CHAIN, emit_insert_axis(weights, weights->shape.rank),
                       emit_reshape(values, &shape));
}

node *sample_images(node *images, node *image, const taps *axes, int rank, scalar_id combine)
{
    int corners = 1;
    for (int axis = 0; axis < rank; axis++)
        corners *= axes[axis].count;
    node *result = NULL;
    for (int corner = 0; corner < corners; corner++) {
        node *pixels = image ? image : emit_integer(images->graph, WEFT_INT64, 0);
        node *weights = scalar_like(images, 1);
        for (int axis = 0, rest = corner; axis < rank; rest /= axes[axis++].count) {
            int tap = rest % axes[axis].count;
            node *length = emit_integer(images->graph, WEFT_INT64, axes[axis].length);
            pixels = FORMULA("a * b + c", pixels, length, axes[axis].places[tap]);
            weights = emit_binary(SCALAR_MUL, weights, axes[axis].weights[tap]);
        }
        node *term = weighted_pixels(images, pixels, weights);
        result = result ? emit_binary(combine, result, term) : term;
    }
    return result;
}

/* Samples in the shape [n, S.., channels]. A grid lists its coordinates from the last axis on. */
static node *sample_grid(lowering *op, node *x, node *grid)
{
    static const char *const modes[] = {"linear", "nearest", "cubic", NULL};
    static const char *const old_modes[] = {"bilinear", "nearest", "bicubic", NULL};
    static const char *const borders[] = {"zeros", "border", "reflection", NULL};
    interpolation mode = op_choice(op, "mode", op->opset < 20 ? old_modes : modes);
    border border = op_choice(op, "padding_mode", borders);
    bool aligned = op_flag(op, "align_corners", false);
    border = aligned && border == BORDER_MIRROR ? BORDER_MIRROR_CENTRES : border;
    int rank = x->shape.rank - 2;
    node **components = unstack(op, grid, rank + 1);
    taps axes[MAX_SPATIAL];
    for (int axis = 0; axis < rank; axis++) {
        int64_t length = x->shape.dims[axis + 2];
        node *coordinates = FORMULA(aligned ? "(a + 1) / 2 * (b - 1)" : "((a + 1) * b - 1) / 2",
                                    components[rank - 1 - axis], scalar_like(x, (double)length));
        axes[axis] = taps_around(coordinates, length, mode, border);
    }
    return sample_images(channels_last(merge_axes_from(x, 2)), NULL, axes, rank, SCALAR_ADD);
}

static void lower_grid_sample(lowering *op)
{
    node *x = op->inputs[0], *grid = op->inputs[1];
    int rank = x->shape.rank - 2;
    if (rank > MAX_SPATIAL)
        LOWER_UNSUPPORTED(op, "too many spatial axes: expected 1 to %d, got %d", MAX_SPATIAL, rank);
    emit_check_type(grid, DTYPES_REAL);
    expect_rank(op, "grid", grid, rank + 2);
    weft_shape shape = grid->shape;
    shape.dims[0] = x->shape.dims[0];
    shape.dims[rank + 1] = rank;
    expect_shape(op, "grid", grid, &shape);
    node *real = as_real(x);
    op->outputs[0] =
        emit_cast(channels_second(sample_grid(op, real, emit_cast(grid, real->dtype))), x->dtype);
}

static void lower_affine_grid(lowering *op)
{
    node *theta = op->inputs[0];
    weft_shape size = op_shape(op, op_values(op, op->inputs[1], "size", MAX_RANK));
    expect_range(op, "the length of size", size.rank, 4, 5);
    int rank = size.rank - 2;
    expect_shape(op, "theta", theta, SHAPE(size.dims[0], rank, rank + 1));
    weft_shape spread = {rank + 2, {size.dims[0], 1, 1, 1}};
    spread.dims[rank + 1] = rank;
    node **columns = unstack(op, theta, 2), *grid = emit_reshape(columns[rank], &spread);
    const char *centres =
        op_flag(op, "align_corners", false) ? "2 * a / max(b - 1, 1) - 1" : "(2 * a + 1) / b - 1";
    for (int axis = 0; axis < rank; axis++) {
        int64_t length = size.dims[axis + 2];
        node *places = FORMULA(centres, emit_cast(emit_iota(op->graph, length), theta->dtype),
                               scalar_like(theta, (double)length));
        grid = FORMULA("a + b * c", grid, emit_reshape(columns[rank - 1 - axis], &spread),
                       extend_rank(places, rank + 1 - axis));
    }
    op->outputs[0] = grid;
}

const op_entry sampling_ops[] = {
    {"GridSample", NULL, 16, 0, 2, 2, 1, DTYPES_NUMBER | DTYPES_BOOL, 3, 0, lower_grid_sample,
     "Interpolates an image of one to three axes at given coordinates", .signature = "T _ -> T",
     .attributes = "int align_corners; string mode padding_mode"},
    {"AffineGrid", NULL, 20, 0, 2, 2, 1, DTYPES_REAL, 3, 0, lower_affine_grid,
     "The coordinates to which an affine map takes each pixel", .signature = "T _ -> T",
     .attributes = "int align_corners"},
    {0},
};

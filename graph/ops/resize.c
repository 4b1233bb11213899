/* Resize, one axis at a time: each place of the result is a weighted sum of a few taps of the
 * input. Indices and weights are float64 nodes like any others, and fold into constants. */
#include <math.h>

#include "graph/ops/support.h"

enum { MODE_NEAREST, MODE_LINEAR, MODE_CUBIC };
static const char *const modes[] = {"nearest", "linear", "cubic", NULL};

/* The weight of a tap at the distance a, where b is the cubic's coefficient. */
static const struct {
    double radius;
    const char *weight;
} filters[] = {
    [MODE_LINEAR] = {1, "max(1 - a, 0)"},
    [MODE_CUBIC] = {2, "where(less(a, 1), ((b + 2) * a - (b + 3)) * a * a + 1,"
                       " where(less(a, 2), (((a - 5) * a + 8) * a - 4) * b, 0))"},
};

/* X(ID, name, formula, formula for a result of length 1): where place a of the result lies in the
 * input. c and d are their lengths, b is d before rounding, and e and f bound the region. Dividing
 * last keeps a coordinate exact where it falls on a tap or halfway between two. */
#define TRANSFORMS(X)                                                                              \
    X(HALF_PIXEL, "half_pixel", "(a + 0.5) * c / b - 0.5", NULL)                                   \
    X(SYMMETRIC, "half_pixel_symmetric", "(a + 0.5 - d / 2) * c / b + (c - 1) / 2", NULL)          \
    X(PYTORCH, "pytorch_half_pixel", "(a + 0.5) * c / b - 0.5", "a")                               \
    X(CORNERS, "align_corners", "a * (c - 1) / (d - 1)", "a")                                      \
    X(ASYMMETRIC, "asymmetric", "a * c / b", NULL)                                                 \
    X(TENSORFLOW, "tf_half_pixel_for_nn", "(a + 0.5) * c / b", NULL)                               \
    X(CROP, "tf_crop_and_resize", "(e * (d - 1 - a) + f * a) * (c - 1) / (d - 1)",                 \
      "a + (e + f) * (c - 1) / 2")

#define TRANSFORM_ENUMERATOR(ID, name, general, single) TRANSFORM_##ID,
#define TRANSFORM_NAME(ID, name, general, single) name,
#define TRANSFORM_ENTRY(ID, name, general, single) {general, single},
enum { TRANSFORMS(TRANSFORM_ENUMERATOR) };
static const char *const transform_names[] = {TRANSFORMS(TRANSFORM_NAME) NULL};
static const struct {
    const char *general, *single;
} transforms[] = {TRANSFORMS(TRANSFORM_ENTRY)};

/* Up to this many taps are added in one fused map. More get an axis of their own. */
enum { UNROLLED_TAPS = 4 };

typedef struct resizing {
    lowering *op;
    int mode, transform;
    axis_list axes;
    weft_shape shape;       /* of the result */
    double width[MAX_RANK]; /* its dimensions before they were rounded */
    node *region;           /* for a crop: the listed axes' starts, then their ends */
} resizing;

static node *real(const resizing *resize, double value)
{
    return emit_real(resize->op->graph, WEFT_FLOAT64, value);
}

static void set_length(resizing *resize, int axis, double width, double length)
{
    if (length > (double)MAX_ELEMENTS)
        graph_fail(resize->op->graph, WEFT_MEMORY, "an axis of length %g is larger than any memory",
                   length);
    resize->width[axis] = width;
    resize->shape.dims[axis] = (int64_t)length;
}

static void read_scales(resizing *resize, node *scales)
{
    lowering *op = resize->op;
    expect_dtype(op, "scales", scales, WEFT_FLOAT32);
    expect_shape(op, "scales", scales, SHAPE(resize->axes.count));
    const float *values = lower_value(op, scales);
    for (int index = 0; index < resize->axes.count; index++) {
        if (!(values[index] > 0 && isfinite(values[index])))
            LOWER_FAIL(op, "a scale is out of range: expected a positive number, got %g",
                       values[index]);
        int axis = resize->axes.items[index];
        double width = values[index] * (double)resize->shape.dims[axis];
        /* ONNX infers this length in float32, where 10 * 0.7 is 7 and not just below it. */
        set_length(resize, axis, width, floor(width < 0x1p24 ? (float)width : width));
    }
}

static void read_sizes(resizing *resize, node *input)
{
    enum { STRETCH, NOT_LARGER, NOT_SMALLER };
    static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};
    lowering *op = resize->op;
    const int64_t *dims = op->inputs[0]->shape.dims;
    int policy = op_choice(op, "keep_aspect_ratio_policy", policies);
    int_list sizes = op_values(op, input, "sizes", MAX_RANK);
    expect_length(op, "sizes", sizes.count, (size_t)resize->axes.count);
    double to = 0, from = 0; /* the ratio that all the axes share */
    for (size_t index = 0; index < sizes.count; index++) {
        expect_range(op, "a size", sizes.items[index], 0, MAX_ELEMENTS);
        double size = (double)sizes.items[index], length = (double)dims[resize->axes.items[index]];
        if (length > 0 && (from == 0 || (size / length < to / from) == (policy == NOT_LARGER))) {
            to = size;
            from = length;
        }
    }
    for (size_t index = 0; index < sizes.count; index++) {
        int axis = resize->axes.items[index];
        double width = policy == STRETCH ? (double)sizes.items[index]
                                         : (double)dims[axis] * to / fmax(from, 1);
        set_length(resize, axis, width, round(width));
    }
}

/* In opset 11 an input was left out by making it empty. */
static node *filled_input(const lowering *op, size_t index)
{
    node *x = op_optional(op, index);
    return x && node_count(x) > 0 ? x : NULL;
}

/* Before opset 9, Upsample had its scales in an attribute. */
static node *given_scales(lowering *op)
{
    if (op->opset >= 11)
        return filled_input(op, 2);
    if (op_has_moved(op, "scales", 1, 9)) {
        expect_length(op, "the list of inputs", op->input_count, 2);
        return filled_input(op, 1);
    }
    op_require(op, "scales");
    const attribute *scales = op_attribute(op, "scales", ATTRIBUTE_FLOATS);
    return emit_constant(op->graph, WEFT_FLOAT32, SHAPE((int64_t)scales->count), scales->floats);
}

static resizing read_resizing(lowering *op)
{
    const weft_shape *input = &op->inputs[0]->shape;
    resizing resize = {op, op_choice(op, "mode", modes), TRANSFORM_ASYMMETRIC,
                       op_axes(op, op_ints(op, "axes"), input->rank), *input};
    if (op->opset >= 11)
        resize.transform = op_choice(op, "coordinate_transformation_mode", transform_names);
    node *scales = given_scales(op), *sizes = filled_input(op, 3);
    if (!scales == !sizes)
        LOWER_FAIL(op, "expected either scales or sizes, got %s", scales ? "both" : "neither");
    if (scales)
        read_scales(&resize, scales);
    else
        read_sizes(&resize, sizes);
    graph_check(op->graph, shape_check(&resize.shape));
    if (resize.transform == TRANSFORM_CROP) {
        node *region = op_required(op, 1);
        expect_shape(op, "roi", region, SHAPE(2 * (int64_t)resize.axes.count));
        resize.region = emit_cast(region, WEFT_FLOAT64);
    }
    return resize;
}

/* For the listed axis with this index, where each place of the result lies in the input. */
static node *source_coordinates(const resizing *resize, int index)
{
    int axis = resize->axes.items[index];
    int64_t length = resize->shape.dims[axis];
    const char *single = transforms[resize->transform].single;
    node *start = NULL, *end = NULL;
    if (resize->region) {
        start = emit_slice_axis(resize->region, 0, index, 1, 1);
        end = emit_slice_axis(resize->region, 0, resize->axes.count + index, 1, 1);
    }
    return FORMULA(length == 1 && single ? single : transforms[resize->transform].general,
                   emit_cast(emit_iota(resize->op->graph, length), WEFT_FLOAT64),
                   real(resize, resize->width[axis]),
                   real(resize, (double)resize->op->inputs[0]->shape.dims[axis]),
                   real(resize, (double)length), start, end);
}

/* Places outside the axis read its edge. */
static node *take_clamped(node *x, node *places, int axis)
{
    node *last = scalar_like(places, (double)(x->shape.dims[axis] - 1));
    return emit_take(x, emit_cast(FORMULA("clip(a, 0, b)", places, last), WEFT_INT64), axis);
}

static node *resize_nearest(const resizing *resize, node *x, int axis, node *coordinates)
{
    static const char *const names[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil",
                                        NULL};
    static const char *const formulas[] = {"ceil(a - 0.5)", "floor(a + 0.5)", "floor(a)",
                                           "ceil(a)"};
    const char *rounding = formulas[op_choice(resize->op, "nearest_mode", names)];
    /* Opset 10 has no nearest_mode, and its runtimes round like this. */
    if (resize->op->opset < 11)
        rounding = resize->width[axis] < (double)x->shape.dims[axis] ? "ceil(a)" : "floor(a)";
    return take_clamped(x, FORMULA(rounding, coordinates), axis);
}

/* `places` and `weights` are [length, taps]. A tap of weight 0 adds 0, even if it is not finite. */
static node *weighted_sum(node *x, int axis, node *places, node *weights)
{
    int trailing = x->shape.rank - axis;
    int64_t tap_count = places->shape.dims[1];
    if (tap_count > UNROLLED_TAPS) {
        node *taps = take_clamped(x, places, axis);
        node *terms = emit_binary(SCALAR_CHAIN, extend_rank(weights, trailing + 1), taps);
        axis_set tap_axis = 1U << (axis + 1);
        return emit_remove_axes(emit_reduce(SCALAR_ADD, terms, tap_axis), tap_axis);
    }
    node *sum = NULL;
    for (int64_t tap = 0; tap < tap_count; tap++) {
        node *term = emit_binary(SCALAR_CHAIN, extend_rank(slice_at(weights, 1, tap), trailing),
                                 take_clamped(x, slice_at(places, 1, tap), axis));
        sum = sum ? emit_binary(SCALAR_ADD, sum, term) : term;
    }
    return sum;
}

static node *resize_filtered(const resizing *resize, node *x, int axis, node *coordinates)
{
    lowering *op = resize->op;
    double length = (double)x->shape.dims[axis];
    /* Against aliasing, the filter widens as much as the axis shrinks. */
    double scale = op_flag(op, "antialias", false) ? fmin(resize->width[axis] / length, 1) : 1;
    double reach = ceil(filters[resize->mode].radius / scale);
    coordinates = emit_insert_axis(coordinates, 1);
    node *taps = emit_cast(emit_iota(op->graph, 2 * (int64_t)reach), WEFT_FLOAT64);
    node *places = FORMULA("floor(a) + (b - c)", coordinates, taps, real(resize, reach - 1));
    node *distances = FORMULA("abs(a - b) * c", places, coordinates, real(resize, scale));
    node *weights = FORMULA(filters[resize->mode].weight, distances,
                            real(resize, op_real(op, "cubic_coeff_a", -0.75)));
    if (op_flag(op, "exclude_outside", false))
        weights = FORMULA("where(and(less_equal(0, b), less(b, c)), a, 0)", weights, places,
                          real(resize, length));
    node *totals = emit_reduce(SCALAR_ADD, weights, 1U << 1);
    weights = FORMULA("a / where(equal(b, 0), 1, b)", weights, totals);
    return weighted_sum(x, axis, places, emit_cast(weights, x->dtype));
}

static node *resize_axis(const resizing *resize, node *x, int index)
{
    int axis = resize->axes.items[index];
    double length = (double)x->shape.dims[axis];
    if (resize->width[axis] == length && !resize->region &&
        resize->transform != TRANSFORM_TENSORFLOW)
        return x;
    node *coordinates = source_coordinates(resize, index);
    x = resize->mode == MODE_NEAREST ? resize_nearest(resize, x, axis, coordinates)
                                     : resize_filtered(resize, x, axis, coordinates);
    if (!resize->region)
        return x;
    node *outside = FORMULA("or(less(a, 0), less(b, a))", coordinates, real(resize, length - 1));
    return emit_where(extend_rank(outside, x->shape.rank - axis),
                      scalar_like(x, op_real(resize->op, "extrapolation_value", 0)), x);
}

static void lower_resize(lowering *op)
{
    node *x = op->inputs[0];
    weft_dtype dtype = x->dtype;
    resizing resize = read_resizing(op);
    if (shape_count(&resize.shape) == 0) {
        op->outputs[0] = emit_fill(op->graph, dtype, &resize.shape, 0);
        return;
    }
    if (node_count(x) == 0)
        LOWER_FAIL(op, "cannot resize %s to %s: there is nothing to sample",
                   shape_text(&x->shape).text, shape_text(&resize.shape).text);
    x = resize.mode == MODE_NEAREST ? x : as_real(x);
    /* A gather along the last axis moves single elements, so it goes first, while x is small. */
    for (int index = resize.axes.count - 1; index >= 0; index--)
        x = resize_axis(&resize, x, index);
    bool keeps_fractions = x->dtype == dtype || dtype_in(dtype, DTYPES_FLOATING);
    op->outputs[0] = emit_cast(keeps_fractions ? x : emit_unary(SCALAR_ROUND, x), dtype);
}

const op_entry resize_ops[] = {
    {"Resize", NULL, 10, 0, 1, 4, 1, DTYPES_ANY, 1, 0, lower_resize,
     "Resamples by nearest neighbours, or by linear or cubic interpolation",
     .signature = "T _ -> T",
     .attributes = "int antialias>=18 exclude_outside>=11; ints axes>=18; float "
                   "cubic_coeff_a>=11 extrapolation_value>=11; string "
                   "coordinate_transformation_mode>=11 keep_aspect_ratio_policy>=18 mode "
                   "nearest_mode>=11"},
    {"Upsample", NULL, 7, 9, 1, 2, 1, DTYPES_ANY, 1, 0, lower_resize, "The old name of Resize",
     .signature = "T _ -> T", .attributes = "floats scales<9; string mode"},
    {0},
};

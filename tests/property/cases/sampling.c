/* Cases for the ops that read an image at computed coordinates, and for those on boxes. */
#include "tests/property/cases.h"

enum { LINEAR, NEAREST, CUBIC };
enum { ZEROS, EDGE, MIRROR };

typedef struct sampling {
    int mode, border;
    bool aligned;
} sampling;

static number filter(int mode, number distance)
{
    number d = fabsl(distance), a = -0.75L;
    if (mode != CUBIC)
        return mode == NEAREST ? d < 0.5L : larger(1 - d, 0);
    return d <= 1  ? (a + 2) * d * d * d - (a + 3) * d * d + 1
           : d < 2 ? a * (d * d * d - 5 * d * d + 8 * d - 4)
                   : 0;
}

/* The pixel that stands for a place, or -1 for a zero. */
static int64_t pixel_at(const sampling *how, int64_t place, int64_t length)
{
    if (how->border == EDGE || (how->border == MIRROR && length == 1))
        return max_int(min_int(place, length - 1), 0);
    while (how->border == MIRROR && (place < 0 || place >= length))
        place = place < 0 ? -place - !how->aligned : 2 * length - 1 - how->aligned - place;
    return place >= 0 && place < length ? place : -1;
}

/* One channel of one image, at a coordinate for each spatial axis. */
static number interpolate(const sampling *how, const array *x, int64_t image, int64_t channel,
                          const number *at)
{
    weft_shape around = {x->shape.rank - 2, {4, 4, 4}};
    number sum = 0;
    FOR_EACH(tap, &around)
    {
        int64_t source[MAX_RANK] = {image, channel};
        number weight = 1;
        for (int axis = 0; axis < around.rank && weight != 0; axis++) {
            int64_t place = (int64_t)floorl(at[axis]) + tap.at[axis] - 1;
            source[axis + 2] = pixel_at(how, place, x->shape.dims[axis + 2]);
            weight *= source[axis + 2] < 0 ? 0 : filter(how->mode, at[axis] - place);
        }
        sum += weight != 0 ? weight * *cell(x, source) : 0;
    }
    return sum;
}

static array *grid_sample(trial *t, const op_case *test, array *x)
{
    if (t->opset < 20 && x->shape.rank != 4)
        t->opset = 20;
    int rank = x->shape.rank - 2;
    apply(t, test->op, x);
    sampling how = {choose_word(t, "mode",
                                t->opset < 20 ? WEFT_NAMES("bilinear", "nearest", "bicubic")
                                              : WEFT_NAMES("linear", "nearest", "cubic"),
                                rank < 3 ? 3 : 2)};
    how.border = choose_word(t, "padding_mode", WEFT_NAMES("zeros", "border", "reflection"), 3);
    how.aligned = choose_flag(t, "align_corners", false);
    weft_shape shape = x->shape;
    for (int axis = 0; axis < rank; axis++)
        shape.dims[axis + 2] = draw(t, 1, 5 - rank);
    const array *grid =
        pass(t, fresh(t, x->dtype, with_axis(without_axis(shape, 1), rank + 1, rank), ORDINARY));
    array *y = result(t, x->dtype, shape);
    int64_t points = shape_span(&shape, 2, shape.rank);
    FOR_EACH(i, &shape)
    {
        number at[3] = {0};
        for (int axis = 0; axis < rank; axis++) {
            number share =
                (grid->at[(i.at[0] * points + i.flat % points + 1) * rank - 1 - axis] + 1) / 2;
            number length = x->shape.dims[axis + 2];
            at[axis] = how.aligned ? share * (length - 1) : share * length - 0.5L;
        }
        y->at[i.flat] = interpolate(&how, x, i.at[0], i.at[1], at);
    }
    return y;
}

static array *affine_grid(trial *t, const op_case *test, array *x)
{
    int rank = (int)draw(t, 2, 3);
    weft_shape size = {rank + 2, {draw(t, 1, 3), 2}};
    for (int axis = 0; axis < rank; axis++)
        size.dims[axis + 2] = draw(t, 1, 4);
    array *theta = fresh(t, x->dtype, *SHAPE(size.dims[0], rank, rank + 1), ORDINARY);
    apply(t, test->op, theta);
    pass_list(t, "size", list_of_dims(&size), 20);
    bool aligned = choose_flag(t, "align_corners", false);
    array *y = result(t, x->dtype, with_axis(without_axis(size, 1), rank + 1, rank));
    FOR_EACH(i, &y->shape)
    {
        y->at[i.flat] = AT(theta, i.at[0], i.at[rank + 1], rank);
        for (int axis = 0; axis < rank; axis++) {
            number length = size.dims[axis + 2], place = i.at[axis + 1];
            number share = !aligned     ? (place + 0.5L) / length
                           : length > 1 ? place / (length - 1)
                                        : 0;
            y->at[i.flat] += (2 * share - 1) * AT(theta, i.at[0], i.at[rank + 1], rank - 1 - axis);
        }
    }
    return y;
}

static array *deformed_convolution(trial *t, const op_case *test, array *x)
{
    int64_t groups = draw(t, 1, 2), offset_groups = draw(t, 1, 2), batch = draw(t, 1, 2),
            outputs = draw(t, 1, 2);
    x = fresh(t, x->dtype, *SHAPE(batch, 2, draw(t, 3, 4), 3), ORDINARY);
    int64_t stride = draw(t, 1, 2), dilation = draw(t, 1, 2), pad = draw(t, 0, 1),
            width = draw(t, 1, 2);
    int64_t rows = (x->shape.dims[2] + pad - 2) / stride + 1, columns = 3 - (width - 1) * dilation,
            taps = 2 * width;
    apply(t, test->op, x);
    set_int(t, "group", groups);
    set_int(t, "offset_group", offset_groups);
    set_ints(t, "strides", (list){2, {stride, 1}});
    set_ints(t, "dilations", (list){2, {1, dilation}});
    set_ints(t, "pads", (list){4, {pad}});
    const array *weights =
        pass(t, fresh(t, x->dtype, *SHAPE(groups * outputs, 2 / groups, 2, width), UNIT));
    weft_shape samples = *SHAPE(batch, offset_groups * taps, rows, columns);
    const array *offsets =
        pass(t, fresh(t, x->dtype, with_dim(samples, 1, 2 * samples.dims[1]), ORDINARY));
    const array *bias =
        pass(t, one_in(t, 2) ? fresh(t, x->dtype, *SHAPE(groups * outputs), UNIT) : NULL);
    const array *mask = pass(t, one_in(t, 2) ? fresh(t, x->dtype, samples, UNIT) : NULL);
    array *y = result(t, x->dtype, with_dim(samples, 1, groups * outputs));
    weft_shape filters = without_axis(weights->shape, 0);
    FOR_EACH(i, &y->shape)
    {
        y->at[i.flat] = bias ? bias->at[i.at[1]] : 0;
        FOR_EACH(k, &filters)
        {
            int64_t channel = i.at[1] / outputs * filters.dims[0] + k.at[0];
            int64_t tap = channel * offset_groups / 2 * taps + k.flat % taps;
            number at[3] = {i.at[2] * stride + k.at[1] - pad + *along(offsets, i, 1, 2 * tap),
                            i.at[3] + k.at[2] * dilation + *along(offsets, i, 1, 2 * tap + 1)};
            y->at[i.flat] += weights->at[i.at[1] * k.count + k.flat] *
                             (mask ? *along(mask, i, 1, tap) : 1) *
                             interpolate(&(sampling){LINEAR, ZEROS}, x, i.at[0], channel, at);
        }
    }
    return y;
}

/* Boxes in quarters of a pixel, in and around the image, as the last four of `width` columns. */
static array *pass_boxes(trial *t, const array *x, int64_t width)
{
    array *boxes = pass(t, literal(t, x->dtype, *SHAPE(draw(t, 0, 3), width)));
    for (number *box = boxes->at; box < boxes->at + boxes->count; box += width) {
        box[0] = draw(t, 0, x->shape.dims[0] - 1);
        for (int axis = 0; axis < 2; axis++) {
            box[width - 4 + axis] = draw(t, -8, 4 * x->shape.dims[3 - axis]) / 4.0L;
            box[width - 2 + axis] = box[width - 4 + axis] + draw(t, 0, 16) / 4.0L;
        }
    }
    return boxes;
}

/* ONNX's maximum is that of the four weighted pixels, rather than of their sum. */
static number aligned_sample(const array *x, int64_t image, int64_t channel, const number *at,
                             bool maximum)
{
    number value = maximum ? -INFINITY : 0;
    for (int corner = 0; corner < 4; corner++) {
        int64_t source[MAX_RANK] = {image, channel};
        number weight = 1;
        for (int axis = 0; axis < 2; axis++) {
            int64_t length = x->shape.dims[axis + 2];
            if (at[axis] < -1 || at[axis] > length)
                return 0;
            number held = smaller(larger(at[axis], 0), length - 1),
                   place = floorl(held) + (corner >> axis & 1);
            source[axis + 2] = min_int((int64_t)place, length - 1);
            weight *= 1 - fabsl(held - place);
        }
        value = (maximum ? larger : plus)(value, weight * *cell(x, source));
    }
    return value;
}

static array *roi_align(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    const array *boxes = pass_boxes(t, x, 4);
    array *images = pass(t, literal(t, WEFT_INT64, *SHAPE(boxes->shape.dims[0])));
    for (int64_t i = 0; i < images->count; i++)
        images->at[i] = draw(t, 0, x->shape.dims[0] - 1);
    bool maximum = choose_word(t, "mode", WEFT_NAMES("avg", "max"), 2);
    bool shifts = t->opset >= 16 && !choose_word(t, "coordinate_transformation_mode",
                                                 WEFT_NAMES("half_pixel", "output_half_pixel"), 2);
    int64_t bins[] = {draw(t, 1, 2), draw(t, 1, 2)}, ratio = draw(t, 0, 2);
    number scale = one_in(t, 2) ? 1 : 0.5;
    set_int(t, "output_height", bins[0]);
    set_int(t, "output_width", bins[1]);
    set_int(t, "sampling_ratio", ratio);
    set_float(t, "spatial_scale", (float)scale);
    array *y = result(t, x->dtype, *SHAPE(images->count, x->shape.dims[1], bins[0], bins[1]));
    FOR_EACH(i, &y->shape)
    {
        number start[2], size[2];
        weft_shape grid = {2};
        for (int axis = 0; axis < 2; axis++) {
            number length = (AT(boxes, i.at[0], 3 - axis) - AT(boxes, i.at[0], 1 - axis)) * scale;
            size[axis] = (shifts ? length : larger(length, 1)) / bins[axis];
            start[axis] =
                AT(boxes, i.at[0], 1 - axis) * scale - shifts / 2.0L + i.at[axis + 2] * size[axis];
            grid.dims[axis] = ratio ? ratio : (int64_t)ceill(size[axis]);
        }
        FOR_EACH(k, &grid)
        {
            number at[] = {start[0] + (k.at[0] + 0.5L) * size[0] / grid.dims[0],
                           start[1] + (k.at[1] + 0.5L) * size[1] / grid.dims[1]};
            number value = aligned_sample(x, (int64_t)images->at[i.at[0]], i.at[1], at, maximum);
            y->at[i.flat] = !maximum ? y->at[i.flat] + value / k.count
                            : k.flat ? larger(y->at[i.flat], value)
                                     : value;
        }
    }
    return y;
}

static array *max_roi_pool(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    const array *boxes = pass_boxes(t, x, 5);
    list bins = {2, {draw(t, 1, 3), 2}};
    number scale = one_in(t, 2) ? 1 : 0.5;
    set_ints(t, "pooled_shape", bins);
    set_float(t, "spatial_scale", (float)scale);
    array *y = result(t, x->dtype,
                      *SHAPE(boxes->shape.dims[0], x->shape.dims[1], bins.items[0], bins.items[1]));
    weft_shape image = joined(*SCALAR_SHAPE, &x->shape, 2, 4);
    FOR_EACH(i, &y->shape)
    {
        number best = -INFINITY;
        FOR_EACH(k, &image)
        {
            bool inside = true;
            for (int axis = 0; axis < 2; axis++) {
                number first = roundl(AT(boxes, i.at[0], 2 - axis) * scale), bin = i.at[axis + 2];
                number size = roundl(AT(boxes, i.at[0], 4 - axis) * scale) - first + 1;
                inside &= k.at[axis] >= first + floorl(bin * size / bins.items[axis]) &&
                          k.at[axis] < first + ceill((bin + 1) * size / bins.items[axis]);
            }
            if (inside)
                best =
                    larger(best, AT(x, (int64_t)AT(boxes, i.at[0], 0), i.at[1], k.at[0], k.at[1]));
        }
        y->at[i.flat] = isinf(best) ? 0 : best;
    }
    return y;
}

/* Boxes of whole numbers are compared by counting the half pixels that they cover. */
static bool covers(const number *box, const cursor *point, bool centred)
{
    bool inside = true;
    for (int axis = 0; axis < 2; axis++) {
        number at = point->at[axis] / 2.0L - 1.75L;
        inside &= centred ? fabsl(at - box[axis]) < box[axis + 2] / 2
                          : (at < box[axis]) != (at < box[axis + 2]);
    }
    return inside;
}

static number overlap(const number *a, const number *b, bool centred)
{
    number both = 0, either = 0;
    weft_shape field = *SHAPE(16, 16);
    FOR_EACH(point, &field)
    {
        both += covers(a, &point, centred) && covers(b, &point, centred);
        either += covers(a, &point, centred) || covers(b, &point, centred);
    }
    return both / either;
}

static array *non_max_suppression(trial *t, const op_case *test, array *x)
{
    int64_t images = draw(t, 1, 2), classes = draw(t, 1, 2), count = draw(t, 0, 7), found = 0;
    array *boxes = literal(t, x->dtype, *SHAPE(images, count, 4));
    for (int64_t i = 0; i < boxes->count; i++)
        boxes->at[i] = draw(t, 0, 4);
    apply(t, test->op, boxes);
    bool centred = choose_flag(t, "center_point_box", false);
    const array *scores = pass(t, fresh(t, x->dtype, *SHAPE(images, classes, count), TIED));
    number most = pass(t, literal_scalar(t, WEFT_INT64, draw(t, 0, 8)))->at[0];
    number threshold = pass(t, literal_scalar(t, x->dtype, draw_float(t, 0, 0.6)))->at[0];
    number least = one_in(t, 2) ? pass(t, literal_scalar(t, x->dtype, -1))->at[0] : -9;
    array *left = copy_elements(blank(t, x->dtype, scores->shape), scores);
    array *chosen = blank(t, WEFT_INT64, *SHAPE(scores->count, 3));
    weft_shape turns = *SHAPE(images, classes, count ? (int64_t)most : 0);
    FOR_EACH(i, &turns)
    {
        number *line = along(left, i, 2, 0);
        int64_t best = 0;
        for (int64_t k = 0; k < count; k++)
            best = line[k] > line[best] ? k : best;
        if (line[best] <= least)
            continue;
        for (int64_t k = 0; k < count; k++)
            if (k == best ||
                overlap(&AT(boxes, i.at[0], k), &AT(boxes, i.at[0], best), centred) > threshold)
                line[k] = -INFINITY;
        for (int k = 0; k < 3; k++)
            chosen->at[found++] = k < 2 ? i.at[k] : best;
    }
    t->shapes_from_data = true;
    return copy_elements(result(t, WEFT_INT64, *SHAPE(found / 3, 3)), chosen);
}

static const op_case cases[] = {
    {"GridSample", grid_sample, 16, DTYPES_REAL, ORDINARY, KINKED | NOT_EMPTY, 3, 5},
    {"AffineGrid", affine_grid, 20, DTYPES_REAL, ORDINARY, 0, 0, 1},
    {"DeformConv", deformed_convolution, 19, DTYPES_REAL, ORDINARY, KINKED, 0, 1},
    {"RoiAlign", roi_align, 10, DTYPES_REAL, ORDINARY, KINKED | NOT_EMPTY, 4},
    {"MaxRoiPool", max_roi_pool, 6, DTYPES_REAL, ORDINARY, KINKED | NOT_EMPTY, 4},
    {"NonMaxSuppression", non_max_suppression, 10, DTYPE_BIT(WEFT_FLOAT32), ORDINARY, NO_GRADIENT,
     0, 1},
};

REGISTER_CASES(cases)

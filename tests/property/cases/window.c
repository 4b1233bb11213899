/* Cases for the ops that slide a window over an image: convolutions and pools. */
#include "tests/property/cases.h"

enum { EXPLICIT, VALID, SAME_UPPER, SAME_LOWER };

/* A window visits `places`, and at each its taps read from `image`. In a transposed convolution
 * the places are the input's pixels, and the taps write. */
typedef struct window_walk {
    weft_shape image, places, taps;
    list strides, dilations;
    list pads; /* before each axis, then after each */
    int padding;
} window_walk;

static int64_t reach(const window_walk *w, int axis)
{
    return (w->taps.dims[axis] - 1) * w->dilations.items[axis] + 1;
}

static int64_t coordinate(const window_walk *w, const cursor *place, const cursor *tap, int axis)
{
    return place->at[axis] * w->strides.items[axis] + tap->at[axis] * w->dilations.items[axis] -
           w->pads.items[axis];
}

/* The pixel under a tap, or -1 outside the image. */
static int64_t pixel_under(const window_walk *w, const cursor *place, const cursor *tap)
{
    int64_t pixel = 0;
    for (int axis = 0; axis < w->image.rank; axis++) {
        int64_t at = coordinate(w, place, tap, axis);
        if (at < 0 || at >= w->image.dims[axis])
            return -1;
        pixel = pixel * w->image.dims[axis] + at;
    }
    return pixel;
}

static window_walk draw_window(trial *t, const array *x, bool dilated)
{
    static const char *const paddings[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"};
    weft_shape image = joined(*SCALAR_SHAPE, &x->shape, 2, x->shape.rank);
    window_walk w = {image, image, image, .pads = {2 * image.rank}};
    w.padding = one_in(t, 2) ? choose_word(t, "auto_pad", paddings, 4) : EXPLICIT;
    bool strided = one_in(t, 2), pointwise = one_in(t, 6);
    dilated = one_in(t, 3) && dilated;
    for (int axis = 0; axis < image.rank; axis++) {
        append(&w.strides, strided ? draw(t, 1, 3) : 1);
        append(&w.dilations, dilated ? draw(t, 1, 2) : 1);
        w.taps.dims[axis] = pointwise ? 1 : one_in(t, 2) ? 3 : draw(t, 1, t->large ? 2 : 4);
    }
    if (strided)
        set_ints(t, "strides", w.strides);
    if (dilated)
        set_ints(t, "dilations", w.dilations);
    return w;
}

static void share_padding(window_walk *w, int axis, int64_t total)
{
    w->pads.items[axis] = w->padding == SAME_UPPER ? total / 2 : total - total / 2;
    w->pads.items[w->image.rank + axis] = total - w->pads.items[axis];
}

/* Pads one axis and counts its places. The taps are cut to fit, and a pool's are kept from lying
 * wholly in the padding, where it would have no defined result. */
static void fit_axis(trial *t, window_walk *w, int axis, bool is_pool, bool round_up)
{
    int64_t length = w->image.dims[axis], stride = w->strides.items[axis];
    while (reach(w, axis) > length &&
           (w->padding == VALID || (is_pool && w->dilations.items[axis] > 1)))
        w->taps.dims[axis]--;
    if (w->padding >= SAME_UPPER) {
        int64_t places = w->places.dims[axis] = divide_up(length, stride);
        share_padding(w, axis, max_int((places - 1) * stride + reach(w, axis) - length, 0));
        return;
    }
    int64_t *before = &w->pads.items[axis], *after = &w->pads.items[w->image.rank + axis];
    if (w->padding == EXPLICIT) {
        int64_t most = w->taps.dims[axis] - (is_pool || !one_in(t, 6));
        *before = draw(t, 0, most);
        *after = max_int(draw(t, 0, most), reach(w, axis) - length - *before);
    }
    int64_t slack = length + *before + *after - reach(w, axis);
    int64_t last = round_up ? divide_up(slack, stride) : slack / stride;
    w->places.dims[axis] = round_up && last * stride >= length + *before ? last : last + 1;
}

static void fit_window(trial *t, window_walk *w, bool is_pool)
{
    bool round_up =
        is_pool && t->opset >= 10 && w->padding == EXPLICIT && choose_flag(t, "ceil_mode", false);
    for (int axis = 0; axis < w->image.rank; axis++)
        fit_axis(t, w, axis, is_pool, round_up);
    if (w->padding == EXPLICIT)
        set_ints(t, "pads", w->pads);
    if (one_in(t, 2) || is_pool)
        set_ints(t, "kernel_shape", list_of_dims(&w->taps));
}

/* Channels for each group. */
typedef struct grouping {
    int64_t groups, inputs, outputs;
} grouping;

static grouping choose_grouping(trial *t, const array *x)
{
    int64_t channels = x->shape.dims[1], groups = one_in(t, 2) ? 1 : draw(t, 1, 2 * channels);
    while (channels % groups != 0)
        groups--;
    if (groups > 1)
        set_int(t, "group", groups);
    int64_t outputs = groups > 1 ? draw(t, 1, 2) : draw_extent(t);
    return (grouping){groups, channels / groups, min_int(outputs, t->large ? channels + 8 : 20)};
}

/* The convolution's result, holding the bias if it draws one. */
static array *biased_result(trial *t, const array *x, grouping g, const weft_shape *image)
{
    int64_t channels = g.groups * g.outputs;
    const array *bias = pass(t, one_in(t, 3) ? NULL : fresh(t, x->dtype, *SHAPE(channels), UNIT));
    array *y =
        result(t, x->dtype, joined(*SHAPE(x->shape.dims[0], channels), image, 0, image->rank));
    for (int64_t i = 0; bias && i < y->count; i++)
        y->at[i] = bias->at[i / shape_count(image) % channels];
    return y;
}

/* Adds what one tap carries from a pixel of x to a pixel of y, for every image and channel. */
static void connect(array *y, int64_t to, const array *x, int64_t from, const array *weights,
                    const cursor *tap, grouping g, bool transposed)
{
    int64_t x_pixels = shape_span(&x->shape, 2, x->shape.rank);
    int64_t y_pixels = shape_span(&y->shape, 2, y->shape.rank);
    int64_t input_step = tap->count * (transposed ? g.outputs : 1);
    int64_t output_step = tap->count * (transposed ? 1 : g.inputs);
    for (int64_t block = 0; block < x->shape.dims[0] * g.groups; block++) {
        const number *source = x->at + block * g.inputs * x_pixels + from;
        const number *filter = weights->at + block % g.groups * (weights->count / g.groups);
        for (int64_t out = 0; out < g.outputs; out++) {
            number sum = 0;
            for (int64_t in = 0; in < g.inputs; in++)
                sum +=
                    source[in * x_pixels] * filter[out * output_step + in * input_step + tap->flat];
            y->at[(block * g.outputs + out) * y_pixels + to] += sum;
        }
    }
}

static array *convolve(trial *t, const array *x, const window_walk *w, bool transposed)
{
    grouping g = choose_grouping(t, x);
    weft_shape head = transposed ? *SHAPE(g.groups * g.inputs, g.outputs)
                                 : *SHAPE(g.groups * g.outputs, g.inputs);
    const array *weights =
        pass(t, fresh(t, x->dtype, joined(head, &w->taps, 0, w->taps.rank), UNIT));
    array *y = biased_result(t, x, g, transposed ? &w->image : &w->places);
    FOR_EACH(place, &w->places)
    {
        FOR_EACH(tap, &w->taps)
        {
            int64_t pixel = pixel_under(w, &place, &tap);
            if (pixel >= 0)
                connect(y, transposed ? pixel : place.flat, x, transposed ? place.flat : pixel,
                        weights, &tap, g, transposed);
        }
    }
    return y;
}

static array *conv(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    window_walk w = draw_window(t, x, true);
    fit_window(t, &w, false);
    return convolve(t, x, &w, false);
}

static array *conv_transpose(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    window_walk w = draw_window(t, x, true);
    /* Until opset 11 the text put an odd pad at the other end than runtimes did. */
    bool by_shape = w.padding == EXPLICIT && t->opset >= 11 && one_in(t, 3);
    bool extended = w.padding < SAME_UPPER && one_in(t, 2);
    list extras = {0};
    for (int axis = 0; axis < w.image.rank; axis++) {
        int64_t stride = w.strides.items[axis], length = w.places.dims[axis];
        while (w.padding >= SAME_UPPER && reach(&w, axis) < stride)
            w.taps.dims[axis]++;
        append(&extras, extended ? draw(t, 0, stride - 1) : 0);
        int64_t whole = stride * (length - 1) + extras.items[axis] + reach(&w, axis);
        int64_t total = w.padding == EXPLICIT ? draw(t, 0, min_int(whole - 1, 4))
                        : w.padding == VALID  ? 0
                                              : whole - length * stride;
        share_padding(&w, axis, total);
        if (w.padding == EXPLICIT && !by_shape) {
            w.pads.items[axis] = draw(t, 0, total);
            w.pads.items[w.image.rank + axis] = total - w.pads.items[axis];
        }
        w.image.dims[axis] = whole - total;
    }
    if (extended)
        set_ints(t, "output_padding", extras);
    if (by_shape)
        set_ints(t, "output_shape", list_of_dims(&w.image));
    else if (w.padding == EXPLICIT)
        set_ints(t, "pads", w.pads);
    return convolve(t, x, &w, true);
}

static weft_shape pooled_shape(const array *x, const window_walk *w)
{
    return joined(joined(*SCALAR_SHAPE, &x->shape, 0, 2), &w->places, 0, w->places.rank);
}

/* A window that ceil_mode adds can hang over the padding's end, and that part never counts. */
static bool within_padding(const window_walk *w, const cursor *place, const cursor *tap)
{
    for (int axis = 0; axis < w->image.rank; axis++)
        if (coordinate(w, place, tap, axis) >=
            w->image.dims[axis] + w->pads.items[w->image.rank + axis])
            return false;
    return true;
}

static array *average_pool(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    window_walk w = draw_window(t, x, t->opset >= 19);
    fit_window(t, &w, true);
    bool padding_counts = t->opset >= 7 && choose_flag(t, "count_include_pad", false);
    array *y = result(t, x->dtype, pooled_shape(x, &w));
    int64_t planes = shape_span(&x->shape, 0, 2), pixels = shape_count(&w.image);
    FOR_EACH(place, &w.places)
    {
        int64_t count = 0;
        FOR_EACH(tap, &w.taps)
        {
            int64_t pixel = pixel_under(&w, &place, &tap);
            count += padding_counts ? within_padding(&w, &place, &tap) : pixel >= 0;
            for (int64_t plane = 0; pixel >= 0 && plane < planes; plane++)
                y->at[plane * place.count + place.flat] += x->at[plane * pixels + pixel];
        }
        for (int64_t plane = 0; plane < planes; plane++)
            y->at[plane * place.count + place.flat] /= count;
    }
    return y;
}

static int64_t column_major(const weft_shape *image, int64_t pixel)
{
    int64_t turned = 0;
    for (int axis = image->rank - 1; axis >= 0; pixel /= image->dims[axis--])
        turned = turned * image->dims[axis] + pixel % image->dims[axis];
    return turned;
}

static array *max_pool(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    window_walk w = draw_window(t, x, t->opset >= 10);
    fit_window(t, &w, true);
    array *y = result(t, x->dtype, pooled_shape(x, &w));
    bool has_indices = t->opset >= 8 && !t->chained && one_in(t, 3);
    bool by_columns = has_indices && choose_flag(t, "storage_order", false);
    array *found = has_indices ? expose(t, result(t, WEFT_INT64, y->shape)) : NULL;
    int64_t planes = shape_span(&x->shape, 0, 2), pixels = shape_count(&w.image);
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = -INFINITY;
    FOR_EACH(place, &w.places)
    {
        FOR_EACH(tap, &w.taps)
        {
            int64_t pixel = pixel_under(&w, &place, &tap);
            for (int64_t plane = 0; pixel >= 0 && plane < planes; plane++) {
                int64_t i = plane * place.count + place.flat;
                if (found && x->at[plane * pixels + pixel] > y->at[i])
                    found->at[i] =
                        plane * pixels + (by_columns ? column_major(&w.image, pixel) : pixel);
                y->at[i] = larger(y->at[i], x->at[plane * pixels + pixel]);
            }
        }
    }
    return y;
}

static number choose_power(trial *t)
{
    int64_t power = draw(t, 1, 3);
    if (power != 2)
        set_int(t, "p", power);
    return power;
}

static array *lp_pool(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    window_walk w = draw_window(t, x, t->opset >= 18);
    /* LpPool has ceil_mode from opset 18. Below 10, fit_window draws none. */
    t->opset = t->opset < 18 ? min_int(t->opset, 9) : t->opset;
    fit_window(t, &w, true);
    number power = choose_power(t);
    array *y = result(t, x->dtype, pooled_shape(x, &w));
    for (int64_t plane = 0; plane < shape_span(&x->shape, 0, 2); plane++)
        FOR_EACH(place, &w.places)
        {
            number sum = 0;
            FOR_EACH(tap, &w.taps)
            {
                int64_t pixel = pixel_under(&w, &place, &tap);
                sum += pixel < 0 ? 0
                                 : powl(fabsl(x->at[plane * shape_count(&w.image) + pixel]), power);
            }
            y->at[plane * place.count + place.flat] = powl(sum, 1 / power);
        }
    return y;
}

static array *global_lp_pool(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    number power = choose_power(t);
    array *y = result(t, x->dtype,
                      (weft_shape){x->shape.rank, {x->shape.dims[0], x->shape.dims[1], 1, 1, 1}});
    FOR_EACH(i, &x->shape)
    *cell(y, i.at) += powl(fabsl(x->at[i.flat]), power);
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = powl(y->at[i], 1 / power);
    return y;
}

static array *max_unpool(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    bool stated = one_in(t, 2);
    list sizes = {0}, strides = {0}, pads = {2 * (x->shape.rank - 2)};
    weft_shape shape = x->shape;
    for (int axis = 0; axis < shape.rank - 2; axis++) {
        append(&sizes, draw(t, 2, 3));
        append(&strides, draw(t, 1, 2));
        pads.items[axis] = draw(t, 0, 1);
        shape.dims[axis + 2] = (shape.dims[axis + 2] - 1) * strides.items[axis] +
                               sizes.items[axis] - pads.items[axis] + stated;
    }
    set_ints(t, "kernel_shape", sizes);
    set_ints(t, "strides", strides);
    set_ints(t, "pads", pads);
    array *places = pass(t, literal(t, WEFT_INT64, x->shape)), *y = result(t, x->dtype, shape);
    if (stated)
        pass_list(t, "output_shape", list_of_dims(&shape), 9);
    for (int64_t i = 0; i < x->count; i++) {
        places->at[i] = draw(t, 0, y->count - 1);
        y->at[(int64_t)places->at[i]] = x->at[i];
    }
    return y;
}

static array *columns_to_image(trial *t, const op_case *test, array *x)
{
    weft_shape image = joined(*SCALAR_SHAPE, &x->shape, 2, x->shape.rank);
    window_walk w = {image, image, image, .pads = {2 * image.rank}};
    for (int axis = 0; axis < image.rank; axis++) {
        append(&w.strides, draw(t, 1, 3));
        append(&w.dilations, draw(t, 1, 2));
        w.taps.dims[axis] = draw(t, 1, image.rank < 3 ? 3 : 2);
        fit_axis(t, &w, axis, false, false);
    }
    int64_t taps = shape_count(&w.taps), places = shape_count(&w.places);
    array *columns =
        fresh(t, x->dtype, *SHAPE(x->shape.dims[0], x->shape.dims[1] * taps, places), ORDINARY);
    apply(t, test->op, columns);
    pass_list(t, "image_shape", list_of_dims(&image), 18);
    pass_list(t, "block_shape", list_of_dims(&w.taps), 18);
    set_ints(t, "strides", w.strides);
    set_ints(t, "dilations", w.dilations);
    set_ints(t, "pads", w.pads);
    array *y = result(t, x->dtype, x->shape);
    FOR_EACH(place, &w.places)
    FOR_EACH(tap, &w.taps)
    {
        int64_t pixel = pixel_under(&w, &place, &tap);
        for (int64_t plane = 0; pixel >= 0 && plane < shape_span(&x->shape, 0, 2); plane++)
            y->at[plane * shape_count(&image) + pixel] +=
                columns->at[(plane * taps + tap.flat) * places + place.flat];
    }
    return y;
}

#define PIXELS (DTYPES_REAL | DTYPE_BIT(WEFT_INT8) | DTYPE_BIT(WEFT_UINT8))

static const op_case cases[] = {
    {"Conv", conv, 6, DTYPES_REAL, ORDINARY, CHAINS | NOT_EMPTY, 3, 5},
    {"ConvTranspose", conv_transpose, 11, DTYPES_REAL, ORDINARY, CHAINS | GROWS | NOT_EMPTY, 3, 5},
    {"AveragePool", average_pool, 6, DTYPES_REAL, ORDINARY, CHAINS | NOT_EMPTY, 3, 5},
    {"MaxPool", max_pool, 6, PIXELS, ORDINARY, CHAINS | KINKED | NOT_EMPTY, 3, 5},
    {"LpPool", lp_pool, 6, DTYPES_REAL, NONZERO, NOT_EMPTY, 3, 5},
    {"GlobalLpPool", global_lp_pool, 6, DTYPES_REAL, NONZERO, 0, 3, 5},
    {"MaxUnpool", max_unpool, 9, DTYPES_REAL, EXTREME, NOT_EMPTY, 3, 5},
    {"Col2Im", columns_to_image, 18, DTYPES_NUMBER, ORDINARY, NOT_EMPTY, 3, 5},
};

REGISTER_CASES(cases)

/* Cases for Resize and Upsample, which resample one axis after another.
 *
 * Scales and regions are short binary fractions, so that a sample that falls exactly between two
 * pixels does so in any precision. */
#include "tests/property/cases.h"

enum { NEAREST, LINEAR, CUBIC };
enum { HALF_PIXEL, ASYMMETRIC, PYTORCH, CORNERS, CROP, SYMMETRIC };
enum { HALF_DOWN, HALF_UP, DOWN, UP };

typedef struct resampling {
    int mode, transform, rounding;
    bool antialias, exclude_outside;
    number cubic_a, outside;
} resampling;

typedef struct resized_axis {
    int64_t from, to;
    number scale, start, end;
} resized_axis;

static resampling choose_resampling(trial *t, weft_dtype dtype)
{
    static const char *const modes[] = {"nearest", "linear", "cubic"};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                            "ceil"};
    static const char *const transforms[] = {"half_pixel",         "asymmetric",
                                             "pytorch_half_pixel", "align_corners",
                                             "tf_crop_and_resize", "half_pixel_symmetric"};
    resampling r = {.mode = choose_word(t, "mode", modes, is_real(dtype) ? 3 : 1)};
    r.transform =
        choose_word(t, "coordinate_transformation_mode", transforms, t->opset >= 19 ? 6 : 5);
    if (r.mode == NEAREST)
        r.rounding = choose_word(t, "nearest_mode", roundings, 4);
    else
        r.exclude_outside = choose_flag(t, "exclude_outside", false);
    if (r.mode != NEAREST && t->opset >= 18)
        r.antialias = choose_flag(t, "antialias", false);
    if (r.mode == CUBIC)
        r.cubic_a = choose_float(t, "cubic_coeff_a", -0.75F, -1, -0.25);
    if (r.transform == CROP && is_real(dtype))
        r.outside = choose_float(t, "extrapolation_value", 0, -2, 2);
    return r;
}

static number source_of(const resampling *r, const resized_axis *s, int64_t index)
{
    number last = s->from - 1, centred = (index + 0.5L) / s->scale - 0.5L;
    switch (r->transform) {
    case ASYMMETRIC:
        return index / s->scale;
    case PYTORCH:
        return s->to > 1 ? centred : 0;
    case CORNERS:
        return s->to > 1 ? index * last / (s->to - 1) : 0;
    case CROP:
        return s->to > 1 ? s->start * last + index * (s->end - s->start) * last / (s->to - 1)
                         : (s->start + s->end) * last / 2;
    case SYMMETRIC:
        return centred + (s->from - s->to / s->scale) / 2;
    default:
        return centred;
    }
}

/* Undoes the rounding errors of a position that is exactly on a pixel or between two. */
static number snapped(number position)
{
    number half = roundl(2 * position) / 2;
    return fabsl(position - half) < 1e-12L ? half : position;
}

static number weight_at(const resampling *r, number distance)
{
    number d = fabsl(distance), a = r->cubic_a;
    if (r->mode == LINEAR)
        return fmaxl(1 - d, 0);
    if (d <= 1)
        return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

static number sample(const resampling *r, const resized_axis *s, const array *x, cursor i, int axis)
{
    number at = snapped(source_of(r, s, i.at[axis]));
    if (r->transform == CROP && (at < 0 || at > s->from - 1))
        return r->outside;
    if (r->mode == NEAREST) {
        const number rounded[] = {ceill(at - 0.5L), floorl(at + 0.5L), floorl(at), ceill(at)};
        return *along(x, i, axis, min_int(max_int((int64_t)rounded[r->rounding], 0), s->from - 1));
    }
    number squeeze = r->antialias ? fminl(s->scale, 1) : 1, sum = 0, total_weight = 0;
    for (int64_t k = (int64_t)floorl(at - 2 / squeeze); k <= at + 2 / squeeze; k++) {
        int64_t inside = min_int(max_int(k, 0), s->from - 1);
        number weight = r->exclude_outside && k != inside ? 0 : weight_at(r, (k - at) * squeeze);
        sum += weight * *along(x, i, axis, inside);
        total_weight += weight;
    }
    return sum / total_weight;
}

/* With `exact`, the scale gives a whole length: the specification is unclear about which length
 * pytorch_half_pixel means when it does not. */
static resized_axis draw_resized_axis(trial *t, const resampling *r, int64_t from, bool changed,
                                      bool exact)
{
    static const double scales[] = {0.25, 0.5, 0.75, 1.25, 1.5, 2, 2, 2.5, 3};
    resized_axis s = {from, from, 1, 0, 1};
    if (!changed)
        return s;
    s.scale = scales[draw_index(t, COUNT_OF(scales))];
    if (s.scale * from < 1 || (exact && s.scale * from != floorl(s.scale * from)))
        s.scale = 2;
    s.to = (int64_t)(s.scale * from);
    if (r->transform == CROP) {
        s.start = draw(t, -1, 3) / 8.0L;
        s.end = draw(t, 5, 9) / 8.0L;
    }
    return s;
}

static array *resample(trial *t, const resampling *r, const resized_axis *s, const array *x,
                       int axis)
{
    array *y = blank(t, x->dtype, with_dim(x->shape, axis, s->to));
    FOR_EACH(i, &y->shape)
    y->at[i.flat] = sample(r, s, x, i, axis);
    return y;
}

static array *resize(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    resampling r = choose_resampling(t, x->dtype);
    bool has_axes = t->opset >= 18 && one_in(t, 2), by_size = one_in(t, 2) || r.transform == CROP;
    int rank = x->shape.rank, count = has_axes ? (int)draw(t, 1, rank) : rank;
    list axes = draw_axes(t, rank, count);
    /* Before opset 13 an input that is not used is empty, rather than left out. */
    array *unused = t->opset < 13 ? literal(t, WEFT_FLOAT32, *SHAPE(0)) : NULL;
    array *region = pass(
        t, r.transform == CROP ? literal(t, WEFT_FLOAT32, *SHAPE(2 * (int64_t)count)) : unused);
    if (by_size)
        pass(t, unused);
    array *amounts = pass(t, literal(t, by_size ? WEFT_INT64 : WEFT_FLOAT32, *SHAPE(count)));
    const array *y = x;
    for (int k = 0; k < count; k++) {
        int axis = has_axes ? (int)axes.items[k] : k;
        bool changed = !one_in(t, 4) && k >= count - 2;
        bool exact = !by_size && r.transform == PYTORCH;
        resized_axis s = draw_resized_axis(t, &r, x->shape.dims[axis], changed, exact);
        if (by_size)
            s.scale = (number)s.to / s.from;
        amounts->at[k] = by_size ? s.to : s.scale;
        if (r.transform == CROP) {
            region->at[k] = s.start;
            region->at[count + k] = s.end;
        }
        y = resample(t, &r, &s, y, axis);
    }
    if (has_axes)
        set_ints(t, "axes", spell_axes(t, axes, rank));
    return copy_elements(result(t, x->dtype, y->shape), y);
}

static array *upsample(trial *t, const op_case *test, array *x)
{
    t->opset = (int)draw(t, 7, 9);
    apply(t, test->op, x);
    resampling r = {.transform = ASYMMETRIC, .rounding = 2};
    r.mode = choose_word(t, "mode", WEFT_NAMES("nearest", "linear"), is_real(x->dtype) ? 2 : 1);
    int rank = x->shape.rank;
    array *scales = t->opset < 9 ? blank(t, WEFT_FLOAT32, *SHAPE(rank))
                                 : pass(t, literal(t, WEFT_FLOAT32, *SHAPE(rank)));
    if (t->opset < 9)
        set(t, "scales", AS_FLOATS)->numbers = scales;
    const array *y = x;
    for (int axis = 0; axis < rank; axis++) {
        number scale = scales->at[axis] = axis < rank - 2 ? 1 : draw(t, 2, 5) / 2.0L;
        int64_t from = x->shape.dims[axis];
        y = resample(t, &r, &(resized_axis){from, (int64_t)(from * scale), scale, 0, 1}, y, axis);
    }
    return copy_elements(result(t, x->dtype, y->shape), y);
}

static const op_case cases[] = {
    {"Resize", resize, 11, DTYPES_NUMBER, ORDINARY, CHAINS | GROWS | NOT_EMPTY, 1},
    {"Upsample", upsample, 7, DTYPES_NUMBER, ORDINARY, GROWS | NOT_EMPTY, 1},
};

REGISTER_CASES(cases)

/* Cases for the ops that repeat, shuffle or mask elements in a fixed pattern. */
#include "tests/property/cases.h"

static array *tile(trial *t, const op_case *test, array *x)
{
    list repeats = {0};
    weft_shape shape = x->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        append(&repeats, draw(t, !one_in(t, 6), shape_count(&shape) < 200 ? 3 : 1));
        shape.dims[axis] *= repeats.items[axis];
    }
    apply(t, test->op, x);
    pass_list(t, "repeats", repeats, 6);
    array *y = result(t, x->dtype, shape);
    FOR_EACH(i, &shape)
    {
        cursor source = i;
        for (int axis = 0; axis < shape.rank; axis++)
            source.at[axis] %= x->shape.dims[axis];
        y->at[i.flat] = *cell(x, source.at);
    }
    return y;
}

static array *triangle(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    bool upper = choose_flag(t, "upper", true);
    number edge = one_in(t, 3) ? 0 : pass(t, literal_scalar(t, WEFT_INT64, draw(t, -6, 6)))->at[0];
    array *y = result(t, x->dtype, x->shape);
    FOR_EACH(i, &x->shape)
    {
        number diagonal = i.at[x->shape.rank - 1] - i.at[x->shape.rank - 2];
        y->at[i.flat] = (upper ? diagonal >= edge : diagonal <= edge) ? x->at[i.flat] : 0;
    }
    return y;
}

static array *eye_like(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int64_t diagonal = draw(t, -3, 3);
    weft_dtype dtype = one_in(t, 2) ? x->dtype : draw_type(t, test->types);
    if (diagonal)
        set_int(t, "k", diagonal);
    if (dtype != x->dtype)
        set_int(t, "dtype", dtype);
    array *y = result(t, dtype, x->shape);
    FOR_EACH(i, &x->shape)
    y->at[i.flat] = i.at[1] - i.at[0] == diagonal;
    return y;
}

static array *one_hot(trial *t, const op_case *test, array *x)
{
    int64_t depth = draw(t, 1, 6);
    array *places = fresh(t, draw_type(t, DTYPES_SIGNED), x->shape, ORDINARY);
    apply(t, test->op, places);
    pass(t, literal_scalar(t, draw_type(t, DTYPES_NUMBER), depth));
    const array *values = pass(t, fresh(t, x->dtype, *SHAPE(2), ORDINARY));
    int axis = choose_axis(t, x->shape.rank + 1, -1);
    array *y = result(t, x->dtype, with_axis(x->shape, axis, depth));
    weft_shape lined_up = with_axis(x->shape, axis, 1);
    FOR_EACH(i, &y->shape)
    {
        number place = places->at[offset_of(&lined_up, i.at)];
        y->at[i.flat] =
            values->at[place == i.at[axis] || (t->opset >= 11 && place + depth == i.at[axis])];
    }
    return y;
}

/* The element of the deep tensor that goes with a pixel of the wide one. */
static number *deep_cell(const array *deep, const cursor *wide, int64_t side, bool channel_first)
{
    const int64_t *at = wide->at;
    int64_t corner = at[2] % side * side + at[3] % side;
    int64_t channel =
        channel_first ? at[1] * side * side + corner : corner * wide->shape->dims[1] + at[1];
    return &AT(deep, at[0], channel, at[2] / side, at[3] / side);
}

static array *depth_to_space(trial *t, const op_case *test, array *x)
{
    int64_t side = draw(t, 1, 3), depth = draw(t, 1, 2);
    x = fresh(t, x->dtype, with_dim(x->shape, 1, depth * side * side), test->domain);
    apply(t, test->op, x);
    set_int(t, "blocksize", side);
    bool channel_first = t->opset >= 11 && choose_word(t, "mode", WEFT_NAMES("DCR", "CRD"), 2);
    const int64_t *dims = x->shape.dims;
    array *y = result(t, x->dtype, *SHAPE(dims[0], depth, dims[2] * side, dims[3] * side));
    FOR_EACH(i, &y->shape)
    y->at[i.flat] = *deep_cell(x, &i, side, channel_first);
    return y;
}

static array *space_to_depth(trial *t, const op_case *test, array *x)
{
    int64_t side = draw(t, 1, 3), rows = draw(t, 1, 3), columns = draw(t, 1, 3);
    const int64_t *dims = x->shape.dims;
    x = fresh(t, x->dtype, *SHAPE(dims[0], dims[1], rows * side, columns * side), test->domain);
    apply(t, test->op, x);
    set_int(t, "blocksize", side);
    bool channel_first = t->opset >= 28 && choose_word(t, "mode", WEFT_NAMES("DCR", "CRD"), 2);
    array *y = result(t, x->dtype, *SHAPE(dims[0], dims[1] * side * side, rows, columns));
    FOR_EACH(i, &x->shape)
    *deep_cell(y, &i, side, channel_first) = x->at[i.flat];
    return y;
}

static array *center_crop_pad(trial *t, const op_case *test, array *x)
{
    int rank = x->shape.rank;
    bool listed = one_in(t, 2);
    list axes = draw_axes(t, rank, listed ? (int)draw(t, 1, rank) : rank), lengths = {0};
    weft_shape shape = x->shape;
    for (int k = 0; k < axes.count; k++)
        append(&lengths, shape.dims[listed ? axes.items[k] : k] = draw(t, 1, 6));
    apply(t, test->op, x);
    pass_list(t, "shape", lengths, 18);
    if (listed)
        set_ints(t, "axes", spell_axes(t, axes, rank));
    array *y = result(t, x->dtype, shape);
    FOR_EACH(i, &shape)
    {
        cursor source = i;
        bool inside = true;
        for (int axis = 0; axis < rank; axis++) {
            int64_t old = x->shape.dims[axis], new = shape.dims[axis];
            source.at[axis] += old > new ? (old - new) / 2 : -((new - old) / 2);
            inside &= source.at[axis] >= 0 && source.at[axis] < old;
        }
        y->at[i.flat] = inside ? *cell(x, source.at) : 0;
    }
    return y;
}

static array *reverse_sequence(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int time = choose_flag(t, "time_axis", false), batch = !time;
    if (time)
        set_int(t, "batch_axis", batch);
    array *lengths = pass(t, literal(t, WEFT_INT64, *SHAPE(x->shape.dims[batch])));
    for (int64_t i = 0; i < lengths->count; i++)
        lengths->at[i] = draw(t, 0, x->shape.dims[time]);
    array *y = copy_elements(result(t, x->dtype, x->shape), x);
    FOR_EACH(i, &x->shape)
    {
        int64_t length = (int64_t)lengths->at[i.at[batch]];
        if (i.at[time] < length)
            *along(y, i, time, length - 1 - i.at[time]) = x->at[i.flat];
    }
    return y;
}

static const op_case cases[] = {
    {"Tile", tile, 6, DTYPES_ANY, EXTREME, GROWS},
    {"Trilu", triangle, 14, DTYPES_ANY, EXTREME, 0, 2},
    {"EyeLike", eye_like, 9, DTYPES_NUMBER | DTYPES_BOOL, ORDINARY, NO_GRADIENT, 2, 2},
    {"OneHot", one_hot, 9, DTYPES_ANY, ORDINARY, 0, 0, 3},
    {"DepthToSpace", depth_to_space, 6, DTYPES_ANY, EXTREME, 0, 4},
    {"SpaceToDepth", space_to_depth, 6, DTYPES_ANY, EXTREME, 0, 4},
    {"CenterCropPad", center_crop_pad, 18, DTYPES_ANY, EXTREME, 0, 1},
    {"ReverseSequence", reverse_sequence, 10, DTYPES_ANY, EXTREME, 0, 2},
};

REGISTER_CASES(cases)

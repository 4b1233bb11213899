/* Cases for the ops that make tensors, or rearrange them in a way that the shapes decide. */
#include "tests/property/cases.h"

static array *same_elements(trial *t, const array *x, weft_shape shape)
{
    return copy_elements(result(t, x->dtype, shape), x);
}

static array *identity(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    return same_elements(t, x, x->shape);
}

/* Moves factors between the axes, at random. */
static weft_shape draw_regrouping(trial *t, const weft_shape *from)
{
    int64_t left = shape_count(from);
    weft_shape shape = {(int)draw(t, left == 1 ? 0 : 1, 4)};
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t length = axis < from->rank && one_in(t, 2) ? from->dims[axis] : draw_extent(t);
        while (length == 0 || left % length != 0)
            length = max_int(length - 1, 1);
        shape.dims[axis] = axis == shape.rank - 1 ? left : length;
        left /= length;
    }
    return shape;
}

static array *reshape(trial *t, const op_case *test, array *x)
{
    weft_shape shape = draw_regrouping(t, &x->shape);
    list wanted = list_of_dims(&shape);
    apply(t, test->op, x);
    bool zero_is_zero = t->opset >= 14 && choose_flag(t, "allowzero", false);
    for (int axis = 0; !zero_is_zero && axis < shape.rank && axis < x->shape.rank; axis++)
        if (one_in(t, 3) && shape.dims[axis] == x->shape.dims[axis])
            wanted.items[axis] = 0;
    /* An empty shape has its zero last, where it would otherwise mean a copy. */
    if (x->count == 0 && !zero_is_zero)
        wanted.items[shape.rank - 1] = -1;
    else if (x->count > 0 && shape.rank > 0 && one_in(t, 2))
        wanted.items[draw_index(t, shape.rank)] = -1;
    pass_list(t, "shape", wanted, 5);
    return same_elements(t, x, shape);
}

static array *flatten(trial *t, const op_case *test, array *x)
{
    int rank = x->shape.rank, axis = draw_index(t, rank + 1);
    apply(t, test->op, x);
    if (one_in(t, 2) || axis != 1)
        set_int(t, "axis", spell(t, axis, rank));
    int64_t height = shape_span(&x->shape, 0, axis), width = shape_span(&x->shape, axis, rank);
    return same_elements(t, x, *SHAPE(height, width));
}

static array *squeeze(trial *t, const op_case *test, array *x)
{
    bool all = one_in(t, 3);
    list axes = {0};
    weft_shape shape = x->shape;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        if (shape.dims[axis] == 1 && (one_in(t, 2) || all || axes.count == 0)) {
            append(&axes, axis);
            shape = without_axis(shape, axis);
        }
    }
    apply(t, test->op, x);
    if (!all && axes.count > 0)
        pass_list(t, "axes", spell_axes(t, axes, x->shape.rank), 13);
    return same_elements(t, x, shape);
}

static array *unsqueeze(trial *t, const op_case *test, array *x)
{
    int added = (int)draw(t, 1, 2), rank = x->shape.rank + added;
    list axes = draw_axes(t, rank, added);
    weft_shape shape = x->shape;
    for (int axis = 0; axis < rank; axis++)
        for (int i = 0; i < added; i++)
            if (axes.items[i] == axis)
                shape = with_axis(shape, axis, 1);
    apply(t, test->op, x);
    pass_list(t, "axes", spell_axes(t, axes, rank), 13);
    return same_elements(t, x, shape);
}

static array *transpose(trial *t, const op_case *test, array *x)
{
    int rank = x->shape.rank;
    list order = draw_axes(t, rank, rank);
    bool reversed = rank == 0 || one_in(t, 4);
    weft_shape shape = x->shape;
    for (int axis = 0; axis < rank; axis++) {
        if (reversed)
            order.items[axis] = rank - 1 - axis;
        shape.dims[axis] = x->shape.dims[order.items[axis]];
    }
    apply(t, test->op, x);
    if (!reversed)
        set_ints(t, "perm", order);
    array *y = result(t, x->dtype, shape);
    int64_t from[MAX_RANK] = {0};
    FOR_EACH(i, &shape)
    {
        for (int axis = 0; axis < rank; axis++)
            from[order.items[axis]] = i.at[axis];
        y->at[i.flat] = *cell(x, from);
    }
    return y;
}

static array *expand(trial *t, const op_case *test, array *x)
{
    weft_shape wanted = draw_partner(t, &x->shape);
    apply(t, test->op, x);
    pass_list(t, "shape", list_of_dims(&wanted), 8);
    array *y = result(t, x->dtype, broadcast(x->shape, wanted));
    FOR_EACH(i, &y->shape)
    y->at[i.flat] = spread(x, &i);
    return y;
}

static array *concat(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, NULL);
    const group *parts = &t->body->last->inputs;
    int axis = choose_axis(t, x->shape.rank, NO_PRESET);
    int count = (int)draw(t, 1, 3), place_of_x = draw_index(t, count);
    int64_t total = 0;
    for (int k = 0; k < count; k++) {
        weft_shape shape = one_in(t, 2) ? x->shape : with_dim(x->shape, axis, draw(t, 0, 3));
        array *part = k == place_of_x ? x : operand(t, x->dtype, shape, test->domain);
        total += pass(t, part)->shape.dims[axis];
    }
    array *y = result(t, x->dtype, with_dim(x->shape, axis, total));
    int64_t start = 0;
    for (int k = 0; k < count; start += parts->items[k++]->shape.dims[axis])
        FOR_EACH(i, &parts->items[k]->shape)
    *along(y, i, axis, start + i.at[axis]) = parts->items[k]->at[i.flat];
    return y;
}

static array *split_part(trial *t, const array *x, int axis, int64_t start, int64_t length)
{
    array *y = result(t, x->dtype, with_dim(x->shape, axis, length));
    FOR_EACH(i, &y->shape)
    y->at[i.flat] = *along(x, i, axis, start + i.at[axis]);
    return y;
}

/* At most four lengths that add up to `total`. */
static list draw_lengths(trial *t, int64_t total, int shortest)
{
    list lengths = {0};
    while (lengths.count < 3 && total > shortest && !one_in(t, 4)) {
        append(&lengths, draw(t, shortest, total - shortest));
        total -= lengths.items[lengths.count - 1];
    }
    append(&lengths, total);
    return lengths;
}

static list even_lengths(int64_t total, int64_t each)
{
    list lengths = {0};
    for (; total > 0; total -= each)
        append(&lengths, min_int(each, total));
    return lengths;
}

static array *split(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int axis = choose_axis(t, x->shape.rank, 0);
    int64_t total = x->shape.dims[axis], count = draw(t, 1, 4);
    list lengths = even_lengths(total, divide_up(total, count));
    if (one_in(t, 2) || lengths.count != count || (t->opset < 18 && total % count != 0)) {
        lengths = draw_lengths(t, total, t->chained);
        pass_list(t, "split", lengths, 13);
    } else if (t->opset >= 18) {
        set_int(t, "num_outputs", count);
    }
    int64_t start = 0;
    for (int k = 0; k < lengths.count; start += lengths.items[k++]) {
        array *y = split_part(t, x, axis, start, lengths.items[k]);
        if (!one_in(t, 3))
            expose(t, y);
    }
    return t->body->last->outputs.items[draw_index(t, lengths.count)];
}

/* A trial's outputs are tensors, so SplitToSequence and SequenceAt test each other. */
static array *split_and_pick(trial *t, const op_case *test, array *x)
{
    (void)test;
    apply(t, "SplitToSequence", x);
    int axis = choose_axis(t, x->shape.rank, 0);
    bool keep_axis = choose_flag(t, "keepdims", true);
    int64_t total = x->shape.dims[axis], each = draw(t, divide_up(total, 6), total + 1);
    weft_dtype index_type = one_in(t, 2) ? WEFT_INT32 : WEFT_INT64;
    list lengths = draw_lengths(t, total, 1);
    bool singles = one_in(t, 3) && total <= LIST_LIMIT;
    if (singles) {
        lengths = even_lengths(total, 1);
    } else if (one_in(t, 2)) {
        lengths = even_lengths(total, each);
        pass(t, literal_scalar(t, index_type, each));
    } else {
        pass(t, literal_list(t, index_type, lengths));
    }
    apply(t, "SequenceAt", result(t, WEFT_UNDEFINED, *SCALAR_SHAPE));
    int picked = draw_index(t, lengths.count);
    pass(t, literal_scalar(t, index_type, spell(t, picked, lengths.count)));
    int64_t start = 0;
    for (int k = 0; k < picked; k++)
        start += lengths.items[k];
    array *y = split_part(t, x, axis, start, lengths.items[picked]);
    if (singles && !keep_axis)
        y->shape = without_axis(y->shape, axis);
    return y;
}

static int64_t draw_bound(trial *t, int64_t length)
{
    static const int64_t far[] = {INT64_MIN, -INT64_MAX, INT32_MIN, INT32_MAX, INT64_MAX};
    return one_in(t, 5) ? far[draw_index(t, COUNT_OF(far))] : draw(t, -length - 2, length + 2);
}

static int64_t clamp_bound(int64_t bound, int64_t length, int64_t lowest, int64_t highest)
{
    return min_int(max_int(bound < 0 ? bound + length : bound, lowest), highest);
}

/* Draws bounds for one axis. Returns how many elements they select, from `*first` on. */
static int64_t draw_range(trial *t, int64_t length, int64_t step, int64_t bounds[2], int64_t *first)
{
    int64_t count = 0, top = step > 0 ? length : length - 1;
    bool may_be_empty = length == 0 || (!t->chained && one_in(t, 6));
    do {
        bounds[0] = draw_bound(t, length);
        bounds[1] = draw_bound(t, length);
        *first = clamp_bound(bounds[0], length, 0, top);
        int64_t end = clamp_bound(bounds[1], length, step > 0 ? 0 : -1, top);
        for (int64_t at = *first; step > 0 ? at < end : at > end; at += step)
            count++;
    } while (count == 0 && !may_be_empty);
    return count;
}

static array *slice(trial *t, const op_case *test, array *x)
{
    int rank = x->shape.rank;
    list axes = draw_axes(t, rank, (int)draw(t, 1, t->large ? 1 : rank));
    list starts = {0}, ends = {0}, steps = {0};
    bool has_axes = !one_in(t, 4), has_steps = t->opset >= 10 && !one_in(t, 4);
    weft_shape shape = x->shape;
    int64_t first[MAX_RANK] = {0}, bounds[2];
    for (int k = 0; k < axes.count; k++) {
        int64_t axis = axes.items[k] = has_axes ? axes.items[k] : k;
        append(&steps, has_steps ? draw(t, 1, 3) : 1);
        if (has_steps && one_in(t, 3))
            steps.items[k] *= -1;
        shape.dims[axis] = draw_range(t, shape.dims[axis], steps.items[k], bounds, &first[axis]);
        append(&starts, bounds[0]);
        append(&ends, bounds[1]);
    }
    apply(t, test->op, x);
    pass_list(t, "starts", starts, 10);
    pass_list(t, "ends", ends, 10);
    if (has_axes)
        pass_list(t, "axes", spell_axes(t, axes, rank), 10);
    else if (has_steps)
        pass(t, NULL);
    if (has_steps)
        pass_list(t, "steps", steps, 10);
    array *y = result(t, x->dtype, shape);
    FOR_EACH(i, &shape)
    {
        cursor from = i;
        for (int k = 0; k < axes.count; k++)
            from.at[axes.items[k]] = first[axes.items[k]] + i.at[axes.items[k]] * steps.items[k];
        y->at[i.flat] = *cell(x, from.at);
    }
    return y;
}

enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP };

/* Where an index that may lie outside the axis reads from. -1 for the constant. */
static int64_t pad_source(int mode, int64_t index, int64_t length)
{
    if (index >= 0 && index < length)
        return index;
    if (mode == PAD_CONSTANT)
        return -1;
    if (mode == PAD_EDGE)
        return index < 0 ? 0 : length - 1;
    if (mode == PAD_WRAP)
        return (index % length + length) % length;
    return index < 0 ? -index : 2 * (length - 1) - index;
}

/* Only constant padding is drawn negative: ONNX does not say what the others then read. */
static int64_t draw_padding(trial *t, int mode, int64_t length)
{
    if (one_in(t, 2) || (length == 0 && mode != PAD_CONSTANT))
        return 0;
    if (mode == PAD_REFLECT)
        return draw(t, 0, min_int(length - 1, 2));
    return draw(t, mode == PAD_CONSTANT ? -(max_int(length - 1, 0) / 2) : 0, t->large ? 1 : 3);
}

static number pad_constant(trial *t, weft_dtype dtype)
{
    if (t->opset < 11)
        return choose_float(t, "value", 0, -2, 2);
    array *constant = pass(t, one_in(t, 2) ? fresh(t, dtype, *SCALAR_SHAPE, ORDINARY) : NULL);
    return constant ? constant->at[0] : 0;
}

static array *pad(trial *t, const op_case *test, array *x)
{
    static const char *const modes[] = {"constant", "reflect", "edge", "wrap"};
    apply(t, test->op, x);
    int rank = x->shape.rank, mode = choose_word(t, "mode", modes, t->opset >= 19 ? 4 : 3);
    bool has_axes = t->opset >= 18 && one_in(t, 2);
    list axes = draw_axes(t, rank, has_axes ? (int)draw(t, 1, rank) : rank);
    list pads = {2 * axes.count};
    weft_shape shape = x->shape;
    int64_t before[MAX_RANK] = {0};
    for (int k = 0; k < axes.count; k++) {
        int64_t axis = axes.items[k] = has_axes ? axes.items[k] : k;
        before[axis] = pads.items[k] = draw_padding(t, mode, shape.dims[axis]);
        pads.items[axes.count + k] = draw_padding(t, mode, shape.dims[axis]);
        shape.dims[axis] += before[axis] + pads.items[axes.count + k];
    }
    pass_list(t, "pads", pads, 11);
    number constant = pad_constant(t, x->dtype);
    if (has_axes)
        pass_list(t, "axes", spell_axes(t, axes, rank), 18);
    array *y = result(t, x->dtype, shape);
    int64_t from[MAX_RANK] = {0};
    FOR_EACH(i, &shape)
    {
        bool inside = true;
        for (int axis = 0; axis < rank; axis++) {
            from[axis] = pad_source(mode, i.at[axis] - before[axis], x->shape.dims[axis]);
            inside &= from[axis] >= 0;
        }
        y->at[i.flat] = inside ? *cell(x, from) : constant;
    }
    return y;
}

static int64_t choose_shape_bound(trial *t, const char *name, int rank, int64_t preset)
{
    if (t->opset < 15 || one_in(t, 2))
        return preset;
    int64_t bound = draw(t, -rank - 1, rank + 1);
    set_int(t, name, bound);
    return clamp_bound(bound, rank, 0, rank);
}

static array *shape_of(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int64_t start = choose_shape_bound(t, "start", x->shape.rank, 0);
    int64_t end = choose_shape_bound(t, "end", x->shape.rank, x->shape.rank);
    array *y = result(t, WEFT_INT64, *SHAPE(max_int(end - start, 0)));
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = x->shape.dims[start + i];
    return y;
}

static array *size_of(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    array *y = result(t, WEFT_INT64, *SCALAR_SHAPE);
    y->at[0] = x->count;
    return y;
}

static array *set_drawn_numbers(trial *t, const char *name, int kind, weft_dtype dtype,
                                weft_shape shape)
{
    array *value = blank(t, dtype, shape);
    for (int64_t i = 0; i < value->count; i++)
        value->at[i] = stored(dtype, draw_float(t, -9, 9));
    set(t, name, kind)->numbers = value;
    return value;
}

static array *constant(trial *t, const op_case *test, array *x)
{
    const struct {
        const char *name;
        int kind;
        weft_dtype dtype;
        weft_shape shape;
    } forms[] = {
        {"value", AS_TENSOR, x->dtype, x->shape},
        {"value_int", AS_INT, WEFT_INT64, {0}},
        {"value_float", AS_FLOAT, WEFT_FLOAT32, {0}},
        {"value_ints", AS_INTS, WEFT_INT64, {1, {x->shape.rank + 1}}},
        {"value_floats", AS_FLOATS, WEFT_FLOAT32, {1, {x->shape.rank + 1}}},
    };
    int k = t->opset >= 12 && one_in(t, 2) ? draw_index(t, COUNT_OF(forms)) : 0;
    apply(t, test->op, NULL);
    array *value =
        set_drawn_numbers(t, forms[k].name, forms[k].kind, forms[k].dtype, forms[k].shape);
    return same_elements(t, value, value->shape);
}

static array *constant_of_shape(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, literal_list(t, WEFT_INT64, list_of_dims(&x->shape)));
    if (one_in(t, 4))
        return result(t, WEFT_FLOAT32, x->shape);
    number value = set_drawn_numbers(t, "value", AS_TENSOR, x->dtype, *SHAPE(1))->at[0];
    array *y = result(t, x->dtype, x->shape);
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = value;
    return y;
}

/* Quarters are exact, so that rounding cannot change the count. */
static array *range(trial *t, const op_case *test, array *x)
{
    number unit = is_real(x->dtype) ? 0.25L : 1;
    number start = unit * draw(t, -20, 20), limit = unit * draw(t, -40, 40);
    number delta = unit * draw(t, 1, 4);
    if ((limit < start) != one_in(t, 8))
        delta = -delta;
    apply(t, test->op, literal_scalar(t, x->dtype, start));
    pass(t, literal_scalar(t, x->dtype, limit));
    pass(t, literal_scalar(t, x->dtype, delta));
    array *y = result(t, x->dtype, *SHAPE(max_int((int64_t)ceill((limit - start) / delta), 0)));
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = start + i * delta;
    return y;
}

#define RANGES (DTYPES_REAL | (DTYPES_SIGNED & ~DTYPE_BIT(WEFT_INT8)))

static const op_case cases[] = {
    {"Identity", identity, 6, DTYPES_ANY, EXTREME, CHAINS},
    {"Reshape", reshape, 6, DTYPES_ANY, EXTREME, CHAINS},
    {"Flatten", flatten, 6, DTYPES_ANY, EXTREME, CHAINS},
    {"Squeeze", squeeze, 6, DTYPES_ANY, EXTREME, CHAINS},
    {"Unsqueeze", unsqueeze, 6, DTYPES_ANY, EXTREME, CHAINS},
    {"Transpose", transpose, 6, DTYPES_ANY, EXTREME, CHAINS},
    {"Expand", expand, 8, DTYPES_ANY, EXTREME, CHAINS},
    {"Concat", concat, 6, DTYPES_ANY, EXTREME, CHAINS, 1},
    {"Split", split, 6, DTYPES_ANY, EXTREME, CHAINS, 1},
    {"SplitToSequence", split_and_pick, 11, DTYPES_ANY, EXTREME, NOT_EMPTY, 1},
    {"SequenceAt", split_and_pick, 11, DTYPES_ANY, EXTREME, NOT_EMPTY, 1},
    {"Slice", slice, 6, DTYPES_ANY, EXTREME, CHAINS, 1},
    {"Pad", pad, 6, DTYPES_ANY, EXTREME, CHAINS, 1},
    {"Shape", shape_of, 6, DTYPES_ANY, ORDINARY, NO_GRADIENT},
    {"Size", size_of, 6, DTYPES_ANY, ORDINARY, NO_GRADIENT},
    {"Constant", constant, 6, DTYPES_ANY, ORDINARY, NO_GRADIENT},
    {"ConstantOfShape", constant_of_shape, 9, DTYPES_ANY, ORDINARY, NO_GRADIENT},
    {"Range", range, 11, RANGES, ORDINARY, NO_GRADIENT},
};

REGISTER_CASES(cases)

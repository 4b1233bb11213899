/* Cases for the ops that read, write or find elements by index. */
#include "tests/property/cases.h"

static weft_dtype draw_index_type(trial *t)
{
    return one_in(t, 2) ? WEFT_INT32 : WEFT_INT64;
}

static int64_t from_start(number index, int64_t length)
{
    return (int64_t)index + (index < 0 ? length : 0);
}

static array *gather(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int axis = choose_axis(t, x->shape.rank, 0);
    int64_t length = x->shape.dims[axis], inner = shape_span(&x->shape, axis + 1, x->shape.rank);
    weft_shape picks = length ? draw_shape(t, 0, x->count < 50 ? 2 : 1, !t->chained) : *SHAPE(0);
    const array *index = pass(t, indices(t, draw_index_type(t), picks, &length, 1));
    weft_shape shape = joined(joined(*SCALAR_SHAPE, &x->shape, 0, axis), &picks, 0, picks.rank);
    array *y = result(t, x->dtype, joined(shape, &x->shape, axis + 1, x->shape.rank));
    for (int64_t i = 0; i < y->count; i++) {
        int64_t outer = i / inner / index->count;
        int64_t picked = from_start(index->at[i / inner % index->count], length);
        y->at[i] = x->at[(outer * length + picked) * inner + i % inner];
    }
    return y;
}

/* Element-wise indices may cover less than x along the other axes. */
static weft_shape draw_within(trial *t, weft_shape shape)
{
    for (int axis = 0; axis < shape.rank; axis++)
        if (one_in(t, 3))
            shape.dims[axis] = draw(t, 1, shape.dims[axis]);
    return shape;
}

static array *gather_elements(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int axis = choose_axis(t, x->shape.rank, 0);
    int64_t length = x->shape.dims[axis];
    weft_shape shape = draw_within(t, x->shape);
    shape.dims[axis] = draw(t, t->chained, length + 2);
    const array *index = pass(t, indices(t, draw_index_type(t), shape, &length, 1));
    array *y = result(t, x->dtype, shape);
    FOR_EACH(i, &shape)
    y->at[i.flat] = *along(x, i, axis, from_start(index->at[i.flat], length));
    return y;
}

/* The place of one tuple of indices among all that `depth` axes of these lengths have. */
static int64_t tuple_offset(const array *index, int64_t tuple, const int64_t *lengths, int depth)
{
    int64_t offset = 0;
    for (int k = 0; k < depth; k++)
        offset = offset * lengths[k] + from_start(index->at[tuple * depth + k], lengths[k]);
    return offset;
}

static array *gather_nd(trial *t, const op_case *test, array *x)
{
    int rank = x->shape.rank, batch = t->opset >= 12 && one_in(t, 2) ? draw_index(t, rank) : 0;
    int depth = (int)draw(t, 1, rank - batch);
    const int64_t *lengths = x->shape.dims + batch;
    weft_shape picks = draw_shape(t, 0, x->count < 50 ? 2 : 1, true);
    weft_shape tuples = joined(joined(*SCALAR_SHAPE, &x->shape, 0, batch), &picks, 0, picks.rank);
    apply(t, test->op, x);
    if (batch > 0)
        set_int(t, "batch_dims", batch);
    const array *index =
        pass(t, indices(t, WEFT_INT64, with_axis(tuples, tuples.rank, depth), lengths, depth));
    array *y = result(t, x->dtype, joined(tuples, &x->shape, batch + depth, rank));
    int64_t inner = shape_span(&x->shape, batch + depth, rank);
    for (int64_t i = 0; i < y->count; i++) {
        int64_t start = i / inner / shape_count(&picks) * shape_span(&x->shape, batch, rank);
        y->at[i] =
            x->at[start + tuple_offset(index, i / inner, lengths, depth) * inner + i % inner];
    }
    return y;
}

typedef number (*reduction)(number old, number update);

/* The same sum as `plus`, under another address so that `finish_means` knows to divide. */
static number toward_mean(number old, number update)
{
    return old + update;
}

/* NULL when an update replaces the old value. Indices must then not repeat. */
static reduction choose_reduction(trial *t, weft_dtype dtype)
{
    static const char *const words[] = {"none", "add", "mul", "max", "min", "mean"};
    static const reduction reductions[] = {NULL, plus, times, larger, smaller, toward_mean};
    if (t->opset < 16 || dtype == WEFT_BOOL)
        return NULL;
    int count = t->opset >= 29 ? 6 : t->opset >= 18 ? 5 : 3;
    return reductions[choose_word(t, "reduction", words, count)];
}

/* `hits` counts each element's updates. */
static array *finish_means(array *y, const array *hits, reduction reduce)
{
    for (int64_t i = 0; reduce == toward_mean && i < y->count; i++) {
        number mean = y->at[i] / (hits->at[i] + 1);
        y->at[i] = is_real(y->dtype) ? mean : floorl(mean);
    }
    return y;
}

static array *pass_updates(trial *t, const array *x, weft_shape shape, reduction reduce)
{
    return pass(t, fresh(t, x->dtype, shape, reduce == times ? FACTORS : ORDINARY));
}

static array *scatter_elements(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int axis = choose_axis(t, x->shape.rank, 0);
    reduction reduce = choose_reduction(t, x->dtype);
    int64_t length = x->shape.dims[axis];
    weft_shape shape = draw_within(t, x->shape);
    shape.dims[axis] = draw(t, 0, reduce ? length + 3 : length);
    array *index = pass(t, indices(t, draw_index_type(t), shape, &length, 1));
    const array *updates = pass_updates(t, x, shape, reduce);
    array *y = copy_elements(result(t, x->dtype, x->shape), x);
    array *hits = blank(t, WEFT_INT64, x->shape);
    FOR_EACH(i, &shape)
    {
        /* Each line of indices counts on from its first, around the axis. */
        if (!reduce && i.at[axis] > 0)
            index->at[i.flat] = ((int64_t)*along(index, i, axis, 0) + i.at[axis]) % length;
        number *target = along(y, i, axis, from_start(index->at[i.flat], length));
        *target = reduce ? reduce(*target, updates->at[i.flat]) : updates->at[i.flat];
        hits->at[target - y->at]++;
    }
    return finish_means(y, hits, reduce);
}

/* Makes the tuples count on from the first, so that they differ. */
static void make_distinct(array *index, const int64_t *lengths, int depth)
{
    for (int64_t tuple = 1; tuple < index->count / depth; tuple++) {
        int64_t offset = tuple_offset(index, 0, lengths, depth) + tuple;
        for (int k = depth - 1; k >= 0; offset /= lengths[k--])
            index->at[tuple * depth + k] = offset % lengths[k];
    }
}

static array *scatter_nd(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    reduction reduce = choose_reduction(t, x->dtype);
    int rank = x->shape.rank, depth = (int)draw(t, 1, rank);
    int64_t places = shape_span(&x->shape, 0, depth), inner = x->count / places;
    weft_shape tuples = draw_shape(t, 0, 2, true);
    if (shape_count(&tuples) > (reduce ? 12 : places))
        tuples = *SHAPE(min_int(places, 12));
    array *index = pass(
        t, indices(t, WEFT_INT64, with_axis(tuples, tuples.rank, depth), x->shape.dims, depth));
    if (!reduce)
        make_distinct(index, x->shape.dims, depth);
    const array *updates = pass_updates(t, x, joined(tuples, &x->shape, depth, rank), reduce);
    array *y = copy_elements(result(t, x->dtype, x->shape), x);
    array *hits = blank(t, WEFT_INT64, x->shape);
    for (int64_t i = 0; i < updates->count; i++) {
        int64_t place = tuple_offset(index, i / inner, x->shape.dims, depth);
        number *target = &y->at[place * inner + i % inner];
        *target = reduce ? reduce(*target, updates->at[i]) : updates->at[i];
        hits->at[target - y->at]++;
    }
    return finish_means(y, hits, reduce);
}

static array *nonzero(trial *t, const op_case *test, array *x)
{
    int64_t count = 0, found = 0;
    for (int64_t i = 0; i < x->count; i++)
        count += x->at[i] != 0;
    apply(t, test->op, x);
    array *y = result(t, WEFT_INT64, *SHAPE(x->shape.rank, count));
    FOR_EACH(i, &x->shape)
    {
        if (x->at[i.flat] == 0)
            continue;
        for (int axis = 0; axis < x->shape.rank; axis++)
            y->at[axis * count + found] = i.at[axis];
        found++;
    }
    return y;
}

array *positive_elements(trial *t, array *x)
{
    t->shapes_from_data = true;
    array *zero = literal_scalar(t, x->dtype, 0);
    apply(t, "Greater", x);
    pass(t, zero);
    array *mask = result(t, WEFT_BOOL, x->shape);
    for (int64_t i = 0; i < x->count; i++)
        mask->at[i] = x->at[i] > 0;
    array *columns = nonzero(t, op_case_find("NonZero"), mask);
    apply(t, "Transpose", columns);
    array *tuples = result(t, WEFT_INT64, *SHAPE(columns->shape.dims[1], x->shape.rank));
    FOR_EACH(i, &tuples->shape)
    tuples->at[i.flat] = *cell(columns, (int64_t[MAX_RANK]){i.at[1], i.at[0]});
    apply(t, "GatherND", x);
    pass(t, tuples);
    array *y = result(t, x->dtype, *SHAPE(tuples->shape.dims[0]));
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] = x->at[tuple_offset(tuples, i, x->shape.dims, x->shape.rank)];
    return y;
}

static array *scatter(trial *t, const op_case *test, array *x)
{
    t->opset = (int)draw(t, 9, 10);
    return scatter_elements(t, test, x);
}

static array *tensor_scatter(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, x);
    int axis = (int)draw(t, 1, x->shape.rank - 1);
    if (axis != x->shape.rank - 2)
        set_int(t, "axis", spell(t, axis, x->shape.rank));
    bool circular = choose_word(t, "mode", WEFT_NAMES("linear", "circular"), 2);
    int64_t length = x->shape.dims[axis], count = draw(t, 0, length);
    const array *update = pass(t, fresh(t, x->dtype, with_dim(x->shape, axis, count), ORDINARY));
    array *starts = one_in(t, 4) ? NULL : pass(t, literal(t, WEFT_INT64, *SHAPE(x->shape.dims[0])));
    for (int64_t i = 0; starts && i < starts->count; i++)
        starts->at[i] = draw(t, 0, circular ? 3 * length : length - count);
    array *y = copy_elements(result(t, x->dtype, x->shape), x);
    FOR_EACH(i, &update->shape)
    {
        int64_t start = starts ? (int64_t)starts->at[i.at[0]] : 0;
        *along(y, i, axis, (start + i.at[axis]) % length) = update->at[i.flat];
    }
    return y;
}

static array *compress(trial *t, const op_case *test, array *x)
{
    t->shapes_from_data = true;
    apply(t, test->op, x);
    bool flat = one_in(t, 3);
    int axis = flat ? 0 : choose_axis(t, x->shape.rank, NO_PRESET);
    array source = *x;
    source.shape = flat ? *SHAPE(x->count) : x->shape;
    int64_t length = draw(t, 0, source.shape.dims[axis]), count = 0;
    const array *condition = pass(t, fresh(t, WEFT_BOOL, *SHAPE(length), ORDINARY));
    int64_t *places = trial_alloc(t, (size_t)length + 1, sizeof *places);
    for (int64_t i = 0; i < length; i++)
        if (condition->at[i] != 0)
            places[count++] = i;
    array *y = result(t, x->dtype, with_dim(source.shape, axis, count));
    FOR_EACH(i, &y->shape)
    y->at[i.flat] = *along(&source, i, axis, places[i.at[axis]]);
    return y;
}

static const op_case cases[] = {
    {"Gather", gather, 6, DTYPES_ANY, EXTREME, CHAINS | GROWS, 1},
    {"GatherElements", gather_elements, 11, DTYPES_ANY, EXTREME, CHAINS | NOT_EMPTY, 1},
    {"GatherND", gather_nd, 11, DTYPES_ANY, EXTREME, NOT_EMPTY, 1},
    {"ScatterElements", scatter_elements, 11, DTYPES_ANY, ORDINARY, CHAINS | KINKED | NOT_EMPTY, 1},
    {"ScatterND", scatter_nd, 11, DTYPES_ANY, ORDINARY, CHAINS | KINKED | NOT_EMPTY, 1},
    {"NonZero", nonzero, 9, DTYPES_ANY, TIED_NAN, NO_GRADIENT, 1},
    {"Scatter", scatter, 9, DTYPES_ANY, ORDINARY, NOT_EMPTY, 1},
    {"TensorScatter", tensor_scatter, 24, DTYPES_ANY, EXTREME, NOT_EMPTY, 2},
    {"Compress", compress, 9, DTYPES_ANY, EXTREME, 0, 1},
};

REGISTER_CASES(cases)

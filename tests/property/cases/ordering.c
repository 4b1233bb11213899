/* Cases for the ops that sort. An element's place is found by counting those that come before it.
 */
#include "tests/property/cases.h"

/* NaN is the greatest. */
static int compare(number a, number b)
{
    return isnan(a) || isnan(b) ? !!isnan(a) - !!isnan(b) : (a > b) - (a < b);
}

static array *top_k(trial *t, const op_case *test, array *x)
{
    x = one_in(t, 2) ? x : fresh(t, x->dtype, x->shape, EXTREME);
    apply(t, test->op, x);
    int axis = choose_axis(t, x->shape.rank, -1);
    int64_t length = x->shape.dims[axis], count = draw(t, t->opset < 10, length);
    if (t->opset < 10)
        set_int(t, "k", count);
    else
        pass(t, literal_list(t, WEFT_INT64, (list){1, {count}}));
    int direction = t->opset < 11 || choose_flag(t, "largest", true) ? 1 : -1;
    array *y = result(t, x->dtype, with_dim(x->shape, axis, count));
    array *places = expose(t, result(t, WEFT_INT64, y->shape));
    FOR_EACH(i, &x->shape)
    {
        int64_t rank = 0;
        for (int64_t k = 0; k < length; k++) {
            int order = direction * compare(*along(x, i, axis, k), x->at[i.flat]);
            rank += order > 0 || (order == 0 && k < i.at[axis]);
        }
        if (rank < count) {
            *along(y, i, axis, rank) = x->at[i.flat];
            *along(places, i, axis, rank) = i.at[axis];
        }
    }
    return y;
}

static int compare_slices(const array *x, int axis, int64_t a, int64_t b)
{
    weft_shape slice = with_dim(x->shape, axis, 1);
    FOR_EACH(i, &slice)
    {
        int order = compare(*along(x, i, axis, a), *along(x, i, axis, b));
        if (order)
            return order;
    }
    return 0;
}

static array *unique(trial *t, const op_case *test, array *x)
{
    t->shapes_from_data = true;
    apply(t, test->op, x);
    bool flat = one_in(t, 3), sorted = choose_flag(t, "sorted", true);
    int axis = flat ? 0 : choose_axis(t, x->shape.rank, NO_PRESET);
    array source = *x;
    source.shape = flat ? *SHAPE(x->count) : x->shape;
    int64_t length = source.shape.dims[axis], count = 0;
    int64_t *first = trial_alloc(t, (size_t)length + 1, sizeof *first);
    for (int64_t k = 0; k < length; k++) {
        while (compare_slices(&source, axis, first[k], k) != 0)
            first[k]++;
        count += first[k] == k;
    }
    array *y = result(t, x->dtype, with_dim(source.shape, axis, count));
    array *firsts = expose(t, result(t, WEFT_INT64, *SHAPE(count)));
    array *inverse = expose(t, result(t, WEFT_INT64, *SHAPE(length)));
    array *counts = expose(t, result(t, WEFT_INT64, *SHAPE(count)));
    for (int64_t k = 0; k < length; k++) {
        int64_t rank = 0;
        for (int64_t other = 0; other < length; other++)
            rank += first[other] == other &&
                    (sorted ? compare_slices(&source, axis, other, k) < 0 : other < first[k]);
        inverse->at[k] = rank;
        firsts->at[rank] = first[k];
        counts->at[rank]++;
    }
    FOR_EACH(i, &y->shape)
    y->at[i.flat] = *along(&source, i, axis, (int64_t)firsts->at[i.at[axis]]);
    return y;
}

static const op_case cases[] = {
    {"TopK", top_k, 6, DTYPES_NUMBER, TIED_NAN, KINKED | NOT_EMPTY, 1},
    {"Unique", unique, 11, DTYPES_NUMBER | DTYPES_BOOL, TIED_NAN, KINKED, 1, 2},
};

REGISTER_CASES(cases)

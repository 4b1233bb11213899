/* Cases for matrix products. */
#include "tests/property/cases.h"

/* A matrix inside an array. */
typedef struct strided_matrix {
    const number *at;
    int64_t row_step, column_step;
} strided_matrix;

static void multiply(number *product, strided_matrix a, strided_matrix b, int64_t height,
                     int64_t width, int64_t depth)
{
    for (int64_t i = 0; i < height; i++) {
        for (int64_t j = 0; j < width; j++) {
            number sum = 0;
            for (int64_t k = 0; k < depth; k++)
                sum += a.at[i * a.row_step + k * a.column_step] *
                       b.at[k * b.row_step + j * b.column_step];
            product[i * width + j] = sum;
        }
    }
}

/* In a large trial, neither the product nor the new factor may dwarf the operand. */
static int64_t draw_side(trial *t, int64_t depth)
{
    enum { LARGEST_FACTOR = 500000 };
    if (t->large)
        return min_int(draw(t, 24, 96), min_int(2 * depth, divide_up(LARGEST_FACTOR, depth)));
    return !t->chained && one_in(t, 16) ? 0 : draw_extent(t);
}

static weft_shape batch_of(const array *x)
{
    return joined(*SCALAR_SHAPE, &x->shape, 0, x->shape.rank > 2 ? x->shape.rank - 2 : 0);
}

static const number *matrix_under(const array *x, const cursor *i, int64_t size)
{
    weft_shape batch = batch_of(x);
    return x->at + offset_of(&batch, i->at + i->shape->rank - batch.rank) * size;
}

/* The other factor for x, on its left or its right: a vector, a matrix or a batch of them. */
static array *draw_factor(trial *t, const array *x, bool on_left)
{
    int rank = x->shape.rank;
    int64_t depth = x->shape.dims[on_left && rank > 1 ? rank - 2 : rank - 1];
    int64_t side = draw_side(t, depth);
    weft_shape batch = batch_of(x), shape = on_left ? *SHAPE(side, depth) : *SHAPE(depth, side);
    if (one_in(t, 8))
        shape = *SHAPE(depth);
    else if (one_in(t, 2))
        shape = joined(t->large ? batch : draw_partner(t, &batch), &shape, 0, 2);
    return operand(t, x->dtype, shape, ORDINARY);
}

static array *matmul(trial *t, const op_case *test, array *x)
{
    bool on_left = one_in(t, 4);
    array *other = draw_factor(t, x, on_left), *a = on_left ? other : x, *b = on_left ? x : other;
    int64_t depth = a->shape.dims[a->shape.rank - 1];
    int64_t height = a->shape.rank > 1 ? a->shape.dims[a->shape.rank - 2] : 1;
    int64_t width = b->shape.rank > 1 ? b->shape.dims[b->shape.rank - 1] : 1;
    weft_shape batch = broadcast(batch_of(a), batch_of(b));
    apply(t, test->op, a);
    pass(t, b);
    /* A vector contributes no axis. */
    array *y = result(
        t, x->dtype,
        joined(batch, SHAPE(height, width), a->shape.rank > 1 ? 0 : 1, b->shape.rank > 1 ? 2 : 1));
    FOR_EACH(i, &batch)
    {
        strided_matrix left = {matrix_under(a, &i, height * depth), depth, 1};
        strided_matrix right = {matrix_under(b, &i, depth * width), width, 1};
        multiply(y->at + i.flat * height * width, left, right, height, width, depth);
    }
    return y;
}

static strided_matrix matrix_of(const array *x, bool transposed)
{
    int64_t width = x->shape.dims[1];
    return transposed ? (strided_matrix){x->at, 1, width} : (strided_matrix){x->at, width, 1};
}

static array *gemm(trial *t, const op_case *test, array *a)
{
    apply(t, test->op, a);
    bool turn_a = choose_flag(t, "transA", false), turn_b = choose_flag(t, "transB", false);
    number alpha = is_real(a->dtype) ? choose_float(t, "alpha", 1, -2, 2) : 1;
    number beta = is_real(a->dtype) ? choose_float(t, "beta", 1, -2, 2) : 1;
    int64_t height = a->shape.dims[turn_a], depth = a->shape.dims[!turn_a];
    int64_t width = draw_side(t, depth);
    weft_shape shape = *SHAPE(height, width);
    const array *b = pass(
        t, operand(t, a->dtype, turn_b ? *SHAPE(width, depth) : *SHAPE(depth, width), ORDINARY));
    const array *c = NULL;
    if (t->opset < 11 || !one_in(t, 4))
        c = pass(t, operand(t, a->dtype, draw_narrower(t, &shape), ORDINARY));
    if (t->opset < 7)
        set_int(t, "broadcast", 1);
    array *y = result(t, a->dtype, shape);
    multiply(y->at, matrix_of(a, turn_a), matrix_of(b, turn_b), height, width, depth);
    FOR_EACH(i, &shape)
    y->at[i.flat] = alpha * y->at[i.flat] + (c ? beta * spread(c, &i) : 0);
    return y;
}

static array *grouped_matmul(trial *t, const op_case *test, array *x)
{
    int64_t tokens = x->shape.dims[0], depth = x->shape.dims[1];
    int64_t groups = draw(t, 1, 5), picks = draw(t, 0, 3), width = draw_side(t, depth);
    apply(t, test->op, x);
    bool turned = choose_flag(t, "transB", false);
    weft_shape shape = turned ? *SHAPE(groups, width, depth) : *SHAPE(groups, depth, width);
    const array *weights = pass(t, fresh(t, x->dtype, shape, ORDINARY));
    weft_dtype index_type = one_in(t, 2) ? WEFT_INT32 : WEFT_INT64;
    array *chosen = pass(t, indices(t, index_type, *SHAPE(tokens, picks), &groups, 1));
    for (int64_t i = 0; i < chosen->count; i++)
        chosen->at[i] += chosen->at[i] < 0 ? groups : 0;
    const array *bias =
        one_in(t, 2) ? pass(t, fresh(t, x->dtype, *SHAPE(groups, width), ORDINARY)) : NULL;
    array *y = result(t, x->dtype, *SHAPE(tokens, picks, width));
    FOR_EACH(i, &y->shape)
    {
        int64_t group = (int64_t)AT(chosen, i.at[0], i.at[1]), column = i.at[2];
        y->at[i.flat] = bias ? AT(bias, group, column) : 0;
        for (int64_t k = 0; k < depth; k++)
            y->at[i.flat] += AT(x, i.at[0], k) * (turned ? AT(weights, group, column, k)
                                                         : AT(weights, group, k, column));
    }
    return y;
}

#define PRODUCTS                                                                                   \
    (DTYPES_REAL | DTYPE_BIT(WEFT_INT32) | DTYPE_BIT(WEFT_INT64) | DTYPE_BIT(WEFT_UINT32) |        \
     DTYPE_BIT(WEFT_UINT64))

static const op_case cases[] = {
    {"MatMul", matmul, 6, PRODUCTS, ORDINARY, CHAINS, 1},
    {"Gemm", gemm, 6, PRODUCTS, ORDINARY, CHAINS, 2, 2},
    {"GroupedMatMul", grouped_matmul, 29, DTYPES_REAL, ORDINARY, 0, 2, 2},
};

REGISTER_CASES(cases)

#include "tests/property/compose.h"

#include "tests/property/check.h"
#include "tests/support/harness.h"

enum { DEEPEST_BODY = 2, SMALL_CHAIN_COUNT = 1500, LARGE_CHAIN_COUNT = 500000 };

static bool fits(const trial *t, const op_case *test, const array *x)
{
    int highest_rank = test->highest_rank ? test->highest_rank : MAX_RANK;
    if (x->shape.rank < test->lowest_rank || x->shape.rank > highest_rank || t->opset < test->since)
        return false;
    if ((test->traits & KINKED) && t->smooth)
        return false;
    if ((test->traits & GROWS) && x->count > SMALL_CHAIN_COUNT / 8)
        return false;
    return (test->traits & CHAINS) && !((test->traits & HAS_BODY) && t->depth >= DEEPEST_BODY);
}

/* Lets later ops use `y` again, and now and then makes it an output as well. */
static array *keep(trial *t, array *y)
{
    for (int64_t i = 0; i < y->count; i++)
        if (isfinite(y->at[i]) && fabsl(y->at[i]) > t->peak)
            t->peak = fabsl(y->at[i]);
    y->scale = t->peak;
    add(&t->position.pool, y);
    return one_in(t, 6) ? expose(t, y) : y;
}

/* Leaves x as it is when the case does not fit. */
static array *link_case(trial *t, const op_case *test, array *x)
{
    return fits(t, test, x) ? keep(t, test->build(t, test, x)) : x;
}

static array *link_one_of(trial *t, const char *const *ops, array *x)
{
    int count = 0;
    while (ops[count])
        count++;
    return link_case(t, op_case_find(ops[draw_index(t, count)]), x);
}

static array *link_any(trial *t, array *x)
{
    int count = 0;
    while (op_case_at((size_t)count))
        count++;
    const op_case *test;
    do
        test = op_case_at((size_t)draw_index(t, count));
    while (!fits(t, test, x));
    return link_case(t, test, x);
}

static array *link_pair(trial *t, const char *op, array *x, array *other)
{
    bool swapped = one_in(t, 2);
    return keep(t,
                combine(t, op, op_case_find(op)->binary, swapped ? other : x, swapped ? x : other));
}

static bool broadcasts_to(const weft_shape *from, const weft_shape *to)
{
    for (int axis = 1; axis <= from->rank; axis++) {
        int64_t length = from->dims[from->rank - axis];
        if (axis > to->rank || (length != 1 && length != to->dims[to->rank - axis]))
            return false;
    }
    return true;
}

/* Combines x with an earlier value, as a residual does, or a reduction with its operand. */
static array *link_back(trial *t, array *x)
{
    static const char *const ops[] = {"Add", "Add", "Sub", "Mul"};
    const group *pool = &t->position.pool;
    int start = draw_index(t, pool->count);
    for (int i = 0; i < pool->count; i++) {
        array *other = pool->items[(start + i) % pool->count];
        if (other != x &&
            (broadcasts_to(&other->shape, &x->shape) || broadcasts_to(&x->shape, &other->shape)))
            return link_pair(t, ops[draw_index(t, COUNT_OF(ops))], x, other);
    }
    return x;
}

static array *link_activation(trial *t, array *x)
{
    return link_one_of(
        t, WEFT_NAMES("Relu", "Relu", "Relu", "Gelu", "Sigmoid", "Tanh", "HardSwish", "Clip"), x);
}

/* A layer as exporters write it, whose tail the rewrites fold into the product. */
static array *link_layer(trial *t, array *x)
{
    bool image = x->shape.rank >= 3 && x->shape.rank <= 5 && !one_in(t, 3);
    const char *op = image ? "Conv" : x->shape.rank == 2 && one_in(t, 2) ? "Gemm" : "MatMul";
    array *y = link_case(t, op_case_find(op), x);
    if (one_in(t, 2) && y->shape.rank > 0) {
        weft_shape bias = *SHAPE(y->shape.dims[image ? 1 : y->shape.rank - 1]);
        while (image && bias.rank < y->shape.rank - 1)
            bias = with_axis(bias, 1, 1);
        y = link_pair(t, one_in(t, 4) ? "Mul" : "Add", y, fresh(t, y->dtype, bias, ORDINARY));
    }
    if (one_in(t, 2))
        y = link_case(t, op_case_find("BatchNormalization"), y);
    if (one_in(t, 2))
        y = link_pair(t, "Add", y, operand(t, y->dtype, y->shape, ORDINARY));
    return one_in(t, 5) ? y : link_activation(t, y);
}

array *chain_in_place(trial *t, array *x)
{
    if (t->nests)
        x = link_case(t, op_case_find("Loop"), x);
    for (int64_t links = draw(t, 0, 2); links > 0; links--) {
        if (one_in(t, 2)) {
            array *other = operand(t, x->dtype, draw_narrower(t, &x->shape), ORDINARY);
            x = link_pair(t, one_in(t, 2) ? "Mul" : "Add", x, other);
        } else if (one_in(t, 3) && !t->large) {
            x = link_one_of(t, WEFT_NAMES("If", "Loop", "Loop", "Scan"), x);
        } else {
            x = link_one_of(t, WEFT_NAMES("Sin", "Relu", "Neg", "Erf", "Softmax", "Identity"), x);
        }
    }
    return link_case(t, op_case_find("Tanh"), x);
}

/* Draws the next op's operand: mostly the newest value, but none that is too large or too small. */
static array *draw_source(trial *t, array *newest)
{
    const group *pool = &t->position.pool;
    array *x = one_in(t, 6) ? pool->items[draw_index(t, pool->count)] : newest;
    int64_t most = t->large ? LARGE_CHAIN_COUNT : SMALL_CHAIN_COUNT;
    int64_t fewest = t->large ? LARGE_CHAIN_COUNT / 50 : 1;
    for (int i = pool->count - 1; i >= 0; i--) {
        if (x->count >= fewest && x->count <= most && x->shape.rank <= 6)
            break;
        x = pool->items[i];
    }
    return x;
}

static array *link_something(trial *t, array *x)
{
    switch (draw(t, 0, 7)) {
    case 0:
    case 1:
        return link_layer(t, x);
    case 2:
        return link_back(t, x);
    case 3:
        return link_one_of(
            t, WEFT_NAMES("Transpose", "Slice", "Reshape", "Expand", "Concat", "Pad"), x);
    case 4:
        return link_back(t, link_one_of(t, WEFT_NAMES("ReduceSum", "ReduceMean", "ReduceMax"), x));
    default:
        return link_any(t, x);
    }
}

static weft_shape draw_large_shape(trial *t)
{
    int64_t count = draw(t, 100000, 300000), width = draw(t, 24, 90);
    int64_t batch = draw(t, 1, 6), channels = draw(t, 8, 24);
    switch (draw(t, 0, 3)) {
    case 0:
        return *SHAPE(count / width, width);
    case 1:
        return *SHAPE(batch, min_int(count / batch / width, 700), width);
    default:
        return *SHAPE(batch, channels, count / batch / channels / width, width);
    }
}

static array *begin_chain(trial *t)
{
    t->chained = true;
    t->opset = (int)draw(t, one_in(t, 4) ? 11 : 20, LAST_OPSET);
    weft_dtype dtype = t->script.order == 2 || one_in(t, 2) ? WEFT_FLOAT64 : WEFT_FLOAT32;
    t->smooth = dtype == WEFT_FLOAT32 && t->script.order > 0;
    array *x =
        fresh(t, dtype, t->large ? draw_large_shape(t) : draw_shape(t, 1, 4, false), ORDINARY);
    add(&t->position.pool, x);
    return x;
}

static array *compose(trial *t, const op_case *unused)
{
    (void)unused;
    array *x = begin_chain(t), *y = link_any(t, x);
    for (int64_t links = draw(t, 1, t->large ? 3 : 6); links > 0; links--) {
        array *source = draw_source(t, y);
        if (source != y && one_in(t, 2))
            expose(t, y);
        y = link_something(t, source);
    }
    return y == x ? link_any(t, x) : y;
}

static array *compose_large(trial *t, const op_case *unused)
{
    t->large = true;
    return compose(t, unused);
}

static array *nest_loops(trial *t, const op_case *loop)
{
    t->nests = true;
    array *x = begin_chain(t);
    return keep(
        t, loop->build(t, loop, x->shape.rank > 3 ? link_case(t, op_case_find("Flatten"), x) : x));
}

/* Nothing after the selection may draw from its shape, which is only known from the data. */
static array *select_by_data(trial *t, const op_case *unused)
{
    (void)unused;
    array *x = begin_chain(t);
    x = positive_elements(t, link_one_of(t, WEFT_NAMES("Sin", "Transpose", "Neg"), x));
    x = link_pair(t, "Mul", x, fresh(t, x->dtype, *SCALAR_SHAPE, ORDINARY));
    return link_one_of(t, WEFT_NAMES("Sin", "Softmax", "CumSum"), x);
}

TEST(values, compositions)
{
    check_property(&(property){compose}, 600);
}

TEST(gradients, compositions)
{
    check_property(&(property){compose, .order = 1}, 300);
}

TEST(hessians, compositions)
{
    check_property(&(property){compose, .order = 2}, 100);
}

TEST(values, large_compositions)
{
    check_property(&(property){compose_large}, 12);
}

TEST(gradients, large_compositions)
{
    check_property(&(property){compose_large, .order = 1}, 6);
}

TEST(gradients, nested_loops)
{
    check_property(&(property){nest_loops, op_case_find("Loop"), 1}, 16);
}

TEST(hessians, nested_loops)
{
    check_property(&(property){nest_loops, op_case_find("Loop"), 2}, 12);
}

TEST(gradients, shapes_from_data)
{
    check_property(&(property){select_by_data, .order = 1}, 16);
}

TEST(hessians, shapes_from_data)
{
    check_property(&(property){select_by_data, .order = 2}, 8);
}

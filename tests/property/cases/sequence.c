/* Cases for sequences and optionals. A trial's outputs are tensors, so each reads a tensor back. */
#include "tests/property/cases.h"
#include "tests/support/harness.h"

/* A sequence of x and a few more of its type, which `items` receives. */
static array *construct(trial *t, array *x, bool same_shape, group *items)
{
    add(items, x);
    for (int more = (int)draw(t, 1, 3); more; more--)
        add(items, fresh(t, x->dtype, same_shape ? x->shape : draw_shape(t, 0, 2, true), ORDINARY));
    apply(t, "SequenceConstruct", x);
    for (int i = 1; i < items->count; i++)
        pass(t, items->items[i]);
    return result(t, WEFT_UNDEFINED, *SCALAR_SHAPE);
}

static array *position_of(trial *t, int index, int count)
{
    return literal_scalar(t, one_in(t, 2) ? WEFT_INT32 : WEFT_INT64,
                          index == count ? count : spell(t, index, count));
}

static array *pick(trial *t, array *sequence, const group *items)
{
    int index = draw_index(t, items->count);
    array *place = position_of(t, index, items->count), *item = items->items[index];
    CU_ASSERT_PTR_NOT_NULL_FATAL(item);
    apply(t, "SequenceAt", sequence);
    pass(t, place);
    return copy_elements(result(t, item->dtype, item->shape), item);
}

static array *construct_and_pick(trial *t, const op_case *test, array *x)
{
    (void)test;
    group items = {0};
    array *sequence = construct(t, x, false, &items);
    return pick(t, sequence, &items);
}

static array *length(trial *t, const op_case *test, array *x)
{
    group items = {0};
    apply(t, test->op, construct(t, x, false, &items));
    array *y = result(t, WEFT_INT64, *SCALAR_SHAPE);
    y->at[0] = items.count;
    return y;
}

static array *insert_into(trial *t, array *sequence, const group *items, array *x)
{
    bool at_end = one_in(t, 3);
    int index = at_end ? items->count : draw_index(t, items->count + 1);
    array *place = at_end ? NULL : position_of(t, index, items->count);
    apply(t, "SequenceInsert", sequence);
    pass(t, x);
    if (place)
        pass(t, place);
    group longer = {0};
    for (int i = 0; i <= items->count; i++)
        add(&longer, i == index ? x : items->items[i - (i > index)]);
    return pick(t, result(t, WEFT_UNDEFINED, *SCALAR_SHAPE), &longer);
}

static array *insert(trial *t, const op_case *test, array *x)
{
    (void)test;
    group items = {0};
    array *sequence = construct(t, fresh(t, x->dtype, *SHAPE(2), ORDINARY), false, &items);
    return insert_into(t, sequence, &items, x);
}

static array *empty(trial *t, const op_case *test, array *x)
{
    apply(t, test->op, NULL);
    t->body->last->inputs.count = 0;
    if (x->dtype != WEFT_FLOAT32 || one_in(t, 2))
        set_int(t, "dtype", x->dtype);
    return insert_into(t, result(t, WEFT_UNDEFINED, *SCALAR_SHAPE), &(group){0}, x);
}

static array *erase(trial *t, const op_case *test, array *x)
{
    group items = {0}, shorter = {0};
    array *sequence = construct(t, x, false, &items);
    bool at_end = one_in(t, 3);
    int index = at_end ? items.count - 1 : draw_index(t, items.count);
    array *place = at_end ? NULL : position_of(t, index, items.count);
    apply(t, test->op, sequence);
    if (place)
        pass(t, place);
    for (int i = 0; i < items.count; i++)
        if (i != index)
            add(&shorter, items.items[i]);
    return pick(t, result(t, WEFT_UNDEFINED, *SCALAR_SHAPE), &shorter);
}

static array *concat(trial *t, const op_case *test, array *x)
{
    group items = {0};
    apply(t, test->op, construct(t, x, true, &items));
    bool stacks = choose_flag(t, "new_axis", false);
    int axis = choose_axis(t, x->shape.rank + stacks, NO_PRESET);
    weft_shape part = stacks ? with_axis(x->shape, axis, 1) : x->shape;
    array *y = result(t, x->dtype, with_dim(part, axis, part.dims[axis] * items.count));
    for (int k = 0; k < items.count; k++)
        FOR_EACH(i, &part)
    *along(y, i, axis, k * part.dims[axis] + i.at[axis]) = items.items[k]->at[i.flat];
    return y;
}

/* The body multiplies each item by one tensor that is not a sequence. */
static array *map(trial *t, const op_case *test, array *x)
{
    group items = {0}, products = {0};
    array *factor = fresh(t, x->dtype, *SCALAR_SHAPE, ORDINARY);
    apply(t, test->op, construct(t, x, false, &items));
    pass(t, factor);
    array *mapped = result(t, WEFT_UNDEFINED, *SCALAR_SHAPE);

    body *outer = t->body, *inner = trial_alloc(t, 1, sizeof *inner);
    set(t, "body", AS_BODY)->body = inner;
    t->body = inner;
    add(&inner->inputs, blank(t, x->dtype, *SHAPE(1)));
    add(&inner->inputs, blank(t, x->dtype, *SCALAR_SHAPE));
    apply(t, "Mul", inner->inputs.items[0]);
    pass(t, inner->inputs.items[1]);
    add(&inner->outputs, result(t, x->dtype, *SHAPE(1)));
    t->body = outer;

    for (int k = 0; k < items.count; k++) {
        add(&products, blank(t, x->dtype, items.items[k]->shape));
        for (int64_t i = 0; i < items.items[k]->count; i++)
            products.items[k]->at[i] = items.items[k]->at[i] * factor->at[0];
    }
    return pick(t, mapped, &products);
}

static array *wrap(trial *t, array *x)
{
    apply(t, "Optional", x);
    return result(t, WEFT_UNDEFINED, *SCALAR_SHAPE);
}

static array *get_element(trial *t, const op_case *test, array *x)
{
    (void)test;
    apply(t, "OptionalGetElement", wrap(t, x));
    return copy_elements(result(t, x->dtype, x->shape), x);
}

static array *has_element(trial *t, const op_case *test, array *x)
{
    bool present = one_in(t, 2);
    apply(t, test->op, wrap(t, present ? x : NULL));
    array *y = result(t, WEFT_BOOL, *SCALAR_SHAPE);
    y->at[0] = present;
    return y;
}

static const op_case cases[] = {
    {"SequenceConstruct", construct_and_pick, 11, DTYPES_ANY, EXTREME},
    {"SequenceLength", length, 11, DTYPES_ANY, ORDINARY, NO_GRADIENT},
    {"SequenceInsert", insert, 11, DTYPES_ANY, EXTREME},
    {"SequenceEmpty", empty, 11, DTYPES_ANY, EXTREME},
    {"SequenceErase", erase, 11, DTYPES_ANY, EXTREME},
    {"ConcatFromSequence", concat, 11, DTYPES_ANY, EXTREME, 0, 1},
    {"SequenceMap", map, 17, DTYPES_REAL, ORDINARY, HAS_BODY},
    {"Optional", get_element, 15, DTYPES_ANY, EXTREME},
    {"OptionalGetElement", get_element, 15, DTYPES_ANY, EXTREME},
    {"OptionalHasElement", has_element, 15, DTYPES_ANY, ORDINARY, NO_GRADIENT},
};

REGISTER_CASES(cases)

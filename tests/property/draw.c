#include "tests/property/draw.h"

#include <string.h>

/* Shapes of up to this many elements may be widened further. */
enum { SMALL_COUNT = 120 };

uint64_t mix(uint64_t a, uint64_t b)
{
    uint64_t bits = a + (b + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

static uint64_t draw_bits(trial *t)
{
    uint64_t index = ++t->position.draws;
    uint64_t bits = mix(t->script.seed, index);
    return index == t->script.changed_draw ? mix(bits, 0) : bits;
}

static int64_t integer_from(uint64_t bits, int64_t lowest, int64_t highest)
{
    return lowest + (int64_t)(bits % (uint64_t)(highest - lowest + 1));
}

static double real_from(uint64_t bits, double lowest, double highest)
{
    return lowest + (highest - lowest) * (double)(bits >> 11) * 0x1p-53;
}

int64_t draw(trial *t, int64_t lowest, int64_t highest)
{
    return integer_from(draw_bits(t), lowest, highest);
}

int draw_index(trial *t, int count)
{
    return (int)draw(t, 0, count - 1);
}

bool one_in(trial *t, int n)
{
    return draw(t, 1, n) == 1;
}

float draw_float(trial *t, double lowest, double highest)
{
    return (float)real_from(draw_bits(t), lowest, highest);
}

weft_dtype draw_type(trial *t, dtype_set types)
{
    /* The two real types matter more than any other two. */
    if (one_in(t, 3) && (types & DTYPES_REAL))
        types &= DTYPES_REAL;
    for (int skipped = draw_index(t, __builtin_popcount(types)); skipped > 0; skipped--)
        types &= types - 1;
    return (weft_dtype)__builtin_ctz(types);
}

int64_t draw_extent(trial *t)
{
    if (t->large)
        return draw(t, 8, 40);
    return draw(t, 1, one_in(t, 8) ? 37 : 5);
}

weft_shape draw_shape(trial *t, int lowest_rank, int highest_rank, bool may_be_empty)
{
    weft_shape shape = {(int)draw(t, lowest_rank, highest_rank)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = draw_extent(t);
    for (int axis = 0; shape_count(&shape) > 4 * (int64_t)SMALL_COUNT; axis++)
        shape.dims[axis % shape.rank] = divide_up(shape.dims[axis % shape.rank], 2);
    if (may_be_empty && shape.rank > 0 && one_in(t, 10))
        shape.dims[draw_index(t, shape.rank)] = 0;
    return shape;
}

weft_shape draw_narrower(trial *t, const weft_shape *shape)
{
    if (one_in(t, 2))
        return *shape;
    weft_shape narrower = joined(*SCALAR_SHAPE, shape, draw_index(t, shape->rank + 1), shape->rank);
    for (int axis = 0; axis < narrower.rank; axis++)
        if (one_in(t, 3))
            narrower.dims[axis] = 1;
    return narrower;
}

weft_shape draw_partner(trial *t, const weft_shape *shape)
{
    weft_shape wide = *shape;
    if (shape_count(shape) <= SMALL_COUNT && one_in(t, 2)) {
        if (one_in(t, 3))
            wide = with_axis(wide, 0, 1);
        for (int axis = 0; axis < wide.rank; axis++)
            if (wide.dims[axis] == 1)
                wide.dims[axis] = draw(t, !t->chained && one_in(t, 6) ? 0 : 1, 3);
    }
    return draw_narrower(t, &wide);
}

list draw_axes(trial *t, int rank, int count)
{
    list axes = {count};
    for (int axis = 0; axis < rank; axis++) {
        int other = draw_index(t, axis + 1);
        axes.items[axis] = axes.items[other];
        axes.items[other] = axis;
    }
    return axes;
}

int64_t spell(trial *t, int64_t index, int64_t count)
{
    return one_in(t, 3) && t->opset >= 11 && index < count ? index - count : index;
}

list spell_axes(trial *t, list axes, int rank)
{
    for (int i = 0; i < axes.count; i++)
        axes.items[i] = spell(t, axes.items[i], rank);
    return axes;
}

/* Elements */

static const struct {
    double lowest, highest;
    int64_t lowest_integer, highest_integer;
    bool either_sign;
} domains[] = {
    [ORDINARY] = {-2, 2, -9, 9},       [EXTREME] = {-4, 4, -9, 9},
    [TIED] = {-2, 2, -2, 2},           [TIED_NAN] = {-2, 2, -2, 2},
    [SPREAD] = {-120, 120, -120, 120}, [POSITIVE] = {0.25, 3, 1, 9},
    [NONZERO] = {0.5, 3, 1, 9, true},  [UNIT] = {-0.9, 0.9, 0, 0},
    [ABOVE_ONE] = {1.1, 4, 2, 9},      [FACTORS] = {0.8, 1.2, 1, 2, true},
};

static number integer_element(weft_dtype dtype, domain domain, uint64_t bits)
{
    uint64_t more = mix(bits, 0);
    if (dtype == WEFT_BOOL)
        return bits & 1;
    /* A huge integer: odd, so that a trip through a double shows, yet small enough that a sum of
     * two is exact. */
    if (domain == EXTREME && more % 3 == 0)
        return stored(dtype, bits >> 2 | 1);
    bool is_signed = lowest_of(dtype) < 0;
    int64_t value =
        integer_from(bits, domains[domain].lowest_integer, domains[domain].highest_integer);
    if (domains[domain].either_sign && more & 1)
        value = -value;
    return is_signed || value >= 0 ? value : -value;
}

/* A `gentle` trial gets no ties or special values, since derivatives jump at those. */
static number real_element(domain domain, uint64_t bits, bool gentle)
{
    static const double specials[] = {NAN, INFINITY, -INFINITY, 0,   -0.0, 1,   -1,
                                      0.5, -0.5,     1.5,       2.5, -2.5, 100, -100};
    uint64_t more = mix(bits, 0);
    double value = real_from(bits, domains[domain].lowest, domains[domain].highest);
    if (domain == FACTORS && more % 31 == 0)
        return 0;
    if (domains[domain].either_sign && more & 1)
        return -value;
    if (gentle)
        return value;
    if (domain == EXTREME && more % 4 == 0)
        return specials[(more >> 8) % COUNT_OF(specials)];
    if (domain == TIED_NAN && more % 16 == 0)
        return NAN;
    return domain == TIED || domain == TIED_NAN ? round(value) : value;
}

number direction(const array *x, int which, int64_t index)
{
    return (float)real_from(mix(mix(~x->seed, (uint64_t)which), (uint64_t)index), -1, 1);
}

static void apply_nudges(const trial *t, array *x)
{
    for (int which = 0; which < (int)COUNT_OF(t->script.nudges); which++) {
        const nudge *nudge = &t->script.nudges[which];
        if (nudge->step == 0 || (nudge->only && strcmp(nudge->only, x->name) != 0))
            continue;
        for (int64_t i = 0; i < x->count; i++)
            x->at[i] += nudge->step * direction(x, which, i);
    }
}

/* Inputs */

array *literal(trial *t, weft_dtype dtype, weft_shape shape)
{
    array *x = blank(t, dtype, shape);
    x->fed = one_in(t, 2);
    if (!t->muted)
        add(&t->top.inputs, x);
    return x;
}

array *literal_scalar(trial *t, weft_dtype dtype, number value)
{
    array *x = literal(t, dtype, *SCALAR_SHAPE);
    x->at[0] = stored(dtype, value);
    return x;
}

array *literal_list(trial *t, weft_dtype dtype, list items)
{
    array *x = literal(t, dtype, *SHAPE(items.count));
    for (int i = 0; i < items.count; i++)
        x->at[i] = items.items[i];
    return x;
}

static array *seeded(trial *t, weft_dtype dtype, weft_shape shape)
{
    array *x = literal(t, dtype, shape);
    /* The first operand is mostly fed, or most trials would fold to a constant. */
    x->fed |= one_in(t, 2) && t->position.names == 1;
    x->seed = mix(draw_bits(t), x->fed ? t->script.data : 0) | 1;
    return x;
}

array *fresh(trial *t, weft_dtype dtype, weft_shape shape, domain domain)
{
    array *x = seeded(t, dtype, shape);
    bool gentle = t->script.order > 0 || t->chained;
    x->domain = domain;
    x->variable = (!one_in(t, 4) || t->position.names == 1) && is_real(dtype);
    for (int64_t i = 0; i < x->count; i++) {
        uint64_t bits = mix(x->seed, (uint64_t)i);
        x->at[i] = is_real(dtype) ? stored(dtype, real_element(domain, bits, gentle))
                                  : integer_element(dtype, domain, bits);
    }
    if (x->variable)
        apply_nudges(t, x);
    return x;
}

array *coefficients(trial *t, weft_dtype dtype, weft_shape shape)
{
    array *x = seeded(t, dtype, shape);
    for (int64_t i = 0; i < x->count; i++)
        x->at[i] = direction(x, 0, i);
    return x;
}

array *operand(trial *t, weft_dtype dtype, weft_shape shape, domain domain)
{
    const group *pool = &t->position.pool;
    bool reuse = one_in(t, t->chained ? 2 : 8);
    int start = draw_index(t, GROUP_LIMIT);
    bool any_will_do = t->chained && domain <= SPREAD;
    for (int i = 0; reuse && i < pool->count; i++) {
        array *x = pool->items[(start + i) % pool->count];
        if (x->dtype == dtype && shape_equal(&x->shape, &shape) &&
            (any_will_do || x->domain == domain))
            return x;
    }
    return fresh(t, dtype, shape, domain);
}

array *indices(trial *t, weft_dtype dtype, weft_shape shape, const int64_t *limits, int limit_count)
{
    array *x = seeded(t, dtype, shape);
    for (int64_t i = 0; i < x->count; i++) {
        int64_t limit = limits[i % limit_count];
        x->at[i] = integer_from(mix(x->seed, (uint64_t)i), t->opset >= 11 ? -limit : 0, limit - 1);
    }
    return x;
}

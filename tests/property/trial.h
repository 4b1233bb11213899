/* A trial is one random test case: a small model, its inputs, and what every node should give.
 *
 * Code that makes a trial draws its choices, notes the nodes, and computes their results in plain
 * C as it goes. Nothing here calls weft. The same script always makes the same trial, so a trial
 * is varied by making it again: with new data, with one choice changed, or with nudged inputs.
 * For that to work, no choice may depend on the elements of an operand.
 *
 * Everything belongs to the trial's arena. Running out of memory ends the test. */
#pragma once

#include <float.h>
#include <math.h>

#include "base/dtype.h"
#include "base/memory.h"
#include "base/shape.h"

/* Holds every element type exactly, and leaves digits to spare for finite differences. */
typedef long double number;
_Static_assert(LDBL_MANT_DIG >= 64, "long double must hold any 64-bit integer");

/* Where an operand's elements lie. Integers keep to their type as well. */
typedef enum domain {
    ORDINARY,  /* small, of either sign */
    EXTREME,   /* also NaN, infinities, zeros, halves and huge integers */
    TIED,      /* a few values, zero among them, that repeat */
    TIED_NAN,  /* the same with some NaN */
    SPREAD,    /* large enough for a careless exp to overflow */
    POSITIVE,  /* away from zero */
    NONZERO,   /* likewise, of either sign */
    UNIT,      /* inside (-1, 1) */
    ABOVE_ONE, /* away from one */
    FACTORS    /* near 1 or -1, and now and then zero */
} domain;

typedef struct array {
    char name[16];
    weft_dtype dtype; /* WEFT_UNDEFINED for a sequence */
    weft_shape shape;
    int64_t count;
    number *at;
    domain domain;
    bool fed;      /* an input of the model, rather than an initializer */
    bool declared; /* as an output, it states its shape */
    bool variable; /* real data, with respect to which the gradient is taken */
    uint64_t seed; /* of its elements, or 0 where the row chose them */
    number scale;  /* the trial's peak when it was made */
} array;

enum { LIST_LIMIT = 2 * MAX_RANK, GROUP_LIMIT = 160, ATTRIBUTE_LIMIT = 12 };

typedef struct list {
    int count;
    int64_t items[LIST_LIMIT];
} list;

typedef struct group {
    int count;
    array *items[GROUP_LIMIT];
} group;

typedef struct body {
    group inputs, outputs;
    struct call *first, *last;
} body;

typedef struct setting {
    const char *name;
    enum { AS_INT, AS_INTS, AS_FLOAT, AS_FLOATS, AS_WORD, AS_WORDS, AS_TENSOR, AS_BODY } kind;
    const array *numbers;
    const char *words[4];
    const body *body;
} setting;

/* A node of the model. An input that is left out is NULL. */
typedef struct call {
    const char *op;
    group inputs, outputs;
    setting settings[ATTRIBUTE_LIMIT];
    int setting_count;
    struct call *next;
} call;

/* Moves one variable, or all of them when `only` is NULL, by `step` along a random direction. */
typedef struct nudge {
    const char *only;
    number step;
} nudge;

typedef struct script {
    uint64_t seed;
    int order;             /* of the derivative under test */
    uint64_t data;         /* varies the elements of the fed operands */
    uint64_t changed_draw; /* this draw, counted from 1, comes out differently */
    nudge nudges[2];
} script;

/* All that decides what a trial makes next. A loop restores it to go through its body again. */
typedef struct position {
    uint64_t draws;
    int names;
    group pool; /* the values in scope that an op may use again */
} position;

typedef struct trial {
    script script;
    arena arena;
    position position;
    int opset;
    bool chained; /* results feed other ops, so rows keep them well conditioned */
    bool large;   /* tensors are big enough for the planner to tile unasked */
    bool smooth;  /* no op may have a kink, since rounding could put weft on its other side */
    bool nests;   /* every body holds a loop, as deep as bodies go */
    bool shapes_from_data; /* so the model cannot declare any */
    bool muted;            /* going through a body again: nodes and inputs are already noted */
    int depth;             /* of the body being made */
    body top, *body;
    number peak; /* the largest finite magnitude in a chain, which bounds its rounding errors */
    int64_t largest_count;
} trial;

void *trial_alloc(trial *t, size_t count, size_t size);
void add(group *to, array *x);
void append(list *to, int64_t item);
list list_of_dims(const weft_shape *shape);

/* Drawing. Bounds are included. */

uint64_t mix(uint64_t a, uint64_t b);
int64_t draw(trial *t, int64_t lowest, int64_t highest);
int draw_index(trial *t, int count);
bool one_in(trial *t, int n);
float draw_float(trial *t, double lowest, double highest);
weft_dtype draw_type(trial *t, dtype_set types);
/* A positive dimension: mostly small, sometimes longer than a vector register. */
int64_t draw_extent(trial *t);
weft_shape draw_shape(trial *t, int lowest_rank, int highest_rank, bool may_be_empty);
/* A shape that broadcasts to `shape`. */
weft_shape draw_narrower(trial *t, const weft_shape *shape);
/* A shape that broadcasts with `shape`, and may widen it. */
weft_shape draw_partner(trial *t, const weft_shape *shape);
/* `count` different axes, in any order. */
list draw_axes(trial *t, int rank, int count);
/* An axis or an index as a model may spell it: from the start or, negative, from the end. */
int64_t spell(trial *t, int64_t index, int64_t count);
list spell_axes(trial *t, list axes, int rank);

/* Inputs of the model. Each is fed or is an initializer, at random. */

array *fresh(trial *t, weft_dtype dtype, weft_shape shape, domain domain);
/* Like `fresh`, but now and then a value that the trial already has. */
array *operand(trial *t, weft_dtype dtype, weft_shape shape, domain domain);
/* Small reals of either sign. Never a variable. */
array *coefficients(trial *t, weft_dtype dtype, weft_shape shape);
/* Zeros, for the row to fill. Never a variable. */
array *literal(trial *t, weft_dtype dtype, weft_shape shape);
array *literal_scalar(trial *t, weft_dtype dtype, number value);
array *literal_list(trial *t, weft_dtype dtype, list items);
/* Indices of either sign. Element i is valid for an axis of length `limits[i % limit_count]`. */
array *indices(trial *t, weft_dtype dtype, weft_shape shape, const int64_t *limits,
               int limit_count);
/* Element `index` of the direction along which `script.nudges[which]` moves `x`. */
number direction(const array *x, int which, int64_t index);

/* Nodes. `apply` begins one, and the calls that follow add to it. */

void apply(trial *t, const char *op, array *first_input);
array *pass(trial *t, array *input);
/* An input from opset `input_since` on, and an attribute before that. */
void pass_list(trial *t, const char *name, list items, int input_since);
/* The node's next output: zeros, for the row to fill with the expected values. */
array *result(trial *t, weft_dtype dtype, weft_shape shape);
/* A named array that is neither an input nor a result yet. */
array *blank(trial *t, weft_dtype dtype, weft_shape shape);
/* Makes `y` an output of the model. In a body, does nothing. */
array *expose(trial *t, array *y);

setting *set(trial *t, const char *name, int kind);
void set_int(trial *t, const char *name, int64_t value);
void set_ints(trial *t, const char *name, list values);
void set_float(trial *t, const char *name, float value);
void set_word(trial *t, const char *name, const char *word);

/* These draw an attribute, set it (or sometimes not, when it has its default), and return it. */
bool choose_flag(trial *t, const char *name, bool preset);
float choose_float(trial *t, const char *name, float preset, double lowest, double highest);
/* The first word is the default. Returns an index. */
int choose_word(trial *t, const char *name, const char *const *words, int count);
/* Returns the axis counted from the start. */
int choose_axis(trial *t, int rank, int preset);
enum { NO_PRESET = 99 };

/* Walking over arrays. */

typedef struct cursor {
    const weft_shape *shape;
    int64_t flat, count;
    int64_t at[MAX_RANK];
} cursor;

#define FOR_EACH(i, over)                                                                          \
    for (cursor i = {(over), 0, shape_count(over), {0}}; (i).flat < (i).count; advance(&(i)))

static inline void advance(cursor *i)
{
    i->flat++;
    for (int axis = i->shape->rank - 1; axis >= 0 && ++i->at[axis] == i->shape->dims[axis]; axis--)
        i->at[axis] = 0;
}

static inline int64_t offset_of(const weft_shape *shape, const int64_t *at)
{
    int64_t offset = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        offset = offset * shape->dims[axis] + (shape->dims[axis] == 1 ? 0 : at[axis]);
    return offset;
}

/* The element at these coordinates. Any coordinate will do on an axis of length 1. */
static inline number *cell(const array *x, const int64_t *at)
{
    return &x->at[offset_of(&x->shape, at)];
}

#define AT(x, ...) (*cell(x, (int64_t[MAX_RANK]){__VA_ARGS__}))

/* The element of `x` that broadcasting puts under the cursor. */
static inline number spread(const array *x, const cursor *i)
{
    return *cell(x, i->at + i->shape->rank - x->shape.rank);
}

/* The element under the cursor, but at `index` along `axis`. */
static inline number *along(const array *x, cursor i, int axis, int64_t index)
{
    i.at[axis] = index;
    return cell(x, i.at);
}

static inline bool is_real(weft_dtype dtype)
{
    return dtype_in(dtype, DTYPES_REAL);
}

weft_shape broadcast(weft_shape a, weft_shape b);
weft_shape with_dim(weft_shape shape, int axis, int64_t length);
weft_shape with_axis(weft_shape shape, int axis, int64_t length);
weft_shape without_axis(weft_shape shape, int axis);
/* `head`, followed by the axes of `shape` from `begin` up to `end`. */
weft_shape joined(weft_shape head, const weft_shape *shape, int begin, int end);
array *copy_elements(array *to, const array *from);

number lowest_of(weft_dtype dtype);
number highest_of(weft_dtype dtype);
/* `value` as an element: a real is rounded, and an integer is cut toward zero and wraps. */
number stored(weft_dtype dtype, number value);

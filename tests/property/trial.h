/* A trial is one random example: a small model, its inputs, and what every node should give.
 *
 * Code that makes a trial draws its choices, notes the nodes, and computes their results in plain C
 * as it goes. Nothing here calls weft. The same script always makes the same trial, so a trial is
 * varied by making it again: with new data, with one choice changed, or with nudged inputs. For
 * that to work, no choice may depend on the elements of an operand.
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
    TIED_NAN,  /* as TIED, with some NaN */
    SPREAD,    /* large enough for a careless exp to overflow */
    POSITIVE,  /* well above zero */
    NONZERO,   /* away from zero, of either sign */
    UNIT,      /* inside (-1, 1) */
    ABOVE_ONE, /* well above one */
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
    uint64_t seed; /* of its elements, or 0 where the case chose them */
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
    struct trial_node *first, *last;
} body;

typedef struct trial_attribute {
    const char *name;
    enum { AS_INT, AS_INTS, AS_FLOAT, AS_FLOATS, AS_WORD, AS_WORDS, AS_TENSOR, AS_BODY } kind;
    const array *numbers;
    const char *words[4];
    const body *body;
} trial_attribute;

/* A node of the model. An input that is left out is NULL. */
typedef struct trial_node {
    const char *op;
    group inputs, outputs;
    trial_attribute attributes[ATTRIBUTE_LIMIT];
    int attribute_count;
    struct trial_node *next;
} trial_node;

/* Moves one variable, or all of them when `only` is NULL, by `step` along a random direction. */
typedef struct nudge {
    const char *only;
    number step;
} nudge;

/* All that a trial is made from. */
typedef struct script {
    uint64_t seed;
    int order;             /* of the derivative under test */
    uint64_t data;         /* varies the elements of the fed operands */
    uint64_t changed_draw; /* this draw, counted from 1, comes out differently */
    nudge nudges[2];
} script;

/* All that decides what a trial makes next. A loop restores it to go through its body again. */
typedef struct trial_position {
    uint64_t draws;
    int names;
    group pool; /* the values in scope that an op may use again */
} trial_position;

typedef struct trial {
    script script;
    arena arena;
    trial_position position;
    int opset;
    bool chained; /* results feed other ops, so cases keep them well conditioned */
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

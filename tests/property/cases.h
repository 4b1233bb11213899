/* The property tests. Each op has a case, in its family's file under cases/. A case draws a random
 * trial (trial.h, draw.h, nodes.h), and check.h compares weft's results with the trial's.
 *
 * A case gives its op a test of values (values.Add), one of its export (exports.Add) and, where it
 * takes and gives reals, tests of first and second derivatives (gradients.Add, hessians.Add). Cases
 * that can be chained also make up the random compositions of compose.h. Expected values follow the
 * ONNX specification, never weft's code. */
#pragma once

#include "tests/property/nodes.h"

/* The newest opset that the cases know. */
enum { LAST_OPSET = 29 };

typedef enum trait {
    CHAINS = 1,       /* takes any real values, and gives reals of a like size */
    KINKED = 2,       /* its derivative jumps somewhere */
    GROWS = 4,        /* its result can be many times the size of its operand */
    NOT_EMPTY = 8,    /* its first operand needs elements */
    NO_GRADIENT = 16, /* no real input reaches a real result */
    HAS_BODY = 32
} trait;

typedef struct op_case {
    const char *op; /* as weft_graph_node takes it */
    /* Adds the node, with `x` as its first operand, and returns the expected result. Any further
     * results go through `expose`. An op without such an operand takes x's type and shape. */
    array *(*build)(trial *t, const struct op_case *test, array *x);
    int since;       /* the first opset to try */
    dtype_set types; /* this and what follows describe x */
    domain domain;
    trait traits;
    int lowest_rank;
    int highest_rank; /* 0 for the usual limit */
    /* For `build` functions that serve several cases. */
    number (*unary)(number a);
    number (*binary)(number a, number b);
    domain second_domain;
} op_case;

/* Adds a file's cases to the table. */
#define REGISTER_CASES(cases)                                                                      \
    __attribute__((constructor)) static void register_cases(void)                                  \
    {                                                                                              \
        op_cases_register(cases, COUNT_OF(cases));                                                 \
    }

void op_cases_register(const op_case *cases, size_t count);
/* Every case, by index from 0; NULL past the end. */
const op_case *op_case_at(size_t index);
/* NULL when the op has no case. */
const op_case *op_case_find(const char *op);

static inline bool op_case_has_gradient(const op_case *test)
{
    return !(test->traits & NO_GRADIENT) && (test->types & DTYPES_REAL);
}

/* Draws an opset and a first operand for the case, and builds its node. */
array *build_alone(trial *t, const op_case *test);

/* Shared by several families. */

static inline number plus(number a, number b)
{
    return a + b;
}

static inline number times(number a, number b)
{
    return a * b;
}

static inline number larger(number a, number b)
{
    return isnan(a) || a > b ? a : b;
}

static inline number smaller(number a, number b)
{
    return isnan(a) || a < b ? a : b;
}

/* Adds the node `op`, whose result is `function` of a and b, broadcast together. */
array *combine(trial *t, const char *op, number (*function)(number, number), array *a, array *b);
/* Adds the nodes for x[x > 0], whose shape depends on the data. */
array *positive_elements(trial *t, array *x);

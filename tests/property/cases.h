/* The table of test rows: one for each op, in a file for each family.
 *
 * A row gives its op a test of values (values.Add) and, where it takes and gives reals, tests of
 * first and second derivatives (gradients.Add, hessians.Add). Rows that can be chained also make
 * up the random compositions. Expected values follow the ONNX specification, never weft's code. */
#pragma once

#include "tests/property/coverage.h"
#include "tests/property/trial.h"

typedef enum trait {
    CHAINS = 1,       /* takes any real values, and gives reals of a like size */
    KINKED = 2,       /* its derivative jumps somewhere */
    GROWS = 4,        /* its result can be many times the size of its operand */
    NOT_EMPTY = 8,    /* its first operand needs elements */
    NO_GRADIENT = 16, /* no real input reaches a real result */
    HAS_BODY = 32
} trait;

typedef struct test_row {
    const char *op; /* as weft_graph_node takes it */
    /* Adds the node, with `x` as its first operand, and returns the expected result. Any further
     * results go through `expose`. An op without such an operand takes x's type and shape. */
    array *(*build)(trial *t, const struct test_row *row, array *x);
    int since;       /* the first opset to try */
    dtype_set types; /* this and what follows describe x */
    domain domain;
    trait traits;
    int lowest_rank;
    int highest_rank; /* 0 for the usual limit */
    /* For functions that serve several rows. */
    number (*unary)(number a);
    number (*binary)(number a, number b);
    domain second_domain;
} test_row;

/* Adds a file's rows to the table. */
#define TEST_ROWS(rows)                                                                            \
    __attribute__((constructor)) static void register_rows(void)                                   \
    {                                                                                              \
        rows_register(rows, COUNT_OF(rows));                                                       \
    }

void rows_register(const test_row *rows, size_t count);
/* Every row, by index from 0; NULL past the end. */
const test_row *row_at(size_t index);
/* NULL when the op has no row. */
const test_row *row_find(const char *op);

/* Draws an opset and a first operand for the row, and builds it. */
array *build_alone(trial *t, const test_row *row);
/* A few random ops on `x` that keep its shape, then a bounded one. For the inside of a body. */
array *chain_in_place(trial *t, array *x);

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

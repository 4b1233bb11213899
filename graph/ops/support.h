/* What lowering functions share: reading attributes and inputs, and checking them.
 *
 * Nothing that a model says is trusted. Each function fails the graph when what it reads is of the
 * wrong kind, length or range; `what` is the name that the message gives it. Lists belong to the
 * model or to the graph. */
#pragma once

#include <inttypes.h>

#include "graph/ops/compose.h"
#include "graph/ops/families.h"

#define LOWER_UNSUPPORTED(op, ...) graph_fail((op)->graph, WEFT_UNSUPPORTED, __VA_ARGS__)

typedef struct int_list {
    bool given;
    size_t count;
    const int64_t *items;
} int_list;

/* Distinct axes that count from 0, in the order in which they were listed. */
typedef struct axis_list {
    int count;
    int items[MAX_RANK];
    axis_set set;
} axis_list;

/* Attributes */

/* Returns NULL if the node has no such attribute. */
const attribute *op_attribute(lowering *op, const char *name, attribute_kind kind);
void op_require(lowering *op, const char *name);
int64_t op_int(lowering *op, const char *name, int64_t fallback);
int64_t op_bounded(lowering *op, const char *name, int64_t fallback, int64_t lowest,
                   int64_t highest);
/* Reads an integer that must be given, from 1 to INT32_MAX. */
int64_t op_count(lowering *op, const char *name);
weft_dtype op_dtype(lowering *op, const char *name, weft_dtype fallback);
bool op_flag(lowering *op, const char *name, bool fallback);
double op_real(lowering *op, const char *name, double fallback);
int_list op_ints(lowering *op, const char *name);
/* The index of a string among `choices`, which end with NULL. The first is the default. */
int op_choice(lowering *op, const char *name, const char *const *choices);

/* Inputs */

/* Returns NULL if the input is left out. */
node *op_optional(const lowering *op, size_t index);
node *op_required(lowering *op, size_t index);
/* An input of this shape and of the first input's type; NULL when it is left out. */
node *op_operand(lowering *op, size_t index, const char *what, const weft_shape *shape);
/* Integers in this shape, as int64; NULL when they are left out. */
node *op_indices(lowering *op, size_t index, const char *what, const weft_shape *shape);
/* `x`, which must have one element, as a scalar. */
node *single_element(lowering *op, node *x, const char *what);
/* An input of one element and of the first input's type, as a scalar; NULL when it is left out. */
node *op_scalar(lowering *op, size_t index, const char *what);
/* The values of `x`, which may be NULL: a vector or scalar of up to `limit` integers. This and the
 * next two functions call lower_value. */
int_list op_values(lowering *op, node *x, const char *what, size_t limit);
int64_t op_single_value(lowering *op, node *x, const char *what);
/* A list that is an attribute before the opset `since`, and input `index` from then on. */
int_list op_moved_ints(lowering *op, const char *name, size_t index, int since, size_t limit);
/* Whether the attribute `name` has become input `index`, as it did in the opset `since`. Fails if
 * the node has that input too early, when it would be ignored in silence. */
bool op_has_moved(lowering *op, const char *name, size_t index, int since);

/* Axes and shapes */

int op_axis(lowering *op, int64_t axis, int rank);
/* Checks a list of axes. If the list is not given, the result has all axes. */
axis_list op_axes(lowering *op, int_list list, int rank);
/* Does op_axes for a reduction, which may list an axis twice. An empty list gives all axes. */
axis_set op_reduced_axes(lowering *op, int_list list, int rank);
/* Fails unless the result passes shape_check. */
weft_shape op_shape(lowering *op, int_list dims);
/* Fails when the rank would pass the limit. */
void op_append_dim(lowering *op, weft_shape *shape, int64_t dim);

/* Checks */

void expect_length(lowering *op, const char *what, size_t count, size_t expected);
void expect_range(lowering *op, const char *what, int64_t value, int64_t lowest, int64_t highest);
/* The factor must be positive. */
void expect_multiple(lowering *op, const char *what, int64_t value, int64_t factor);
void expect_rank(lowering *op, const char *what, const node *x, int rank);
void expect_dtype(lowering *op, const char *what, const node *x, weft_dtype dtype);
void expect_type_in(lowering *op, const char *what, weft_dtype dtype, dtype_set types);
void expect_integers(lowering *op, const char *what, const node *x);
void expect_shape(lowering *op, const char *what, const node *x, const weft_shape *shape);
/* Fails unless x broadcasts to `shape` without enlarging it. */
void expect_broadcast(lowering *op, const char *what, const node *x, const weft_shape *shape);

static inline axis_set axes_from(int first, int rank)
{
    return ((1U << rank) - 1) & ~((1U << first) - 1);
}

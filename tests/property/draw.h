/* A trial's random choices and inputs.
 *
 * Each draw is a hash of the seed and of how many draws came before it, so that one draw can be
 * changed, or a range of them repeated, without disturbing the others. */
#pragma once

#include "tests/property/array.h"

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
/* Zeros, for the case to fill. Never a variable. */
array *literal(trial *t, weft_dtype dtype, weft_shape shape);
array *literal_scalar(trial *t, weft_dtype dtype, number value);
array *literal_list(trial *t, weft_dtype dtype, list items);
/* Indices of either sign. Element i is valid for an axis of length `limits[i % limit_count]`. */
array *indices(trial *t, weft_dtype dtype, weft_shape shape, const int64_t *limits,
               int limit_count);
/* Element `index` of the direction along which `script.nudges[which]` moves `x`. */
number direction(const array *x, int which, int64_t index);

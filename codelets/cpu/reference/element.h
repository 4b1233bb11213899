/* Single elements of any type, and the scalar functions and casts on them. */
#pragma once

#include "base/error.h"
#include "base/scalar.h"

typedef union element {
#define ELEMENT_MEMBER(id, name, T, lowest, highest) T name;
    ALL_DTYPES(ELEMENT_MEMBER)
} element;

/* Applies a function of SCALAR_FUNCTIONS to arguments of type `dtype`. There must be MAX_ARITY of
 * them, whatever its arity. */
element element_apply(scalar_id function, weft_dtype dtype, const element *arguments);
element element_cast(weft_dtype to, weft_dtype from, element value);
/* What `combine` (ADD, MUL, MIN or MAX) starts from. */
element element_identity(scalar_id combine, weft_dtype dtype);

weft_error *index_error(int64_t index, int64_t length) __attribute__((cold, returns_nonnull));

/* Counts a negative index from the end. */
static inline weft_error *index_resolve(int64_t index, int64_t length, int64_t *place)
{
    *place = index < 0 ? index + length : index;
    return (uint64_t)*place < (uint64_t)length ? NULL : index_error(index, length);
}

/* Values that are sparse matrices. Such a value's tensor holds the entries, and its form leads to
 * the pattern (graph/program/sparse_slots.h). It is carried, captured and put on tapes like any
 * other, and must be made dense only where the interpreter itself reads rows or keeps items. */
#pragma once

#include "sched/interp/interpreter.h"

/* The shape that the model sees. */
weft_shape value_shape(const runtime *runtime, value x);
/* Replaces a sparse matrix by its dense form, and leaves any other value as it is. */
weft_error *value_make_dense(runtime *runtime, value *x);
/* How many workers should help the caller's thread to go through so many entries. */
int runtime_helper_count(runtime *runtime, int64_t entry_count);

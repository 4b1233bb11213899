/* Turns a matrix's coordinates into compressed rows, in host memory. Entries at one place stay
 * apart, and each row keeps their order. */
#pragma once

#include "base/sparse.h"
#include "sched/interp/interpreter.h"

/* Holds a reference to each of its tensors. All zeros is empty. */
typedef struct compression {
    value starts, columns, outline;
    value order;  /* the entry that each came from, unless they were in order already */
    value values; /* in that order, once compression_order_values has made them */
    digest form;  /* of the outline and the type of the indices */
} compression;

/* An upper bound on the memory of a compression. */
double compression_bytes(const weft_shape *shape, int64_t entry_count, weft_dtype dtype);
/* Leaves the compression empty if an index is out of range. */
weft_error *compression_make(runtime *runtime, const weft_shape *shape, tensor *rows,
                             tensor *columns, compression *made);
weft_error *compression_order_values(runtime *runtime, compression *compression, tensor *values);
void compression_clear(runtime *runtime, compression *compression);

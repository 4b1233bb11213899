/* The forms in which sparse matrices and their products are planned.
 *
 * A product by the rows of a matrix in CSR form is a csr_product. So is one by constants, which are
 * sorted once. Any other stays a coo_product, whose tasks skip the runs of entries that are not
 * theirs. A device has no such kernel: there the transpose of a matrix is sorted in each call, and
 * other coordinates go through a scatter. In a loop, sched/interp/sparse_call.h compresses the
 * coordinates before they come here. */
#pragma once

#include "graph/ir/function.h"

rewrite_function expand_sparse, expand_coo_product;

/* Whether a coo_product's rows are so few and long that it is planned as a scatter, into partial
 * tables. Its sums then have that order. */
bool product_has_long_rows(const node *product);

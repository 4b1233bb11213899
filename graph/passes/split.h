/* Rewrites that make independent work out of steps whose results are too small to tile. */
#pragma once

#include "graph/ir/function.h"

/* A rewrite that gives a large step independent parts where it has too few: a long reduction
 * becomes two levels, and a product of few rows is cut by columns. It looks at shapes alone, so
 * results do not depend on the machine. */
rewrite_function rewrite_for_parallelism;

/* A product with at most FEW_ROWS rows is cut by columns, into slabs of the right-hand matrix that
 * have about SLAB_ELEMENTS elements or more. */
enum { FEW_ROWS = 32, SLAB_ELEMENTS = 1 << 18 };

/* TODO */
#pragma once

#include "graph/ir/function.h"

/* Leaves only primitives and views: linear algebra becomes tile algorithms. Where the graph
 * simplifies, it also finds idioms, and applies rewrite_for_parallelism. */
rewrite_function rewrite_for_planning;

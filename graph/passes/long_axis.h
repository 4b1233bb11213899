/* Parallel forms of the primitives that work along one axis, for where that axis is long and the
 * others give too few rows: running sums, argreduce, sorts and scatters.
 *
 * Each form cuts the axis into parts, which become rows like any others, so it takes few nodes
 * however many parts there are. A form that changes the order of a sum goes by shapes alone. One
 * that gives the very result of the plain primitive also goes by the number of workers. */
#pragma once

#include "graph/ir/function.h"

rewrite_function rewrite_long_axis;

/* A scatter may be cut into this many ranges that each read all of its indices. Where the workers
 * need more, its updates are partitioned first. */
enum { MOST_RANGES = 8 };

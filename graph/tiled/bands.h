/* Results of a few rows that depend on all the rows of a matrix in tiles.
 *
 * Each band gives a term, where its tiles lie. The terms are summed in a fixed order, first those
 * on each rank and then the ranks' sums, so only as much travels as one term for each rank.
 * The result has x's columns, and lies at site_spread of x's site. */
#pragma once

#include "graph/tiled/blocking.h"

/* Returns v' x, where v has as many rows as x. */
node *bands_project(node *v, node *x, site at);
/* As emit_take_rows. */
node *bands_take_rows(node *x, node *order, site at);

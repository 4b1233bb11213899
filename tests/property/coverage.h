/* Checks the table of cases against weft's registry of ops. It is a file apart because the names of
 * graph/ops/registry.h clash with those of the trials, which must not use weft's code anyway. */
#pragma once

#include <stdbool.h>

/* Fails for each op that has no case. `op` has its domain in front, if it has one. */
void check_coverage(int last_opset, bool (*has_case)(const char *op));

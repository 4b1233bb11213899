/* Random compositions of the cases, in which rewrites, fusion and tiling all meet. */
#pragma once

#include "tests/property/trial.h"

/* A few random ops on `x` that keep its shape, then a bounded one. For the inside of a body. */
array *chain_in_place(trial *t, array *x);

/* The rewrites of --fast-math. Each is true of real numbers, and can change a floating result. */
#pragma once

#include "graph/ir/emit.h"

/* Returns a cheaper or more accurate node in place of `draft`, or NULL. */
node *rewrite_fast_math(const node *draft);

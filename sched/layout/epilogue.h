/* Moves a bias, a residual and a ReLU into the matmul or convolution that they follow, and a
 * constant scale for each channel into its weights, which is how BatchNorm is folded. A scale or a
 * second bias changes the rounding, so by default only BatchNorm's or a power of two is folded.
 * Operands are recognised by their strides, so reshapes and transposes in between do not matter. */
#pragma once

#include "sched/layout/layout.h"

/* Makes a map part of the product that it follows, and returns that product's view; or NULL. */
const view *epilogue_absorb(layout *layout, node *x);

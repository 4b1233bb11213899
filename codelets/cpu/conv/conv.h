/* weft's own convolutions and max pooling, with channels last. To read on:
 *
 *   conv.c       the kernel entries, and the choice of a method
 *   geometry.h   where each window stands, and which pixels it reads
 *   direct.h     any convolution that mixes channels, on the micro-kernel of matrix products
 *   winograd.h   3 x 3 windows in fewer multiplications
 *   strips.h     float32 depthwise convolution and max pooling
 *   depthwise.h  the other depthwise convolutions
 *   routines.h   the inner loops of Winograd's method and of strips, which level.h instantiates */
#pragma once

#include "codelets/cpu/conv/geometry.h"

/* Whether these kernels are known to beat oneDNN at this convolution on this processor. */
bool conv_is_tuned(const step *step);

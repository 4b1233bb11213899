/* float32 3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), which needs a quarter of the products.
 *
 * The result is cut into squares. For a block of them the patches are transformed, each of the 36
 * points is a matrix product over the channels, and the sums are transformed back.
 *
 * The transforms mix all the pixels of a patch, and all the taps of a filter. Where the rounding
 * of that mixture could be large against one window's own terms, the square's sums for that filter
 * are computed directly. routines.h has the two bounds that tell.
 *
 * Transformed weights are four times as large. Small ones are kept. Large ones would come from
 * memory more slowly than they can be made, so they are made in cache from the direct method's
 * panels, a few input channels at a time. */
#pragma once

#include "codelets/cpu/conv/direct.h"

/* Sets the method's fields, and returns the bytes of scratch that winograd_run needs. Returns 0 if
 * the method does not apply, as without `routines`, or if the direct one is faster. */
size_t winograd_plan(dense_conv *dense, bool has_constant_weights);
/* The size of the transformed weights if they are worth keeping, or else 0. */
size_t winograd_packed_bytes(const dense_conv *dense);
void winograd_pack(const dense_conv *dense, const float *panels, float *spectra, int64_t part);
int64_t winograd_part_count(const dense_conv *dense);
void winograd_run(const dense_conv *dense, const float *x, const float *panels, target result,
                  void *scratch);

/* Reading an image between its pixels, at coordinates that are computed. */
#pragma once

#include "graph/ops/registry.h"

typedef enum interpolation { SAMPLE_LINEAR, SAMPLE_NEAREST, SAMPLE_CUBIC } interpolation;

/* What lies outside the image: zeros, its edge, or its mirror image, which turns either at the
 * outer pixels' far sides or at their centres. */
typedef enum border { BORDER_ZEROS, BORDER_EDGE, BORDER_MIRROR, BORDER_MIRROR_CENTRES } border;

enum { MAX_TAPS = 4 };

/* Along one axis of an image, the pixels that each sample reads, and their weights. */
typedef struct taps {
    int64_t length;
    int count;
    node *places[MAX_TAPS]; /* int64, within the axis */
    node *weights[MAX_TAPS];
} taps;

/* Pixel i has its centre at the coordinate i. */
taps taps_around(node *coordinates, int64_t length, interpolation mode, border border);

/* Combines the weighted taps of each sample by ADD or MAX. `images` is [n, pixels, channels]; the
 * taps of all `rank` axes broadcast to [n, S..], and the result is [n, S.., channels]. Where n
 * holds several images end to end, the int64 `image` says which one each sample reads. */
node *sample_images(node *images, node *image, const taps *axes, int rank, scalar_id combine);

/* The families of ops. Each is one file of this folder, with a table of entries that ends with an
 * empty one.
 *
 * An entry's `since` is the opset that introduced the oldest form of the op that weft serves. It
 * may lie below OLDEST_OPSET, because a model may import the opset in which its ops last
 * changed. */
#pragma once

#include "graph/ops/registry.h"

/* clang-format off */
#define OP_FAMILIES(X) \
    X(activation) \
    X(attention) \
    X(casts) \
    X(control) \
    X(creation) \
    X(detection) \
    X(einsum) \
    X(elementwise) \
    X(features) \
    X(gguf) \
    X(image) \
    X(indexing) \
    X(layout) \
    X(linalg) \
    X(loss) \
    X(matrix) \
    X(ngrams) \
    X(normalization) \
    X(optimizer) \
    X(ordering) \
    X(packing) \
    X(quantized) \
    X(random) \
    X(recurrent) \
    X(reduction) \
    X(resize) \
    X(sampling) \
    X(sequences) \
    X(shuffle) \
    X(signal) \
    X(slicing) \
    X(strings) \
    X(trees) \
    X(window)
/* clang-format on */

#define DECLARE_FAMILY(name) extern const op_entry name##_ops[];
OP_FAMILIES(DECLARE_FAMILY)

/* ONNX spells a complex number as a last axis of length 2, and its arithmetic as slices and concats
 * of that axis. No loop is quick on so short an axis. So in a function that has Fourier transforms,
 * this pass gives the two parts nodes of their own, and joins them only for readers of the whole.
 * The slices and concats vanish, and a part that nothing reads is not computed. Each transform is
 * expanded on the way, by graph/passes/fourier.h. */
#pragma once

#include "graph/ir/function.h"

/* Gives the function with its transforms ready for layout. If that is in a new graph, the caller
 * frees the graph, also after a failure. This runs under `owner`'s guard, and follows its settings.
 */
void complex_separate_parts(graph *owner, const function *original, function *result);

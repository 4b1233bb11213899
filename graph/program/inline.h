/* Replaces the calls of a model's own functions by their nodes.
 *
 * A function's values get names of their own in each call, and its attribute references become the
 * call's attributes or else the function's defaults. A Scan of opset 8 is replaced too. */
#pragma once

#include "graph/model/model.h"

/* Gives a model that computes the same and has no functions, or NULL if there is nothing to
 * replace. It shares strings and tensors with `model`, which must outlive it. Fails on
 * recursion. */
weft_error *model_inline(const weft_model *model, weft_model **inlined);
/* Does model_inline, but copies a model without functions too. The copy owns its nodes and
 * lists. */
weft_error *model_flatten(const weft_model *model, weft_model **flat);

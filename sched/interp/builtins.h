/* The small functions that the interpreter itself calls. Each is built once for each type and
 * shape, and is called like any other function, so gradients go through it. */
#pragma once

#include "sched/interp/interpreter.h"

/* Fills a function that has only its graph, under that graph's guard. */
typedef void builtin_builder(function *function, const void *context);

/* As runtime_call, for a function of one output. It is built if its key is new. */
weft_error *builtin_call(runtime *runtime, digest key, builtin_builder *builder,
                         const void *context, value *inputs, value *output);
/* Takes the references to both terms. */
weft_error *builtin_add(runtime *runtime, value a, value b, value *sum);
/* `*filled` must be empty. */
weft_error *builtin_fill(runtime *runtime, weft_dtype dtype, const weft_shape *shape,
                         double element, value *filled);
/* Replaces `x` by `x` with one axis moved, and reversed too if `reverse` is set. */
weft_error *builtin_move_axis(runtime *runtime, value *x, int from, int to, bool reverse);
/* Frees the builtins that have been built. No tape or task may still need one. */
void builtins_clear(runtime *runtime);

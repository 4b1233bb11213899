/* How the memory limit is shared out, and whether a plan fits in it.
 *
 * Weights may be packed up to half of the limit, or beyond if they all fit beside the tensors; past
 * that, kernels read them where they lie in the model's files. The plans of other shapes may keep
 * an eighth. Each worker has its scratch memory, and tensors get the rest. Where there is a spill
 * folder, it takes the tensors and the computed weights that find no room. The caller's inputs and
 * buffers, and whatever is mapped, are outside the count. */
#pragma once

#include "sched/interp/interpreter.h"

/* What the cached stages and their plans may keep. */
size_t admission_plan_share(const weft_options *options);

/* Plans a callable. If memory is short, other plans give way, and then it is made lean: it packs
 * no weights, spills those that it computes, and keeps its blocks small. */
weft_error *admission_plan(runtime *runtime, callable *callable);
/* Refuses a planned call that would not fit, with what it needs, before any of it runs. It may
 * replace the plan by a leaner one. `outputs` is as for runtime_call. */
weft_error *admission_check(runtime *runtime, callable *callable, const value *outputs);
/* As weft_tensor_allocate, for an output that becomes the caller's. A large one is a file. */
weft_error *admission_allocate_output(runtime *runtime, weft_tensor *output);

/* The ops that only rearrange a sequence (`list_op` in graph/ops/registry.h), as a loop runs them.
 *
 * They move references to items, which have their own tape ids, so gradients need no records. A
 * sequence that nothing else holds is changed in place, and any other is copied first. */
#pragma once

#include "sched/interp/interpreter.h"

/* The statement's first input must hold a sequence that has a type. */
weft_error *list_op_run(runtime *runtime, const statement *statement);

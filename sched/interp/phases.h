/* Calls of a function in a loop that updates tables in place (graph/passes/updates.h). Each phase
 * is a callable of its own, and the tapes record only the whole. */
#pragma once

#include "graph/passes/updates.h"
#include "sched/exec/update.h"
#include "sched/interp/interpreter.h"

typedef struct phased_call {
    phased_function phased;
    prepared_update *updates; /* of all phases, in order */
    size_t update_count;
    size_t widest; /* the most inputs of a phase */
    callable callables[];
} phased_call;

static inline size_t phase_count(const callable *callable)
{
    return callable->phased ? callable->phased->phased.phase_count : 0;
}

/* Gives the callable its phases, if it should have any. */
weft_error *phases_seek(runtime *runtime, callable *callable);
/* NULL is allowed. */
void phases_free(runtime *runtime, phased_call *call);
/* As callable_execute, for a callable with phases. Its outputs come empty. */
weft_error *phases_run(runtime *runtime, callable *callable, value *inputs, value *outputs);

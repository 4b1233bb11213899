/* Calls on the tapes. A call on values that depend on a variable becomes a call of its pullback's
 * forward function, and a record whose step calls the backward one. That takes the cotangents which
 * its inputs have so far, and gives them back with its own terms added. */
#pragma once

#include "sched/interp/interpreter.h"

/* As callable_execute, and records the call on the first `levels` tapes. */
weft_error *call_on_tapes(runtime *runtime, int levels, callable *callable, value *inputs,
                          value *outputs);

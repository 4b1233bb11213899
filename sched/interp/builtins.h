/* TODO */
#pragma once

#include "sched/interp/interpreter.h"

weft_error *helper_add(runtime *runtime, value a, value b, value *sum);
/* Moves an axis, and reverses it where `reverse`. Replaces `x`. */
weft_error *helper_move_axis(runtime *runtime, value *x, int from, int to, bool reverse);
/* Not while a tape or a task may need one. */
void helpers_clear(runtime *runtime);

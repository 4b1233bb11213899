/* Keeps a loop's tape within the memory limit, without knowing how long the loop will be.
 *
 * A loop is recorded in full while that fits. When it would not, its records are dropped, and the
 * loop goes on unrecorded, keeping its state at evenly spaced iterations. Whenever those
 * checkpoints outweigh the records of the segment between two of them, every other one is dropped;
 * so n iterations need memory for about 2 sqrt(n). Each segment becomes one record, whose backward
 * step runs the segment again by this same rule, so that one that does not fit is divided again. */
#pragma once

#include "sched/control/loop.h"

/* Runs the remaining iterations, with checkpoints if a gradient is being taken and needs them. */
weft_error *iterator_run(loop_iterator *iterator);

/* The weights that each simulated rank holds. It holds a weight once, however many calls read it.
 */
#pragma once

#include "sched/predict/simulator.h"

/* Counts what a rank reads in a group, given the cell of one of its tasks. With `runs_all`, the
 * rank's caller runs every task. */
weft_error *rank_weights_count(simulator *simulator, const plan *plan, const planned_group *group,
                               int rank, cell cell, bool runs_all);

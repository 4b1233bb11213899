/* The order of a function's steps. It is the model's own, apart from the rules in order.c, which
 * move a step so that it joins a better group or frees memory sooner. No step moves in a run that
 * checks for NaNs, since that must name the first node in the model's order to make one. */
#pragma once

#include "sched/layout/step_list.h"

/* Moves each elementwise step that makes an output to just after the steps that it reads. An output
 * has its memory from the start, so making it early costs none, and frees what it reads. That is
 * how a weight's update follows its gradient, in the same group, and does not wait for the end of
 * the backward pass. The steps keep their old indices until steps_order. */
void steps_hoist_outputs(graph *graph, step_list *list);
/* Estimates the steps' work, puts them in their final order, and numbers them. */
void steps_order(graph *graph, step_list *list);
/* Sets each step's index, and each buffer's last step. */
void steps_number(const step_list *list);

/* Orders the steps of a function with Fourier transforms in waves.
 *
 * A step that reads across a result's rows, as a transform along another axis does, must wait for
 * all of that result, and so starts a new fusion group. A spectral code has several such chains
 * side by side, and one after another they would each pay for every wait. So steps with as many
 * waits before them are put together, and share their groups. */
#pragma once

#include "sched/layout/step_list.h"

/* The steps must be numbered, and are numbered anew. */
void steps_order_in_waves(graph *graph, step_list *list);

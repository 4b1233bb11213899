/* Shares a convolution among the workers by its output channels.
 *
 * Tiles are rows, so every task of a convolution reads all of its weights. With few positions and
 * many weights, as in the last layers of a network at batch 1, that reading takes longer than the
 * products. Such a step becomes one for each worker, with a part of the weights and a result of its
 * own. A part that reads such results first joins them, in its own task. */
#pragma once

#include "sched/layout/step_list.h"

/* The steps must be in order and all run on the CPU. They are left in order. */
void channels_split(graph *graph, step_list *list, const weft_options *options);

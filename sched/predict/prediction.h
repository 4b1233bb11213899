/* This folder says what a run would take, without running it. Nothing here changes a plan.
 *
 * A dry run of the interpreter tells a prediction what a real one would have the executor do. The
 * prediction follows the executor on every rank, and gives the figures that `weft plan` prints.
 *
 *   simulated_group.h   a fusion group's tasks, with their prices from sched/prices/
 *   delivery.h          the transfers and merges that bring them their operands, from hops.h
 *   simulated_tensor.h  a tensor's tiles and memory; rank_weights.h has the constants
 *   residency.h         with GPUs, which memories hold each tile
 *   simulated_parts.h   the parts of tiles and inputs that travel between those
 *   described_gpus.h    the GPUs as the planner sees them
 *   timeline.h          when all of that happens, on callers, workers, GPUs, memories and links
 *   losses.h            the time that workers lose, and the node that limits scaling
 *   simulator.h         the state that those files share
 *   lifetimes.h         when tensors are born and freed, for admission too */
#pragma once

#include "sched/memory/tensor.h"
#include "sched/predict/residency.h"

typedef struct prediction prediction;

/* Checks a cluster, and changes the options to those of one of its ranks. They then point to
 * `gpus`.
 */
weft_error *prediction_set_options(const weft_cluster *cluster, weft_options *options,
                                   described_gpus *gpus);
/* With no cluster, the run is one process on the planner's nominal cores. The options and the store
 * of the dry run's tensors must outlive the prediction. */
weft_error *prediction_create(const weft_cluster *cluster, const weft_options *options,
                              store *store, prediction **created);
void prediction_free(prediction *prediction);
/* The observer must outlive the prediction. It hears nothing unless the ranks have GPUs. */
void prediction_observe(prediction *prediction, const residency_observer *observer);

/* Counts an input of the run, which lies in its file. */
void prediction_add_input(prediction *prediction, const tensor *input);
/* Charges for making a plan, which needed so many more bytes of weights. */
void prediction_add_planning(prediction *prediction, const plan *plan, double weight_bytes);
/* Adds one call of a dry plan. Its inputs and outputs are in `tensors`, by the plan's numbers. A
 * tensor that the prediction has not met is whole in the memory of every rank. */
weft_error *prediction_add_call(prediction *prediction, const plan *plan, size_t input_count,
                                tensor *const *tensors);
/* Sets what bounds the tasks in flight from now on, as for in_flight_peak. */
void prediction_set_body_bytes(prediction *prediction, double bytes);
/* The callers wait for a tensor, and get all of it. */
weft_error *prediction_fetch(prediction *prediction, const tensor *tensor);
/* A later call writes this tensor into the memory of the run's caller. */
weft_error *prediction_add_target(prediction *prediction, tensor *tensor);
/* The run's caller gets an output: in its own memory, or on several ranks in parts. */
weft_error *prediction_deliver(prediction *prediction, const tensor *output);
/* The callers copy a tensor into a stack of rows. */
weft_error *prediction_stack_row(prediction *prediction, const tensor *row);
/* The callers have stacked all the rows of this tensor. */
weft_error *prediction_add_stack(prediction *prediction, tensor *stack);
/* The callers work for so many nanoseconds. */
void prediction_add_caller_time(prediction *prediction, double time);
/* A tape keeps a tensor until the backward pass. */
void prediction_save(prediction *prediction, const tensor *tensor);

/* How often what is added from now on happens in the run. It starts as 1. */
double prediction_repeats(const prediction *prediction);
void prediction_set_repeats(prediction *prediction, double repeats);
/* How many activities have been simulated, which is a measure of the prediction's own cost. */
int64_t prediction_effort(const prediction *prediction);

/* Notes what the dry run could not count, as in weft_plan_info. */
void prediction_note_gaps(prediction *prediction, bool is_cut_short, bool counts_loops_once);
/* Ends the run, and fills in `info`. `weight_bytes` are those of rank 0's
 * plans. `forecasts` and `seconds` are as for weft_model_simulate, or NULL. */
weft_error *prediction_finish(prediction *prediction, double weight_bytes, weft_plan_info *info,
                              weft_rank_forecast *forecasts, double *seconds);

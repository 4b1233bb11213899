/* Predicts a run on ranks that are not there, by simulating its plans.
 *
 * Each task goes to a worker of its rank once its tiles have arrived.
 * A rank sends one tile at a time, and receives one. Each stage starts when the last has ended. */
#pragma once

#include "sched/plan/plan.h"

typedef struct simulation {
    weft_cluster cluster;
    int workers; /* on each rank */
    kernel_limits limits;
    rates core;
    weft_rank_forecast *by_rank; /* the caller's */
    double seconds;
    table weights_seen; /* by weight and rank */
    size_t stage_count, input_bytes;
} simulation;

/* Changes the options to those of one rank of the cluster. */
weft_error *simulation_start(simulation *simulation, const weft_cluster *cluster,
                             weft_options *options, weft_rank_forecast *forecasts);
/* Adds one call of a dry plan. `held_bytes` is as for summary_add. */
weft_error *simulation_add(simulation *simulation, const plan *plan, size_t held_bytes);
/* Adds the weights to each rank's peak, frees what the simulation holds, and returns its time. */
double simulation_end(simulation *simulation);

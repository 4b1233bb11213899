/* Clusters: runs of jobs that are cut into the same parts, so that one task takes a part through
 * all of them. A task walks its tile in blocks, whose intermediate values stay in cache. */
#pragma once

#include "sched/layout/step_list.h"
#include "sched/plan/cost.h"

/* Row r of a cluster is the r-th of `rows` equal parts of each of its jobs. */
typedef struct fusion_group {
    scheduled_step **steps;
    size_t step_count;
    double work;
    int64_t rows;
    int64_t tile_rows;  /* in a task; the last may have fewer */
    int64_t block_rows; /* that go through all the jobs at once */
} fusion_group;

/* What a job takes on one core. */
double scheduled_work(const scheduled_step *scheduled);
/* Moves each elementwise job that makes an output to just after the jobs that it reads. */
void steps_hoist_outputs(graph *graph, step_list *list);
/* Estimates the jobs' work, and puts them in their final order. */
void steps_order(graph *graph, step_list *list);
/* Cuts the ordered jobs into clusters, each for one set of kinds. The graph owns the result. */
fusion_group *groups_choose(graph *graph, step_list *list, const weft_options *options,
                            size_t *count);
/* Sizes tiles and blocks. `live_bytes` is the most that the cluster's own buffers hold at once. */
void group_size(fusion_group *group, size_t live_bytes, const weft_options *options);

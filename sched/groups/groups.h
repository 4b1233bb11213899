/* This folder has fusion groups: runs of steps that are cut into the same parts, so that one task
 * takes a part through all of them. A task walks its tile in blocks, whose intermediate values stay
 * in cache.
 *
 * order.h and waves.h put the steps in order, and groups.c cuts that order into groups, within what
 * columns.h and the devices' shares (division.h) allow. scratch.h places a group's intermediate
 * values, and uneven.h finds its work where that differs from row to row. */
#pragma once

#include "sched/groups/division.h"
#include "sched/layout/overlap.h"

enum {
    TILE_BYTES = 32 << 20,  /* the most of one buffer in a tile of the CPU's */
    LOCAL_BYTES = 128 << 10 /* cost more to send than a task does */
};

/* What the steps of a group ask of the size of its blocks. */
typedef struct demands {
    double weight_bytes;  /* that every block reads */
    double least_share;   /* of the rows; a smaller block spends too long reading weights */
    double largest_bytes; /* of any step's result */
    double divided_bytes; /* of any operand that is cut with the rows */
    double least_part;    /* of the rows that is worth a call */
} demands;

/* Row r of a group is the r-th of `rows` equal parts of each of its steps. */
typedef struct fusion_group {
    scheduled_step **steps;
    size_t step_count;
    load load;   /* the sum of its steps' loads */
    double work; /* the sum of its steps' work */
    demands demands;
    int64_t rows;
    int64_t columns;                /* of each of its steps, or 0 */
    int64_t fields;                 /* of any of its steps that has them */
    kind_set kinds, kinds_anywhere; /* as in a step, for all of its steps */
    size_t live_bytes;              /* the most that its internal values, whole, hold at once */
    bool overlaps;                  /* see sched/layout/overlap.h */
} fusion_group;

/* However little a group's work, it should read a large operand on so many of the ranks. */
double ranks_to_read_on(demands demands, const weft_options *options);
/* A step's work, as load_work measures it. */
double scheduled_work(const scheduled_step *scheduled);
/* Cuts the ordered steps into groups, each for one set of device kinds. The graph owns them. */
fusion_group *groups_choose(graph *graph, step_list *list, const weft_options *options,
                            const division *division, size_t *count);

static inline step_run group_steps(const fusion_group *group)
{
    return (step_run){group->steps, group->step_count, group->rows};
}

/* The time of a whole group on the nominal core, with one call for each step. */
static inline double group_time(const fusion_group *group)
{
    return group->work + CALL_OVERHEAD * (double)group->step_count;
}

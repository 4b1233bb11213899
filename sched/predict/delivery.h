/* How a simulated tensor comes to its readers: the transfers of sched/exec/exchange.c, with the
 * copies that pack their parts, and the merges of sched/exec/port_tiles.c. */
#pragma once

#include "sched/predict/simulated_parts.h"
#include "sched/predict/simulated_tensor.h"

/* What one rank's tasks read by a port, as in `port`. */
typedef struct rank_reads {
    box window, widest;
    double bytes;
} rank_reads;

typedef struct delivery {
    simulator *simulator;
    simulated_tensor *tensor;
    const rank_reads *reads;    /* by rank */
    struct inbox *inboxes;      /* by rank; NULL if nothing had to move */
    struct joined_block *joins; /* of the tiles that tasks have lately read together; or NULL */
    table handles;              /* on ranks with GPUs: of what each has received or merged */
} delivery;

/* How a task gets its box. */
typedef struct box_source {
    int64_t tiles;
    bool is_copied; /* to its scratch memory */
} box_source;

/* The first three fields must be set. The delivery must be closed even if this fails. */
weft_error *delivery_open(delivery *delivery, const planned_group *group, const port *port);
/* Has the next activity wait for a box on a rank, and lengthens `*chain` to the box's. */
box_source delivery_await(delivery *delivery, box read, int rank, task_chain *chain);
/* In place of that, on ranks with GPUs: lists the handles from which the task gets a box. */
box_source delivery_list(delivery *delivery, box read, task_draft *task);
void delivery_close(delivery *delivery);

/* Has every rank's caller wait for all of a tensor, as executor_fetch does. */
weft_error *delivery_to_callers(simulator *simulator, simulated_tensor *tensor);

/* GPUs that a user describes (weft_gpus), as the planner sees those of a real node. */
#pragma once

#include "sched/machine/devices.h"

/* As many as a StarPU of scripts/starpu drives. */
enum { MOST_GPUS = 8 };

/* `set` points into `members`, so this is never copied. */
typedef struct described_gpus {
    accelerator members[MOST_GPUS];
    device_set set;
} described_gpus;

/* Checks the description, and makes the devices that CUDA's driver would list for it. */
weft_error *described_gpus_make(const weft_gpus *gpus, described_gpus *made);

/* The copies that a rank holds of other ranks' tiles: for how long, and what memory they take. */
#pragma once

#include "sched/plan/planner.h"

/* Sets `is_read_across`, `drops_copies` and `received_bytes` in ports, once tasks have ranks. */
void replicas_plan(planner *planner);

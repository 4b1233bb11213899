/* The work of a group's rows where that is uneven, as it is in a product by a sparse matrix. */
#pragma once

#include "sched/groups/groups.h"

bool group_has_outline(const fusion_group *group);
/* The share of a group's work that lies in its rows before this one. */
double work_before_row(const fusion_group *group, int64_t row);
/* The first row of a range that has this share of the group's work before it, or else the end. */
int64_t row_after_work(const fusion_group *group, extent rows, double share);

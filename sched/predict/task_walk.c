#include "sched/predict/task_walk.h"

#include "sched/plan/ports.h"

weft_error *task_walk_start(task_walk *walk, const plan *plan, const planned_group *group,
                            kernel_limits limits)
{
    *walk = (task_walk){plan, group, limits, group->tasks,
                        .room = memory_zeroed(group->port_count, sizeof(box))};
    if (group->task_count)
        walk->sample = planned_task_load(plan, group, group->tasks, limits);
    return walk->room ? NULL : error_no_memory();
}

bool task_walk_next(task_walk *walk)
{
    const planned_group *group = walk->group;
    bool is_first = !walk->boxes;
    if (!grid_next(&group->grid, false, &walk->cell))
        return false;
    walk->number = grid_number(&group->grid, walk->cell);
    const planned_task *listed = walk->next_listed;
    if (listed < group->tasks + group->task_count &&
        grid_number(&group->grid, listed->cell) == walk->number) {
        walk->boxes = walk->next_listed++->boxes;
        walk->load = planned_task_load(walk->plan, group, listed, walk->limits);
    } else {
        ports_find_boxes(group->source, group, walk->cell.row.range, walk->cell.column.range,
                         walk->room);
        walk->boxes = walk->room;
        walk->load =
            load_share(walk->sample, grid_share(&group->grid, walk->cell) / group->tasks->share);
    }
    /* A task's tiles come from memory, and its intermediate values stay in cache. What all the
     * tasks read stays in the shared cache after the first. */
    for (size_t i = 0; i < group->port_count; i++)
        if (is_first || !group->ports[i].is_read_widely)
            walk->load.uncached_bytes += (double)box_size(walk->boxes[i]);
    return true;
}

void task_walk_end(task_walk *walk)
{
    memory_free(walk->room);
}

#include "sched/plan/fit.h"

#include <math.h>

#include "sched/layout/narrow.h"

/* A device's share has at most so many tiles, of at least this time, to hide transfers. */
enum { MOST_OVERLAPPED = 8, OVERLAPPED_TIME = 1000000 };

device_footprint tile_footprint(const planner *planner, const fusion_group *group, split size,
                                int64_t unit)
{
    extent columns = {0, group->columns ? min_int(size.columns * unit, group->columns) : 1};
    extent steps = {(int64_t)group->steps[0]->index,
                    (int64_t)(group->steps[0]->index + group->step_count)};
    double row_share = (double)size.rows / (double)group->rows;
    device_footprint sum = {(double)group->live_bytes * row_share * (double)columns.end /
                            (double)max_int(group->columns, 1)};
    /* A tile at an edge may read only padding. */
    int64_t first = group->rows / size.rows / 2 * size.rows;
    for (size_t j = 0; j < group->step_count; j++) {
        int64_t scale = scheduled_rows(group->steps[j]) / group->rows;
        device_footprint own =
            step_footprint(group->steps[j], (extent){first * scale, (first + size.rows) * scale},
                           columns, steps, planner->division.cut_bytes);
        sum = (device_footprint){sum.total + own.total, fmax(sum.largest, own.largest)};
    }
    return sum;
}

/* How full a tile makes a device, by both of its bounds. */
static double fullness(const planner *planner, device_footprint own)
{
    return own.total / planner->division.aim.total + own.largest / planner->division.aim.largest;
}

split fit_tile(const planner *planner, const fusion_group *group, split size, int64_t unit,
               int halvings)
{
    device_footprint aim = planner->division.aim;
    if (group->kinds_anywhere == KIND_BIT(DEVICE_CPU))
        return size;
    /* A later task that reads a few rows needs all the tiles that they cross. */
    while (group->columns && size.rows > 1 &&
           group->demands.largest_bytes / (double)group->rows * (double)size.rows > aim.total)
        size.rows = divide_up(size.rows, 2);
    device_footprint own = tile_footprint(planner, group, size, unit);
    for (; halvings > 0 || !footprint_is_within(own, aim); halvings--) {
        split lower = {divide_up(size.rows, 2), size.columns};
        split narrower = {size.rows, divide_up(size.columns, 2)};
        device_footprint of_lower = tile_footprint(planner, group, lower, unit);
        device_footprint of_narrower =
            size.columns > 1 ? tile_footprint(planner, group, narrower, unit) : own;
        bool is_lower = fullness(planner, of_lower) <= fullness(planner, of_narrower);
        device_footprint next = is_lower ? of_lower : of_narrower;
        if (halvings <= 0 && fullness(planner, next) > 0.95 * fullness(planner, own))
            break;
        size = is_lower ? lower : narrower;
        own = next;
    }
    return size;
}

int halvings_to_overlap(const fusion_group *group, double share, const accelerator *device)
{
    double input = 0, output = 0; /* the largest of each */
    for (size_t j = 0; j < group->step_count && !device->is_cpu; j++)
        for (int i = 0; i < group->steps[j]->step.operand_count; i++) {
            const buffer *buffer = group->steps[j]->buffers[i];
            const operand *operand = &group->steps[j]->step.operands[i];
            bool travels = i ? !buffer->writer && !buffer->constant : buffer->is_output;
            if (travels && (operand->follows || group->columns))
                *(i ? &input : &output) = fmax(i ? input : output, operand_bytes(operand));
        }
    load load = load_share(group->load, share);
    double launches = load_time_on(load_share(load, 0), device, 0);
    double tiles = fmin(share * (input + output) / BUS_BYTES_PER_NANOSECOND / OVERLAP_TIME,
                        load_time_on(load, device, 0) / (OVERLAPPED_TIME + 10 * launches));
    return (int)log2(fmin(fmax(tiles, 1), MOST_OVERLAPPED));
}

#include "sched/predict/simulator.h"

#include <math.h>

#include "sched/memory/in_flight.h"
#include "sched/prices/prices.h"

void simulator_await(simulator *simulator, readiness data, task_chain *chain)
{
    timeline_await(&simulator->timeline, data.activity);
    *chain = chain_longer(*chain, data.chain);
}

activity_id simulator_add_after(simulator *simulator, activity activity, size_t mark)
{
    activity.repeats = (float)simulator->repeats;
    activity.losses = simulator->node;
    return timeline_add(&simulator->timeline, activity, mark);
}

activity_id simulator_add(simulator *simulator, activity activity)
{
    return simulator_add_after(simulator, activity, 0);
}

activity simulator_copy_task(simulator *simulator, int rank, int priority, double bytes,
                             double tiles, double count)
{
    simulator->ranks[rank].tasks += count * simulator->repeats;
    double time = count * price_of_task(tiles / count + 1) + price_of_copy(bytes, simulator->core);
    return (activity){ACTIVITY_TASK,
                      rank,
                      .priority = priority,
                      .duration = (float)time,
                      .submission = (float)(count * price_of_submission(tiles / count + 1, 0)),
                      .memory_bytes = (float)(2 * bytes),
                      .new_bytes = (float)bytes};
}

activity_id simulator_add_copy(simulator *simulator, int rank, int priority, double bytes,
                               double tiles, double count)
{
    return simulator_add(simulator,
                         simulator_copy_task(simulator, rank, priority, bytes, tiles, count));
}

void simulator_put_on_gpu(simulator *simulator, activity *task, int device, gpu_price price)
{
    task->device = (int8_t)device;
    task->duration = (float)(GPU_TASK_TIME + price.overhead + price.work);
    task->memory_bytes = 0;
    simulator->ranks[task->rank].launches += price.launches * simulator->repeats;
    simulator->node->times[LOSS_LAUNCHES] += (GPU_TASK_TIME + price.overhead) * simulator->repeats;
}

void simulator_add_to_callers(simulator *simulator, double time, bool drains)
{
    simulator->work += time * simulator->repeats;
    for (int rank = 0; rank < simulator->rank_count; rank++)
        simulator_add(simulator,
                      (activity){ACTIVITY_CALLER, rank, .duration = (float)time, .drains = drains});
    timeline_advance(&simulator->timeline, false);
}

void simulator_hold(simulator *simulator, int rank, double bytes, double scratch_bytes)
{
    simulated_rank *holder = &simulator->ranks[rank];
    holder->live_bytes += bytes;
    double held = holder->live_bytes + holder->lingering_bytes + scratch_bytes;
    if (held <= holder->peak_bytes)
        return;
    holder->peak_bytes = held;
    timeline_set_peak(&simulator->timeline, rank, in_flight_peak(held, simulator->body_bytes));
}

void simulator_release(simulator *simulator, int rank, double bytes)
{
    simulated_rank *holder = &simulator->ranks[rank];
    double peak = in_flight_peak(holder->peak_bytes, simulator->body_bytes);
    in_flight_bounds bounds = in_flight_bounds_for(
        (size_t)simulator->workers, simulator->rank_count > 1, (size_t)fmin(peak, 0x1p62));
    holder->live_bytes -= bytes;
    holder->lingering_bytes = fmin(holder->lingering_bytes + bytes, (double)bounds.bytes);
}

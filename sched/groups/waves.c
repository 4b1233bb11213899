#include "sched/groups/waves.h"

#include "sched/groups/order.h"
#include "sched/layout/narrow.h"

/* A step moves only within a window whose results have so many bytes in all. That bounds the memory
 * which the order can cost. Larger steps are long enough not to notice a wait. */
enum { WINDOW_BYTES = 32 << 20, WINDOW_STEPS = 256, SMALL_BYTES = 16 << 10 };

/* `waves` has those of the window's earlier steps, from the step `first` on. */
static int wave_of(const scheduled_step *scheduled, size_t first, const int *waves)
{
    int64_t wave = 0;
    for (int i = 1; i < scheduled->step.operand_count; i++) {
        const buffer *source = scheduled->buffers[i];
        if (!source->writer || source->writer->index < first)
            continue;
        bool waits = buffer_bytes(source) >= SMALL_BYTES && operand_alignment(scheduled, i) == 1;
        wave = max_int(wave, waves[source->writer->index - first] + waits);
    }
    return (int)wave;
}

/* Orders the window that starts with the step `first`, and returns its length. */
static size_t order_window(const step_list *list, size_t first)
{
    scheduled_step *steps[WINDOW_STEPS];
    int waves[WINDOW_STEPS];
    size_t count = 0, bytes = 0;
    bool has_transform = false;
    for (; count < WINDOW_STEPS && first + count < list->count; count++) {
        steps[count] = list->steps[first + count];
        bytes += buffer_bytes(steps[count]->buffers[0]);
        if (count && (bytes > WINDOW_BYTES || steps[count]->cyclic.tile_rows))
            break;
        waves[count] = wave_of(steps[count], first, waves);
        has_transform |= steps[count]->step.primitive == PRIMITIVE_FFT;
    }
    size_t placed = 0;
    for (int wave = 0; placed < count && has_transform; wave++)
        for (size_t i = 0; i < count; i++)
            if (waves[i] == wave)
                list->steps[first + placed++] = steps[i];
    return count;
}

void steps_order_in_waves(graph *graph, step_list *list)
{
    if (graph->settings.checks_nan || graph->settings.is_lean)
        return;
    for (size_t first = 0; first < list->count;)
        first += order_window(list, first);
    steps_number(list);
}

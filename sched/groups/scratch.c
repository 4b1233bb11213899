#include "sched/groups/scratch.h"

#include <string.h>

bool buffer_is_internal(const buffer *buffer, const fusion_group *group)
{
    size_t first = group->steps[0]->index;
    return buffer->writer && !buffer->is_output && buffer->writer->index >= first &&
           buffer->last_step < first + group->step_count;
}

/* Whether a step's result can take the place of `old`: the step is its last reader, and reads each
 * element before it writes there. */
static bool can_replace(const scheduled_step *scheduled, const buffer *old)
{
    bool is_read = false;
    for (int i = 1; i < scheduled->step.operand_count; i++) {
        if (scheduled->buffers[i] != old)
            continue;
        if (!step_may_overwrite(&scheduled->step, i))
            return false;
        is_read = true;
    }
    return is_read && old->last_step == scheduled->index &&
           buffer_bytes(old) == buffer_bytes(scheduled->buffers[0]);
}

void scratch_choose_heirs(const fusion_group *group)
{
    if (group->kinds != KIND_BIT(DEVICE_CPU) || group->columns)
        return;
    bool is_overlapped[MOST_OVERLAPPED_STEPS];
    if (group->overlaps)
        overlap_mark(group_steps(group), is_overlapped);
    for (size_t j = group->step_count; j-- > 0;) {
        const scheduled_step *scheduled = group->steps[j];
        buffer *base = scheduled->buffers[1], *result = scheduled->buffers[0];
        if (scheduled->step.primitive != PRIMITIVE_SCATTER || !buffer_is_internal(base, group) ||
            !can_replace(scheduled, base) ||
            (group->overlaps && is_overlapped[run_writer(group_steps(group), base)]))
            continue;
        base->heir = buffer_is_internal(result, group) ? result->heir : result;
    }
}

tiling buffer_tiling(const buffer *buffer, const fusion_group *group)
{
    int64_t size = (int64_t)weft_dtype_size(buffer->dtype);
    return (tiling){
        .row_bytes = (int64_t)buffer_bytes(buffer) / group->rows, size, group->columns * size};
}

/* `area` is a block's rows times its columns. */
static size_t block_bytes(const buffer *buffer, const fusion_group *group, int64_t area)
{
    size_t whole_area = (size_t)(group->rows * max_int(group->columns, 1));
    return memory_round_up(buffer_bytes(buffer) / whole_area * (size_t)area);
}

size_t scratch_place(graph *graph, const fusion_group *group, int64_t rows, int64_t columns,
                     const bool *in_place)
{
    buffer **live = graph_alloc(graph, group->step_count + 1, sizeof(buffer *)); /* by offset */
    size_t live_count = 0;
    size_t total = 0;
    for (size_t j = 0; j < group->step_count; j++) {
        const scheduled_step *scheduled = group->steps[j];
        buffer *result = scheduled->buffers[0];
        if (!buffer_is_internal(result, group) || result->heir)
            continue;
        size_t kept = 0;
        bool is_placed = false;
        for (size_t i = 0; i < live_count; i++) {
            if (!is_placed && in_place && in_place[j] && can_replace(scheduled, live[i])) {
                result->scratch_offset = live[i]->scratch_offset;
                live[kept++] = result;
                is_placed = true;
            } else if (live[i]->last_step >= scheduled->index) {
                live[kept++] = live[i];
            }
        }
        live_count = kept;
        if (is_placed)
            continue;

        size_t bytes = block_bytes(result, group, rows * columns);
        size_t offset = 0;
        size_t place = 0;
        for (; place < live_count && offset + bytes > live[place]->scratch_offset; place++)
            offset = live[place]->scratch_offset + block_bytes(live[place], group, rows * columns);
        memmove(live + place + 1, live + place, (live_count++ - place) * sizeof(buffer *));
        live[place] = result;
        result->scratch_offset = offset;
        total = offset + bytes > total ? offset + bytes : total;
        /* Stop before the sum can overflow: no machine has this much. */
        graph_check(graph, bytes_check((double)total, SIZE_MAX / 4));
    }
    return total;
}

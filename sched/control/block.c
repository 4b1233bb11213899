#include "sched/control/block.h"

#include "graph/program/sparse_slots.h"
#include "sched/control/region.h"
#include "sched/control/sequence.h"
#include "sched/interp/stage_cache.h"
#include "sched/predict/prediction.h"

/* Empties the slots of this block that no statement from `next` on reads. */
static void clear_dead(runtime *runtime, const block *block, const size_t *slots, size_t count,
                       size_t next)
{
    for (size_t i = 0; i < count; i++) {
        const slot *slot = &runtime->program->slots[slots[i]];
        if (slot->owner == block && slot->last_use < (ptrdiff_t)next)
            frame_clear(runtime, &slots[i], 1);
    }
}

weft_error *block_run(runtime *runtime, const block *block)
{
    stage_request request = {runtime->program, block};
    while (request.begin < block->statement_count) {
        const stage *stage = NULL;
        TRY(stage_run_next(runtime, &request, &stage));
        request.begin = stage->end;
        request.answer_count = stage->ending == STAGE_ASKS ? request.answer_count + 1 : 0;
        if (stage->ending == STAGE_AT_LIST_OP)
            TRY(list_op_run(runtime, &block->statements[request.begin++]));
        if (stage->ending != STAGE_AT_REGION)
            continue;
        const statement *region = &block->statements[request.begin++];
        TRY(region_run(runtime, region));
        clear_dead(runtime, block, region->outputs, region->output_count, request.begin);
    }
    return NULL;
}

weft_error *block_call(runtime *runtime, const block *block, value *inputs, value *outputs)
{
    for (size_t i = 0; i < block->input_count; i++) {
        value input = inputs[i];
        inputs[i] = (value){0};
        TRY(frame_set(runtime, block->inputs[i], input));
    }
    TRY(block_run(runtime, block));
    for (size_t i = 0; i < block->output_count; i++)
        TRY(frame_get(runtime, block->outputs[i], &outputs[i]));
    clear_dead(runtime, block, block->inputs, block->input_count, block->statement_count + 1);
    clear_dead(runtime, block, block->outputs, block->output_count, block->statement_count + 1);
    return NULL;
}

weft_error *block_predict_main(runtime *runtime)
{
    const block *main = runtime->program->main;
    const frame_slot *frame = runtime->frame;
    for (size_t i = 0; i < main->input_count; i++)
        if (frame[main->inputs[i]].value.tensor)
            prediction_add_input(runtime->prediction, frame[main->inputs[i]].value.tensor);
    for (size_t slot = pattern_of_input(runtime->program, 0);
         slot < pattern_of_input(runtime->program, main->input_count); slot++)
        if (frame[slot].value.tensor)
            prediction_add_input(runtime->prediction, frame[slot].value.tensor);
    weft_error *error = block_run(runtime, main);
    prediction_note_gaps(runtime->prediction, error, runtime->has_guessed);
    for (size_t i = 0; i < main->output_count && !error; i++)
        if (frame[main->outputs[i]].value.tensor)
            error = prediction_deliver(runtime->prediction, frame[main->outputs[i]].value.tensor);
    return error;
}

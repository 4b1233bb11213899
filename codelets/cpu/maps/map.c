#include "codelets/cpu/maps/map.h"

#include "base/memory.h"
#include "codelets/cpu/maps/interpreter.h"

typedef struct map_state {
    nest *nests;
    size_t count;
    map_plan *plans[]; /* one for each nest */
} map_state;

void map_release(void *given)
{
    map_state *state = given;
    for (size_t i = 0; i < state->count; i++)
        memory_free(state->plans[i]);
    nests_free(state->nests);
    memory_free(state);
}

static weft_error *plan_nests(map_state *state, kernel_setup *setup, const level_loops *level)
{
    map_plan **plan = state->plans;
    for (const nest *nest = state->nests; nest; nest = nest->next, plan++) {
        TRY(interpreter_plan(nest, level, plan));
        size_t bytes = interpreter_scratch_bytes(*plan);
        setup->scratch_bytes = bytes > setup->scratch_bytes ? bytes : setup->scratch_bytes;
    }
    return NULL;
}

weft_error *map_prepare(const step *step, kernel_setup *setup, const level_loops *level)
{
    nest *nests = NULL;
    TRY(nests_of_step(step, &nests));
    size_t count = 0;
    for (const nest *nest = nests; nest; nest = nest->next)
        count++;
    map_state *state = memory_zeroed(1, sizeof *state + count * sizeof(map_plan *));
    if (!state) {
        nests_free(nests);
        return error_no_memory();
    }
    state->nests = nests;
    state->count = count;
    weft_error *error = plan_nests(state, setup, level);
    if (error)
        map_release(state);
    else
        setup->state = state;
    return error;
}

weft_error *map_run(const kernel_call *call)
{
    const map_state *state = call->state;
    map_plan *const *plan = state->plans;
    for (const nest *nest = state->nests; nest; nest = nest->next, plan++) {
        char *data[MAX_OPERANDS];
        for (int i = 0; i < nest->operand_count; i++)
            data[i] = (char *)call->data[nest->operands[i].source] + nest->operands[i].offset;
        interpreter_run(*plan, data, call->scratch);
    }
    return NULL;
}

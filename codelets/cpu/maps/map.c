#include "codelets/cpu/maps/map.h"

#include <stdatomic.h>

#include "base/memory.h"
#include "codelets/cpu/maps/compiler.h"
#include "codelets/cpu/maps/interpreter.h"

typedef struct prepared_nest {
    const nest *nest;
    map_plan *plan;
    bool may_compile;
    double saving;
    ir_function *_Atomic function; /* the one thing that a run changes */
} prepared_nest;

typedef struct map_state {
    const level_loops *level;
    compile_mode mode;
    nest *nests;
    size_t count;
    prepared_nest prepared[];
} map_state;

void map_release(void *given)
{
    map_state *state = given;
    for (size_t i = 0; i < state->count; i++)
        memory_free(state->prepared[i].plan);
    nests_free(state->nests);
    memory_free(state);
}

/* A gain of under a fifth is within the error of the estimates, and counts as none. */
static double estimate_saving(const prepared_nest *prepared, const level_loops *level)
{
    double interpreted = map_plan_time(prepared->plan, level);
    double saving = interpreted - ir_time(prepared->nest, level);
    return 5 * saving > interpreted ? saving : 0;
}

static weft_error *prepare_nests(map_state *state, kernel_setup *setup)
{
    prepared_nest *prepared = state->prepared;
    for (const nest *nest = state->nests; nest; nest = nest->next, prepared++) {
        prepared->nest = nest;
        TRY(map_plan_create(nest, state->level, &prepared->plan));
        size_t bytes = prepared->plan->scratch_bytes;
        setup->scratch_bytes = bytes > setup->scratch_bytes ? bytes : setup->scratch_bytes;
        if (state->mode == COMPILE_AUTO)
            prepared->saving = estimate_saving(prepared, state->level);
        prepared->may_compile =
            state->mode == COMPILE_ON ? ir_lanes(nest, state->level) > 0 : prepared->saving > 0;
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
    map_state *state = memory_zeroed(1, sizeof *state + count * sizeof(prepared_nest));
    if (!state) {
        nests_free(nests);
        return error_no_memory();
    }
    *state = (map_state){level, setup->limits.compile, nests, count};
    weft_error *error = prepare_nests(state, setup);
    if (error)
        map_release(state);
    else
        setup->state = state;
    return error;
}

static void find_operands(const nest *nest, const kernel_call *call, char **data)
{
    for (int i = 0; i < nest->operand_count; i++)
        data[i] = (char *)call->data[nest->operands[i].source] + nest->operands[i].offset;
}

/* Returns how many elements the function has stored, in row-major order. */
static int64_t run_compiled(const nest *nest, ir_function *function, const kernel_call *call)
{
    _Alignas(MEMORY_ALIGNMENT) char room[IR_ROOM_BYTES];
    ir_operand operands[MAX_OPERANDS];
    char *data[MAX_OPERANDS];
    find_operands(nest, call, data);
    int last = nest->rank - 1;
    int64_t place[MAX_RANK] = {0}, rows = last ? nest->dims[last - 1] : 1, stored = 0, wanted = 0;
    do {
        for (int i = 0; i < nest->operand_count; i++) {
            const nest_operand *x = &nest->operands[i];
            operands[i] = (ir_operand){data[i], last ? x->strides[last - 1] * x->size : 0,
                                       x->strides[last] * x->size};
        }
        stored += function(operands, rows, nest->dims[last], room);
        wanted += rows * nest->dims[last];
    } while (stored == wanted && nest_advance(nest, last - 1, place, data));
    return stored;
}

/* Leaves the function NULL while the nest is to be interpreted. */
static weft_error *find_function(const map_state *state, prepared_nest *prepared,
                                 ir_function **function)
{
    *function = prepared->function;
    if (*function || !prepared->may_compile)
        return NULL;
    if (state->mode == COMPILE_ON)
        TRY(compiler_require(prepared->nest, state->level, function));
    else
        *function = compiler_consider(prepared->nest, state->level, prepared->saving);
    if (*function)
        prepared->function = *function;
    return NULL;
}

weft_error *map_run(const kernel_call *call)
{
    map_state *state = (map_state *)call->state;
    bool is_in_place = false;
    for (int i = 1; i < call->step->operand_count && state->count > 1; i++)
        is_in_place |= call->data[i] == call->data[0];
    for (prepared_nest *next = state->prepared; next < state->prepared + state->count; next++) {
        if (is_in_place ? next->nest->bridged_pitch > 0 : next->nest->is_stand_in)
            continue;
        ir_function *function = NULL;
        TRY(find_function(state, next, &function));
        int64_t stored = function ? run_compiled(next->nest, function, call) : 0;
        if (stored && stored == nest_span(next->nest, 0))
            continue;
        char *data[MAX_OPERANDS];
        find_operands(next->nest, call, data);
        interpreter_run(next->plan, data, call->scratch, stored);
    }
    return NULL;
}

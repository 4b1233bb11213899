#include "codelets/cpu/tiny/tiny.h"

#include "base/memory.h"
#include "codelets/cpu/gemm/microkernel.h"
#include "codelets/cpu/linalg/factor.h"
#include "codelets/cpu/lists.h"
#include "codelets/cpu/simd/walk.h"

/* A reflection's three matrices take the most. */
enum { ROOM_BYTES = 3 * TINY_SIDE * TINY_SIDE * MOST_LANES * (int)sizeof(float) };

/* The state of a kernel, which memory_free releases. */
typedef struct tiny {
    const tiny_routines *routines;
    const microkernel *micro; /* for a product's epilogue */
} tiny;

static bool is_tiny_product(const step *step)
{
    matrix a = operand_matrix(&step->operands[1], NULL, 0);
    matrix b = operand_matrix(&step->operands[2], NULL, 0);
    return step->operands[0].shape.rank > 2 &&
           a.rows * a.columns * b.columns <= TINY_MULTIPLICATIONS;
}

bool step_is_tiny(const step *step)
{
    return (step->primitive != PRIMITIVE_MATMUL || is_tiny_product(step)) &&
           step_has_tiny_matrices(step);
}

static weft_error *prepare(const step *step, kernel_setup *setup, vector_level level)
{
    static const tiny_routines *const routines[][2] = {
        [VECTOR_BASELINE] = {&baseline_tiny_float32, &baseline_tiny_float64},
#ifdef HAVE_X86_64
        [VECTOR_AVX2] = {&avx2_tiny_float32, &avx2_tiny_float64},
        [VECTOR_AVX512] = {&avx512_tiny_float32, &avx512_tiny_float64},
#endif
    };
    tiny state = {routines[level][step_dtype(step) == WEFT_FLOAT64],
                  microkernel_for(step_dtype(step), level)};
    size_t for_failures = step->primitive == PRIMITIVE_MATMUL ? 0 : factor_scratch_bytes(step);
    setup->scratch_bytes = for_failures > ROOM_BYTES ? for_failures : ROOM_BYTES;
    return kernel_keep_state(setup, &state, sizeof state);
}

static weft_error *run(const kernel_call *call)
{
    const tiny *state = call->state;
    const step *step = call->step;
    const weft_shape *shape = &step->operands[0].shape;
    const int last = step->operand_count > 2 ? 2 : 1, lanes = state->routines->lanes;
    lane_input inputs[2];
    inputs[0].first = operand_matrix(&step->operands[1], call->data[1], 0);
    inputs[1].first = operand_matrix(&step->operands[last], call->data[last], 0);
    walk batch;
    walk_start(&batch);
    for (int axis = 0; axis < shape->rank - 2; axis++)
        walk_add(&batch, (walk_axis){shape->dims[axis],
                                     {step->operands[1].strides[axis],
                                      step->operands[last].strides[axis]}});
    walk_axis row = walk_take(&batch);
    int64_t total = shape_span(shape, 0, shape->rank - 2), item = inputs[0].first.item;
    int64_t length = shape_span(shape, shape->rank - 2, shape->rank);
    for (int64_t done = 0, place = 0; done < total; done += lanes) {
        int count = (int)min_int(lanes, total - done);
        for (int lane = 0; lane < lanes; lane++) {
            for (int i = 0; i < 2; i++)
                inputs[i].data[lane] =
                    inputs[i].first.data + (batch.offsets[i] + place * row.strides[i]) * item;
            if (done + lane + 1 < total && ++place == row.length) {
                place = 0;
                walk_next(&batch);
            }
        }
        uint32_t failed =
            state->routines->by_primitive[step->primitive](step, inputs, call->scratch);
        state->routines->store((char *)call->data[0] + done * length * item, call->scratch, length,
                               count);
        for (int lane = 0; failed && lane < count; lane++)
            TRY(failed >> lane & 1 ? factor_one_matrix(call, done + lane) : NULL);
    }
    return NULL;
}

static weft_error *run_product(const kernel_call *call)
{
    const tiny *state = call->state;
    target result = call_target(call);
    TRY(run(call));
    state->micro->finish(&result);
    return NULL;
}

EACH_LEVEL(PREPARE_AT_LEVEL, prepare)

#define ENTRY(level, ID, function)                                                                 \
    {PRIMITIVE_##ID,                                                                               \
     DTYPES_REAL,                                                                                  \
     DEVICE_CPU,                                                                                   \
     BACKEND_SIMD,                                                                                 \
     level,                                                                                        \
     .applies = step_is_tiny,                                                                      \
     .prepare = prepare_##level,                                                                   \
     .release = memory_free,                                                                       \
     .run = function},
#define ENTRIES(level, ...)                                                                        \
    ENTRY(level, MATMUL, run_product)                                                              \
    ENTRY(level, CHOLESKY, run)                                                                    \
    ENTRY(level, SUBSTITUTE, run)                                                                  \
    ENTRY(level, LU, run) ENTRY(level, REFLECT, run) ENTRY(level, EIGH, run)
kernel_list tiny_kernels = {EACH_LEVEL(ENTRIES){0}};

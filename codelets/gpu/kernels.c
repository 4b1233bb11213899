#include "codelets/gpu/kernels.h"

#include "base/memory.h"
#include "codelets/gpu/geometry.h"

/* Whether every place that the window visits, padding included, is below the limit. */
static bool window_fits(const step *step)
{
    const window *window = &step->window;
    bool folds = step->primitive == PRIMITIVE_FOLD;
    const weft_shape *image = &step->operands[!folds].shape;
    const weft_shape *positions = &step->operands[folds].shape;
    double taps = 1;
    for (int axis = 0; axis < window->rank; axis++) {
        double reach = (double)(positions->dims[axis + 1] - 1) * (double)window->stride[axis] +
                       (double)(window->size[axis] - 1) * (double)window->dilation[axis];
        if (reach >= INDEX_LIMIT || window->pad[axis] >= INDEX_LIMIT - image->dims[axis + 1])
            return false;
        taps *= (double)window->size[axis];
    }
    return taps < INDEX_LIMIT;
}

/* A gather's table, a matmul's factors and an attention's mask are often broadcast to a vast count.
 * Their kernels number only the result's elements, and those along one axis. */
static bool operand_of_step_fits(const step *step, int index)
{
    operand distinct = step->operands[index];
    if (index > 0 && (step->primitive == PRIMITIVE_GATHER || step->primitive == PRIMITIVE_MATMUL ||
                      step->primitive == PRIMITIVE_ATTENTION))
        for (int axis = 0; axis < distinct.shape.rank; axis++)
            if (!distinct.strides[axis] && distinct.shape.dims[axis] < INDEX_LIMIT)
                distinct.shape.dims[axis] = 1;
    return operand_fits(&distinct);
}

/* The kernels index with 32 bits, at which GPUs are much quicker. */
static bool step_fits(const step *step)
{
    for (int i = 0; i < step->operand_count; i++)
        if (!operand_of_step_fits(step, i))
            return false;
    if ((step_dtypes(step) & ~DTYPES_ANY) || step->index_length >= INDEX_LIMIT ||
        step_is_for_cpu_alone(step))
        return false;
    return step->primitive == PRIMITIVE_MAP ? map_fits(step) : window_fits(step);
}

/* clang-format off */
#define ENTRY(KIND, ID, name, types, ...) \
    {PRIMITIVE_##ID, DTYPES_##types, DEVICE_##KIND, BACKEND_##KIND, .applies = step_fits, \
     .launch = launch_##name, __VA_ARGS__}

#define ENTRIES(KIND) \
    ENTRY(KIND, MAP, map, ANY, .in_place = true), \
    ENTRY(KIND, COPY, copy, ANY), \
    ENTRY(KIND, CONCAT, concat, ANY), \
    ENTRY(KIND, EMBED, embed, ANY), \
    ENTRY(KIND, REDUCE, reduce, ANY, .prepare = prepare_reduction), \
    ENTRY(KIND, ARGREDUCE, argreduce, ANY, .prepare = prepare_reduction), \
    ENTRY(KIND, PREFIX, prefix, NUMBER, .prepare = prepare_prefix), \
    ENTRY(KIND, SORT, sort, ANY, .prepare = prepare_sort), \
    ENTRY(KIND, GATHER, gather, ANY), \
    ENTRY(KIND, SCATTER, scatter, ANY, .prepare = prepare_scatter), \
    ENTRY(KIND, MATMUL, matmul, NUMBER, .prepare = prepare_product, .release = memory_free), \
    ENTRY(KIND, CONV, conv, NUMBER, .prepare = prepare_product, .release = memory_free), \
    ENTRY(KIND, POOL, pool, ANY), \
    ENTRY(KIND, UNFOLD, unfold, ANY), \
    ENTRY(KIND, FOLD, fold, NUMBER), \
    ENTRY(KIND, SOFTMAX, softmax, REAL), \
    ENTRY(KIND, NORMALIZE, normalize, REAL), \
    ENTRY(KIND, ATTENTION, attention, REAL)
/* clang-format on */

kernel_list opencl_kernels = {ENTRIES(OPENCL), {0}};
kernel_list cuda_kernels = {ENTRIES(CUDA), {0}};

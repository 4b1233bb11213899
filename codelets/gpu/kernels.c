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
    if ((step_dtypes(step) & ~DTYPES_ANY_OR_HALF) || step->index_length >= INDEX_LIMIT ||
        step_is_for_cpu_alone(step))
        return false;
    if (step->primitive == PRIMITIVE_FFT)
        return fft_fits(step);
    if (primitive_is_panel(step->primitive))
        return panel_fits(step);
    if (step->primitive == PRIMITIVE_PIECEWISE)
        return piecewise_fits(step);
    return step->primitive == PRIMITIVE_MAP ? map_fits(step) : window_fits(step);
}

/* clang-format off */
#define ENTRY(KIND, ID, name, types, ...) \
    {PRIMITIVE_##ID, DTYPES_##types, DEVICE_##KIND, BACKEND_##KIND, .applies = step_fits, \
     .launch = launch_##name, __VA_ARGS__}

#define ENTRIES(KIND) \
    ENTRY(KIND, MAP, map, ANY_OR_HALF, .in_place = true), \
    ENTRY(KIND, PIECEWISE, piecewise, ANY_OR_HALF, .in_place = true), \
    ENTRY(KIND, COPY, copy, ANY_OR_HALF), \
    ENTRY(KIND, CONCAT, concat, ANY_OR_HALF), \
    ENTRY(KIND, EMBED, embed, ANY_OR_HALF), \
    ENTRY(KIND, REDUCE, reduce, ANY_OR_HALF, .prepare = prepare_reduction), \
    ENTRY(KIND, ARGREDUCE, argreduce, ANY, .prepare = prepare_reduction), \
    ENTRY(KIND, PREFIX, prefix, NUMBER, .prepare = prepare_prefix), \
    ENTRY(KIND, SORT, sort, ANY, .prepare = prepare_sort), \
    ENTRY(KIND, GATHER, gather, ANY_OR_HALF), \
    ENTRY(KIND, SCATTER, scatter, ANY_OR_HALF, .prepare = prepare_scatter), \
    ENTRY(KIND, MATMUL, matmul, NUMBER_OR_HALF, .prepare = prepare_product, \
          .release = memory_free), \
    ENTRY(KIND, CONV, conv, NUMBER_OR_HALF, .prepare = prepare_product, \
          .release = memory_free), \
    ENTRY(KIND, CSR_PRODUCT, csr_product, REAL), \
    ENTRY(KIND, ENTRY_ROWS, entry_rows, INDEX), \
    ENTRY(KIND, POOL, pool, ANY_OR_HALF), \
    ENTRY(KIND, UNFOLD, unfold, ANY_OR_HALF), \
    ENTRY(KIND, FOLD, fold, NUMBER), \
    ENTRY(KIND, SOFTMAX, softmax, REAL_OR_HALF), \
    ENTRY(KIND, NORMALIZE, normalize, REAL_OR_HALF), \
    ENTRY(KIND, FFT, fft, REAL, .prepare = prepare_fft), \
    ENTRY(KIND, ATTENTION, attention, REAL_OR_HALF, .prepare = prepare_attention, \
          .release = memory_free)

#define PANEL(ID) ENTRY(CUDA, ID, panel, REAL, .prepare = prepare_panel, .release = memory_free)
/* clang-format on */

kernel_list opencl_kernels = {ENTRIES(OPENCL), {0}};
/* OpenCL has no library for panels, and one work-group is slower than a core at a large one. */
kernel_list cuda_kernels = {ENTRIES(CUDA), PANEL(CHOLESKY), PANEL(SUBSTITUTE),
                            PANEL(LU),     PANEL(REFLECT),  {0}};

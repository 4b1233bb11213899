/* The kernel of the Fourier transform. codelets/cpu/fft/plan.h has the method. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "codelets/cpu/fft/plan.h"
#include "codelets/cpu/lists.h"
#include "codelets/cpu/simd/walk.h"

enum { RESULT, REAL, IMAGINARY }; /* a step's operands, and a walk's */

/* Where lines are closer than their elements, each element of a batch is on a page of its own. It
 * should then be several cache lines wide, unless that takes too much work memory. */
enum { LINE_BYTES = 64, WIDE_BYTES = 256, BATCH_BYTES = 1 << 20 };

static int64_t stride_of(const step *step, int index, int axis)
{
    return index < step->operand_count ? step->operands[index].strides[axis] : 0;
}

/* Starts a walk over the step's lines, and takes from it the axis that goes into lanes. That is the
 * last, unless it leaves lanes empty and another is longer. */
static walk_axis take_lines(const step *step, int64_t lanes, walk *walk)
{
    const weft_shape *shape = &step->operands[RESULT].shape;
    walk_start(walk);
    for (int axis = 0; axis < shape->rank; axis++)
        if (axis != step_fourier_axis(step) && axis != step_parts_axis(step))
            walk_add(walk, (walk_axis){shape->dims[axis],
                                       {stride_of(step, RESULT, axis), stride_of(step, REAL, axis),
                                        stride_of(step, IMAGINARY, axis)}});
    walk_axis lines = walk_take(walk);
    for (int i = walk->rank - 1; i >= 0 && lines.length < lanes; i--)
        if (walk->axes[i].length > lines.length) {
            walk_axis longer = walk->axes[i];
            walk->axes[i] = lines;
            lines = longer;
        }
    return lines;
}

static int64_t batch_groups(const step *step, const fft_plan *plan, walk_axis lines)
{
    int64_t bytes = plan->loops->vector_bytes;
    if (llabs(lines.strides[REAL]) >= llabs(stride_of(step, REAL, step_fourier_axis(step))))
        return 1;
    int64_t affordable = divide_up(BATCH_BYTES, plan->vectors * bytes);
    int64_t groups = clamp_int(affordable, LINE_BYTES / bytes, WIDE_BYTES / bytes);
    return min_int(groups, divide_up(lines.length, plan->loops->lanes));
}

typedef void strip_move(const fft_batch *batch, const fft_strip *strip);

/* Moves both parts, and at once where their strides allow. */
static void move_parts(strip_move *move, const fft_batch *batch, fft_strip real,
                       fft_strip imaginary)
{
    const fft_loops *loops = batch->plan->loops;
    bool are_alike = imaginary.stride == real.stride && imaginary.line_stride == real.line_stride;
    bool alternate =
        are_alike && imaginary.data == (char *)real.data + loops->vector_bytes / loops->lanes;
    if (alternate && real.stride == 2) {
        move(batch, &(fft_strip){real.data, 2 * real.count, 1, real.line_stride, 0, 1});
    } else if (are_alike && batch->lines >= loops->lanes &&
               (real.line_stride == 1 || (alternate && real.line_stride == 2))) {
        real.imaginary = imaginary.data;
        move(batch, &real);
    } else {
        move(batch, &real);
        move(batch, &imaginary);
    }
}

/* The strip of an operand, from the line that is `offset` elements into it. */
static fft_strip strip_at(const kernel_call *call, int index, int64_t offset, walk_axis lines)
{
    const operand *x = &call->step->operands[index];
    int axis = step_fourier_axis(call->step);
    return (fft_strip){(char *)call->data[index] + offset * (int64_t)weft_dtype_size(x->dtype),
                       x->shape.dims[axis],
                       x->strides[axis],
                       lines.strides[index],
                       .first = index == IMAGINARY,
                       .spacing = 2};
}

static void load_batch(const kernel_call *call, const fft_batch *batch, const int64_t *offsets,
                       walk_axis lines)
{
    const fft_plan *plan = batch->plan;
    const fft_loops *loops = plan->loops;
    for (int64_t group = 0; group * loops->lanes < batch->lines; group++)
        memset((char *)batch->work +
                   (group * plan->vectors + plan->cleared.begin) * loops->vector_bytes,
               0, (size_t)(extent_length(plan->cleared) * loops->vector_bytes));
    fft_strip real = strip_at(call, REAL, offsets[REAL], lines);
    if (plan->method == METHOD_REAL_INPUT)
        real.spacing = 1;
    if (call->step->operand_count > IMAGINARY)
        move_parts(loops->load, batch, real, strip_at(call, IMAGINARY, offsets[IMAGINARY], lines));
    else
        loops->load(batch, &real);
}

static void store_batch(const kernel_call *call, const fft_batch *batch, int64_t offset,
                        walk_axis lines)
{
    const operand *result = &call->step->operands[RESULT];
    int axis = step_parts_axis(call->step);
    fft_strip real = strip_at(call, RESULT, offset, lines);
    real.spacing = result->shape.dims[axis];
    if (result->shape.dims[axis] == 1) {
        batch->plan->loops->store(batch, &real);
        return;
    }
    fft_strip imaginary = strip_at(call, RESULT, offset + result->strides[axis], lines);
    imaginary.first = 1;
    move_parts(batch->plan->loops->store, batch, real, imaginary);
}

/* Each group is stored while it is still in the first-level cache, unless the result's lines lie
 * side by side, and so want a wide strip too. */
static void finish_batch(const kernel_call *call, const fft_batch *batch, int64_t offset,
                         walk_axis lines)
{
    const fft_plan *plan = batch->plan;
    int64_t lanes = plan->loops->lanes;
    bool is_wide =
        lines.strides[RESULT] < stride_of(call->step, RESULT, step_fourier_axis(call->step));
    fft_batch group = {plan, batch->work, min_int(batch->lines, lanes)};
    for (int64_t next = 0; next < batch->lines; next += lanes) {
        int64_t first = min_int(next, batch->lines - group.lines);
        plan->loops->transform(plan, group.work);
        if (!is_wide)
            store_batch(call, &group, offset + first * lines.strides[RESULT], lines);
        group.work = (char *)group.work + plan->vectors * plan->loops->vector_bytes;
    }
    if (is_wide)
        store_batch(call, batch, offset, lines);
}

static weft_error *run_fft(const kernel_call *call)
{
    const fft_plan *plan = call->state;
    const fft_loops *loops = plan->loops;
    walk walk;
    walk_axis lines = take_lines(call->step, loops->lanes, &walk);
    int64_t width = batch_groups(call->step, plan, lines) * loops->lanes;
    do {
        for (int64_t next = 0; next < lines.length; next += width) {
            int64_t first = clamp_int(next, 0, max_int(lines.length - loops->lanes, 0));
            fft_batch batch = {plan, call->scratch, min_int(width, lines.length - first)};
            int64_t offsets[WALK_OPERANDS];
            for (int i = 0; i < WALK_OPERANDS; i++)
                offsets[i] = walk.offsets[i] + first * lines.strides[i];
            load_batch(call, &batch, offsets, lines);
            finish_batch(call, &batch, offsets[RESULT], lines);
        }
    } while (walk_next(&walk));
    return NULL;
}

static weft_error *prepare_fft(const step *step, kernel_setup *setup, vector_level level)
{
    static const fft_loops *const levels[] = {
        baseline_fft,
#ifdef HAVE_X86_64
        avx2_fft,
        avx512_fft,
#endif
    };
    const fft_loops *loops = &levels[level][step_dtype(step) == WEFT_FLOAT64];
    fft_plan *plan = setup->state = fft_plan_create(step, loops);
    if (!plan)
        return error_no_memory();
    walk walk;
    int64_t groups = batch_groups(step, plan, take_lines(step, loops->lanes, &walk));
    setup->scratch_bytes = (size_t)(groups * plan->vectors * loops->vector_bytes);
    return NULL;
}

EACH_LEVEL(PREPARE_AT_LEVEL, prepare_fft)

/* clang-format off */
#define ENTRY(level, prepare_function) \
    {PRIMITIVE_FFT, DTYPES_REAL, DEVICE_CPU, BACKEND_SIMD, level, .applies = fft_has_plan, \
     .prepare = prepare_function##_##level, .release = memory_free, .run = run_fft},
/* clang-format on */

kernel_list fft_kernels = {EACH_LEVEL(ENTRY, prepare_fft){0}};

/* The tuned matmul and conv kernels against the reference, at sizes that cross their blocks. The
 * values are small integers, so every sum is exact in any order and the results must be equal.
 * Winograd's method alone rounds, since its transforms have fractions. */
#include <math.h>
#include <omp.h>
#include <string.h>

#include "base/dtype.h"
#include "base/memory.h"
#include "codelets/registry/registry.h"
#include "tests/kernels/runner.h"
#include "tests/support/harness.h"

enum { RESULT, LEFT, RIGHT, BIAS, RESIDUAL, OPERAND_COUNT };
static int64_t pick(int64_t lowest, int64_t highest)
{
    return test_random_int(lowest, highest);
}

/* Permutes the axes, and now and then leaves gaps, reverses an axis or repeats along one. */
static void scramble_strides(operand *operand)
{
    int rank = operand->shape.rank;
    int order[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        int other = (int)pick(0, i);
        order[i] = order[other];
        order[other] = i;
    }
    bool odd = pick(0, 2) == 0;
    int64_t stride = odd ? pick(1, 2) : 1;
    for (int i = 0; i < rank; i++) {
        int64_t length = operand->shape.dims[order[i]];
        operand->strides[order[i]] = length == 1 ? pick(-3, 3) : stride * (odd ? pick(-1, 1) : 1);
        stride *= length + (odd ? pick(0, 2) : 0);
    }
}

/* Adds an operand of small integers. The result gets memory too, for the reference to fill. */
static void add_operand(kernel_case *drawn, int index, weft_dtype dtype, weft_shape shape,
                        bool dense)
{
    operand *operand = &drawn->operands[index];
    *operand = (struct operand){.dtype = dtype, .shape = shape};
    operand_make_dense(operand);
    if (!dense)
        scramble_strides(operand);
    int64_t before = 1; /* so that the operand is not aligned for vectors */
    int64_t after = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t reach = (shape.dims[axis] - 1) * operand->strides[axis];
        before += max_int(-reach, 0);
        after += max_int(reach, 0);
    }
    size_t item = weft_dtype_size(dtype);
    char *memory = drawn->blocks[index] = memory_aligned((before + after) * item);
    CU_ASSERT_PTR_NOT_NULL_FATAL(memory);
    for (int64_t i = 0; i < before + after; i++)
        element_set_integer(dtype, memory, i, pick(-4, 4));
    drawn->data[index] = memory + before * item;
}

static void add_result(kernel_case *drawn, weft_shape shape, epilogue epilogue)
{
    weft_dtype dtype = drawn->operands[LEFT].dtype;
    add_operand(drawn, RESULT, dtype, shape, true);
    add_operand(drawn, BIAS, dtype, *SHAPE(shape.dims[shape.rank - 1]), true);
    add_operand(drawn, RESIDUAL, dtype, shape, true);
    drawn->step.operands = drawn->operands;
    drawn->step.operand_count = OPERAND_COUNT;
    drawn->step.epilogue = epilogue;
}

/* Plants the values that a careless relu gets wrong in the bias and in the residual. */
static void draw_result(kernel_case *drawn, weft_shape shape)
{
    add_result(drawn, shape,
               (epilogue){pick(0, 1) ? BIAS : 0, pick(0, 1) ? RESIDUAL : 0, pick(0, 1)});
    const double specials[] = {NAN, -INFINITY, INFINITY};
    for (int index = BIAS; index <= RESIDUAL; index++) {
        const operand *operand = &drawn->operands[index];
        int64_t count = shape_count(&operand->shape);
        for (size_t i = 0;
             dtype_in(operand->dtype, DTYPES_REAL) && count > 8 && i < COUNT_OF(specials); i++)
            element_set_real(operand->dtype, drawn->data[index], pick(0, count - 1), specials[i]);
    }
}

static void draw_matmul(kernel_case *drawn, weft_dtype dtype)
{
    static const int64_t limits[][3] = {{14, 70, 9},   {320, 20, 20}, {8, 1100, 12}, {9, 20, 1100},
                                        {150, 3, 530}, {1, 90, 90},   {90, 1, 90},   {40, 140, 90}};
    const int64_t *most = limits[pick(0, COUNT_OF(limits) - 1)];
    int64_t m = pick(most[0] / 2 + 1, most[0]);
    int64_t n = pick(most[1] / 2 + 1, most[1]);
    int64_t k = pick(most[2] / 2 + 1, most[2]);
    bool batched = m * n * k < 20000 && pick(0, 1);
    drawn->step = (step){PRIMITIVE_MATMUL, .outer = batched ? 3 : 1};
    add_operand(drawn, LEFT, dtype, batched ? *SHAPE(2, 3, m, k) : *SHAPE(m, k), pick(0, 1));
    add_operand(drawn, RIGHT, dtype, batched ? *SHAPE(2, 3, k, n) : *SHAPE(k, n), false);
    drawn->operands[LEFT].follows = drawn->step.outer;
    drawn->operands[RIGHT].follows = drawn->step.outer - 1;
    drawn->operands[RIGHT].constant = pick(0, 1);
    draw_result(drawn, batched ? *SHAPE(2, 3, m, n) : *SHAPE(m, n));
}

/* The number of positions is free, as in a tile: x can have rows to spare, or much padding. */
static void draw_axis(window *window, int axis, bool pointwise, int64_t length, int64_t *count)
{
    window->size[axis] = pointwise ? 1 : pick(1, 3);
    window->stride[axis] = pointwise ? 1 : pick(1, 2);
    window->dilation[axis] = pick(0, 3) ? 1 : 2;
    int64_t span = (window->size[axis] - 1) * window->dilation[axis] + 1;
    bool odd = pick(0, 7) == 0;
    window->pad[axis] = pick(0, odd ? 4 : span - 1);
    int64_t after = odd ? pick(-3, 4) : pick(0, span - 1);
    *count = max_int(0, window->pad[axis] + length + after - span) / window->stride[axis] + 1;
}

static void draw_conv(kernel_case *drawn, weft_dtype dtype)
{
    /* The most groups, inputs and outputs of a group, and places. */
    static const int64_t limits[][4] = {{1, 4, 70, 40}, {1, 3, 5, 200}, {1, 200, 6, 12},
                                        {3, 6, 20, 30}, {40, 1, 1, 60}, {4, 1, 3, 30}};
    const int64_t *most = limits[pick(0, COUNT_OF(limits) - 1)];
    int64_t groups = pick(1, most[0]);
    int64_t inputs = pick(1, most[1]);
    int rank = (int)pick(1, MAX_SPATIAL);
    drawn->step = (step){PRIMITIVE_CONV, .outer = 1, .groups = groups, .window.rank = rank};
    weft_shape x = {rank + 2, {pick(1, 3)}};
    weft_shape w = {rank + 2, {groups * pick(1, most[2])}};
    weft_shape result = x;
    bool pointwise = pick(0, 4) == 0;
    for (int axis = 0; axis < rank; axis++) {
        x.dims[axis + 1] = pick(1, (int64_t)pow((double)most[3], 1.0 / rank));
        draw_axis(&drawn->step.window, axis, pointwise, x.dims[axis + 1], &result.dims[axis + 1]);
        w.dims[axis + 1] = drawn->step.window.size[axis];
    }
    x.dims[rank + 1] = groups * inputs;
    w.dims[rank + 1] = inputs;
    result.dims[rank + 1] = w.dims[0];
    add_operand(drawn, LEFT, dtype, x, true);
    add_operand(drawn, RIGHT, dtype, w, false);
    drawn->operands[RIGHT].constant = pick(0, 3);
    draw_result(drawn, result);
}

static void check_call(const guarded_call *call, double tolerance)
{
    const kernel_case *drawn = call->runner->drawn;
    const operand *result = &drawn->operands[RESULT];
    ASSERT_OK(call->error);
    CU_ASSERT(guarded_call_is_intact(call));
    for (int64_t i = 0, count = shape_count(&result->shape); i < count; i++) {
        double expected = element_real(result->dtype, drawn->data[RESULT], i);
        double got = element_real(result->dtype, call->result.data, i);
        if (got != expected && !(isnan(got) && isnan(expected)) &&
            !(fabs(got - expected) <= tolerance)) {
            FAIL("%s of %s by %s to %s: element %ld: expected %g, got %g",
                 kernel_text(call->runner->kernel).text,
                 shape_text(&drawn->operands[LEFT].shape).text,
                 shape_text(&drawn->operands[RIGHT].shape).text, shape_text(&result->shape).text,
                 (long)i, expected, got);
            return;
        }
    }
}

/* Checks every kernel that takes the step, and counts those in `taken`, by family. */
static void check_kernels(const kernel_case *drawn, double tolerance, int taken[BACKEND_ONEDNN + 1])
{
    const step *step = &drawn->step;
    const kernel *reference = reference_for(step);
    ASSERT_OK(reference->run(&(kernel_call){step, drawn->data}));
    kernel_limits all = {BACKEND_ONEDNN, vector_level_detect()};
    for (const kernel *entry = kernel_select(step, all, NULL); entry != reference;
         entry = kernel_select(step, all, entry)) {
        kernel_runner runner;
        if (!runner_open(&runner, entry, drawn))
            continue;
        guarded_call calls[THREAD_COUNT];
        guarded_calls_run_together(calls, &runner, 1);
        for (int i = 0; i < THREAD_COUNT; i++) {
            check_call(&calls[i], tolerance);
            guarded_call_close(&calls[i]);
        }
        runner_close(&runner);
        taken[entry->backend]++;
    }
}

static void check_drawn(void (*draw)(kernel_case *, weft_dtype), bool has_blas_kernel)
{
    static const weft_dtype dtypes[] = {WEFT_FLOAT32, WEFT_FLOAT64, WEFT_FLOAT32,
                                        WEFT_INT32,   WEFT_FLOAT32, WEFT_INT64};
    int taken[BACKEND_ONEDNN + 1] = {0};
    for (size_t i = 0; i < (test_quick() ? 60 : 600); i++) {
        kernel_case drawn = {0};
        draw(&drawn, dtypes[i % COUNT_OF(dtypes)]);
        check_kernels(&drawn, 0, taken);
        case_free(&drawn);
    }
    CU_ASSERT(taken[BACKEND_SIMD] > 0 && (taken[BACKEND_BLAS] > 0) == has_blas_kernel);
}

TEST(products, matmul)
{
    check_drawn(draw_matmul, true);
}

TEST(products, conv)
{
    check_drawn(draw_conv, false);
}

typedef struct conv_layer {
    int64_t images, height, width;
    int64_t inputs, outputs; /* 0 outputs for a depthwise layer */
    int64_t size, stride, pad;
} conv_layer;

static void draw_layer(kernel_case *drawn, conv_layer layer, bool has_constant_weights)
{
    int64_t size = layer.size, stride = layer.stride, pad = layer.pad;
    int64_t groups = layer.outputs ? 1 : layer.inputs;
    int64_t outputs = layer.outputs ? layer.outputs : layer.inputs;
    drawn->step = (step){PRIMITIVE_CONV, .outer = 1, .groups = groups,
                         .window = {2, {size, size}, {stride, stride}, {1, 1}, {pad, pad}}};
    add_operand(drawn, LEFT, WEFT_FLOAT32,
                *SHAPE(layer.images, layer.height, layer.width, layer.inputs), true);
    add_operand(drawn, RIGHT, WEFT_FLOAT32, *SHAPE(outputs, size, size, layer.inputs / groups),
                true);
    if (pick(0, 1)) /* as ONNX stores them */
        memcpy(drawn->operands[RIGHT].strides + 1, (int64_t[]){size, 1, size * size},
               3 * sizeof(int64_t));
    drawn->operands[RIGHT].constant = has_constant_weights;
    draw_result(drawn, *SHAPE(layer.images, (layer.height + 2 * pad - size) / stride + 1,
                              (layer.width + 2 * pad - size) / stride + 1, outputs));
}

static void check_layer(kernel_case *drawn, double tolerance)
{
    int taken[BACKEND_ONEDNN + 1] = {0};
    check_kernels(drawn, tolerance, taken);
    CU_ASSERT(taken[BACKEND_SIMD] > 0);
    case_free(drawn);
}

TEST(products, depthwise_windows_of_every_size)
{
    for (int64_t size = 1; size <= 7; size++)
        for (int64_t stride = 1; stride <= 3; stride++)
            for (int64_t count = 21; count <= 24; count += 3) {
                kernel_case drawn = {0};
                conv_layer layer = {2, size, count * stride, pick(2, 20),
                                    0, size, stride,         size / 2};
                draw_layer(&drawn, layer, pick(0, 1));
                check_layer(&drawn, 0);
            }
}

TEST(products, layers_that_cross_blocks)
{
    static const conv_layer layers[] = {{1, 12, 11, 1100, 72, 1, 1, 0},
                                        {2, 9, 9, 70, 17, 3, 2, 1},
                                        {1, 30, 30, 3, 20, 7, 2, 3},
                                        {2, 15, 15, 40, 90, 1, 2, 0},
                                        {1, 60, 60, 33, 0, 3, 2, 1}};
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        kernel_case drawn = {0};
        draw_layer(&drawn, layers[i], pick(0, 1));
        check_layer(&drawn, 0);
    }
}

/* The largest sums are about 20 times the root of the number of terms. */
static double winograd_tolerance(int64_t inputs)
{
    return 1e-5 * 20 * sqrt(9 * (double)inputs);
}

/* Weights that are not constant are transformed block by block, as large ones are. */
TEST(products, winograd)
{
    static const conv_layer layers[] = {{1, 7, 8, 70, 67, 3, 1, 1},
                                        {3, 17, 15, 16, 19, 3, 1, 1},
                                        {1, 10, 13, 130, 16, 3, 1, 0},
                                        {2, 6, 5, 21, 40, 3, 1, 2}};
    for (size_t i = 0; i < 2 * COUNT_OF(layers); i++) {
        conv_layer layer = layers[i / 2];
        kernel_case drawn = {0};
        draw_layer(&drawn, layer, i % 2);
        check_layer(&drawn, winograd_tolerance(layer.inputs));
    }
}

TEST(products, winograd_keeps_nan_and_infinity_to_their_windows)
{
    const double specials[] = {NAN, INFINITY};
    for (size_t i = 0; i < COUNT_OF(specials); i++) {
        kernel_case drawn = {0};
        draw_layer(&drawn, (conv_layer){1, 12, 12, 16, 16, 3, 1, 1}, true);
        element_set_real(WEFT_FLOAT32, drawn.data[LEFT], pick(0, 12 * 12 * 16 - 1), specials[i]);
        check_layer(&drawn, winograd_tolerance(16));
    }
}

/* A layer that is left to oneDNN, on images so large that it takes them a few at a time. */
static void make_layer(kernel_case *drawn)
{
    drawn->step = (step){PRIMITIVE_CONV, .outer = 1, .groups = 1,
                         .window = {3, {3, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 0, 0}}};
    add_operand(drawn, LEFT, WEFT_FLOAT32, *SHAPE(4, 40, 8, 5, 2), true);
    add_operand(drawn, RIGHT, WEFT_FLOAT32, *SHAPE(64, 3, 1, 1, 2), true);
    drawn->operands[RIGHT].constant = true;
    add_result(drawn, *SHAPE(4, 40, 8, 5, 64), (epilogue){BIAS, RESIDUAL, true});
    element_set_real(WEFT_FLOAT32, drawn->data[LEFT], 100, NAN);
    element_set_real(WEFT_FLOAT32, drawn->data[LEFT], 9000, -INFINITY);
}

static const kernel *best_kernel(const kernel_case *drawn)
{
    return kernel_select(&drawn->step, (kernel_limits){BACKEND_ONEDNN, VECTOR_AVX512}, NULL);
}

TEST(products, best_kernel_takes_a_common_layer)
{
    kernel_case drawn = {0};
    make_layer(&drawn);
    int taken[BACKEND_ONEDNN + 1] = {0};
    check_kernels(&drawn, 0, taken);
    CU_ASSERT(taken[best_kernel(&drawn)->backend] == 1 || vector_level_detect() < VECTOR_AVX2);
    case_free(&drawn);
}

TEST_ALONE(products, caller_keeps_its_openmp_setting)
{
    kernel_case drawn = {0};
    make_layer(&drawn);
    const kernel *kernel = best_kernel(&drawn);
    omp_set_num_threads(3);
    kernel_runner runner;
    if (runner_open(&runner, kernel, &drawn)) {
        guarded_call call; /* for its memory: guarded_call_run would change the setting */
        guarded_call_open(&call, &runner, 0);
        ASSERT_OK(kernel->run(
            &(kernel_call){&drawn.step, call.data, runner.setup.state, call.scratch.data}));
        guarded_call_close(&call);
        runner_close(&runner);
    }
    CU_ASSERT_EQUAL(omp_get_max_threads(), 3);
    case_free(&drawn);
}

TEST(products, libraries_decline_under_a_lowered_level)
{
    if (vector_level_detect() == VECTOR_BASELINE)
        SKIP("this processor has just one vector level");
    kernel_case drawn = {0};
    make_layer(&drawn);
    kernel_limits limits = {BACKEND_ONEDNN, VECTOR_BASELINE};
    for (const kernel *entry = kernel_select(&drawn.step, limits, NULL);
         entry->backend > BACKEND_SIMD; entry = kernel_select(&drawn.step, limits, entry)) {
        kernel_setup setup = {{entry->backend, limits.level}};
        ASSERT_OK(entry->prepare(&drawn.step, &setup));
        CU_ASSERT(setup.declined);
    }
    case_free(&drawn);
}

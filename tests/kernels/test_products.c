/* The tuned matmul and conv kernels against the reference, at sizes that cross their blocks. The
 * values are small integers, so every sum is exact in any order and the results must be equal.
 * Winograd's method alone rounds, since its transforms have fractions. */
#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <string.h>

#include "base/dtype.h"
#include "base/memory.h"
#include "codelets/kernel.h"
#include "codelets/registry/registry.h"
#include "tests/support/harness.h"

enum { RESULT, LEFT, RIGHT, BIAS, RESIDUAL, OPERAND_COUNT };
enum { WORKERS = 4, GUARD_BYTES = 256, GUARD = 0xFF };

typedef struct product_case {
    kernel_setup setup; /* first, so that `pack` finds the case */
    arena memory;
    step step;
    operand operands[OPERAND_COUNT];
    void *data[OPERAND_COUNT];
    bool packed;
    double tolerance;
} product_case;

static int64_t pick(int64_t lowest, int64_t highest)
{
    return test_random_int(lowest, highest);
}

/* Allocates aligned memory that is followed by guard bytes. Its own bytes read as NaN. */
static char *guarded(product_case *drawn, size_t bytes)
{
    char *start = arena_alloc(&drawn->memory, bytes + MEMORY_ALIGNMENT + GUARD_BYTES, 1);
    CU_ASSERT_PTR_NOT_NULL_FATAL(start);
    start += -(uintptr_t)start % MEMORY_ALIGNMENT;
    return memset(start, GUARD, bytes + GUARD_BYTES);
}

static bool guard_stands(const void *start, size_t bytes)
{
    for (size_t i = 0; i < GUARD_BYTES; i++)
        if (((const unsigned char *)start)[bytes + i] != GUARD)
            return false;
    return true;
}

static weft_error *pack(kernel_setup *setup, int index, digest layout, size_t bytes,
                        pack_function *fill, void *context, const void **packed)
{
    (void)layout;
    product_case *drawn = (struct product_case *)setup;
    CU_ASSERT(index == RIGHT && drawn->operands[index].constant);
    void *room = guarded(drawn, bytes);
    TRY(fill(drawn->data[index], room, context));
    CU_ASSERT(guard_stands(room, bytes));
    drawn->packed = true;
    *packed = room;
    return NULL;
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

static void add_operand(product_case *drawn, int index, weft_dtype dtype, weft_shape shape,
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
    char *memory = guarded(drawn, (before + after) * item);
    for (int64_t i = 0; i < before + after; i++)
        element_set_integer(dtype, memory, i, pick(-4, 4));
    drawn->data[index] = memory + before * item;
}

static void add_result(product_case *drawn, weft_shape shape, epilogue epilogue)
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
static void draw_result(product_case *drawn, weft_shape shape)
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

static void draw_matmul(product_case *drawn, weft_dtype dtype)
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

static void draw_conv(product_case *drawn, weft_dtype dtype)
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

typedef struct product_thread {
    pthread_t thread;
    const kernel *kernel;
    void *data[OPERAND_COUNT];
    kernel_call call;
    weft_error *error;
} product_thread;

static void *work(void *argument)
{
    product_thread *worker = argument;
    worker->error = worker->kernel->run(&worker->call);
    return NULL;
}

static void start_worker(product_case *drawn, const kernel *kernel, product_thread *worker)
{
    const operand *result = &drawn->operands[RESULT];
    *worker = (struct product_thread){.kernel = kernel};
    memcpy(worker->data, drawn->data, sizeof worker->data);
    worker->data[RESULT] = guarded(drawn, shape_bytes(&result->shape, result->dtype));
    if (drawn->packed)
        worker->data[RIGHT] = NULL;
    worker->call = (kernel_call){&drawn->step, worker->data, drawn->setup.state,
                                 guarded(drawn, drawn->setup.scratch_bytes)};
    CU_ASSERT_FATAL(pthread_create(&worker->thread, NULL, work, worker) == 0);
}

static void check_worker(const product_case *drawn, const product_thread *worker)
{
    const operand *result = &drawn->operands[RESULT];
    ASSERT_OK(worker->error);
    CU_ASSERT(guard_stands(worker->data[RESULT], shape_bytes(&result->shape, result->dtype)));
    CU_ASSERT(guard_stands(worker->call.scratch, drawn->setup.scratch_bytes));
    for (int64_t i = 0, count = shape_count(&result->shape); i < count; i++) {
        double expected = element_real(result->dtype, drawn->data[RESULT], i);
        double got = element_real(result->dtype, worker->data[RESULT], i);
        if (got != expected && !(isnan(got) && isnan(expected)) &&
            !(fabs(got - expected) <= drawn->tolerance)) {
            FAIL("%s %s of %s by %s to %s: element %ld: expected %g, got %g",
                 backend_name(worker->kernel->backend), vector_level_name(worker->kernel->level),
                 shape_text(&drawn->operands[LEFT].shape).text,
                 shape_text(&drawn->operands[RIGHT].shape).text, shape_text(&result->shape).text,
                 (long)i, expected, got);
            return;
        }
    }
}

static bool prepare(product_case *drawn, const kernel *kernel, vector_level level)
{
    drawn->setup = (kernel_setup){{kernel->backend, level}, pack};
    drawn->packed = false;
    ASSERT_OK(kernel->prepare(&drawn->step, &drawn->setup));
    return !drawn->setup.declined;
}

/* Counts the kernels that took the step in `taken`, by family. */
static void check_kernels(product_case *drawn, int taken[BACKEND_ONEDNN + 1])
{
    const step *step = &drawn->step;
    const kernel *reference = kernel_select(step, (kernel_limits){BACKEND_REFERENCE}, NULL);
    ASSERT_OK(reference->run(&(kernel_call){step, drawn->data}));
    kernel_limits all = {BACKEND_ONEDNN, vector_level_detect()};
    for (const kernel *entry = kernel_select(step, all, NULL); entry != reference;
         entry = kernel_select(step, all, entry)) {
        if (!prepare(drawn, entry, all.level))
            continue;
        product_thread workers[WORKERS];
        for (int i = 0; i < WORKERS; i++)
            start_worker(drawn, entry, &workers[i]);
        for (int i = 0; i < WORKERS; i++)
            pthread_join(workers[i].thread, NULL);
        entry->release(drawn->setup.state);
        for (int i = 0; i < WORKERS; i++)
            check_worker(drawn, &workers[i]);
        taken[entry->backend]++;
    }
}

static void check_drawn(void (*draw)(product_case *, weft_dtype))
{
    static const weft_dtype dtypes[] = {WEFT_FLOAT32, WEFT_FLOAT64, WEFT_FLOAT32,
                                        WEFT_INT32,   WEFT_FLOAT32, WEFT_INT64};
    int taken[BACKEND_ONEDNN + 1] = {0};
    for (size_t i = 0; i < (test_quick() ? 60 : 600); i++) {
        product_case drawn = {0};
        draw(&drawn, dtypes[i % COUNT_OF(dtypes)]);
        check_kernels(&drawn, taken);
        arena_free(&drawn.memory);
    }
    CU_ASSERT(taken[BACKEND_SIMD] > 0 && taken[BACKEND_BLAS] > 0);
}

TEST(products, matmul)
{
    check_drawn(draw_matmul);
}

TEST(products, conv)
{
    check_drawn(draw_conv);
}

typedef struct conv_layer {
    int64_t images, height, width;
    int64_t inputs, outputs; /* 0 outputs for a depthwise layer */
    int64_t size, stride, pad;
} conv_layer;

static void draw_layer(product_case *drawn, conv_layer layer, bool has_constant_weights)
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

static void check_layer(product_case *drawn)
{
    int taken[BACKEND_ONEDNN + 1] = {0};
    check_kernels(drawn, taken);
    CU_ASSERT(taken[BACKEND_SIMD] > 0);
    arena_free(&drawn->memory);
}

TEST(products, depthwise_windows_of_every_size)
{
    for (int64_t size = 1; size <= 7; size++)
        for (int64_t stride = 1; stride <= 3; stride++)
            for (int64_t count = 21; count <= 24; count += 3) {
                product_case drawn = {0};
                conv_layer layer = {2, size, count * stride, pick(2, 20),
                                    0, size, stride,         size / 2};
                draw_layer(&drawn, layer, pick(0, 1));
                check_layer(&drawn);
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
        product_case drawn = {0};
        draw_layer(&drawn, layers[i], pick(0, 1));
        check_layer(&drawn);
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
        product_case drawn = {.tolerance = winograd_tolerance(layer.inputs)};
        draw_layer(&drawn, layer, i % 2);
        check_layer(&drawn);
    }
}

TEST(products, winograd_keeps_nan_and_infinity_to_their_windows)
{
    const double specials[] = {NAN, INFINITY};
    for (size_t i = 0; i < COUNT_OF(specials); i++) {
        product_case drawn = {.tolerance = winograd_tolerance(16)};
        draw_layer(&drawn, (conv_layer){1, 12, 12, 16, 16, 3, 1, 1}, true);
        element_set_real(WEFT_FLOAT32, drawn.data[LEFT], pick(0, 12 * 12 * 16 - 1), specials[i]);
        check_layer(&drawn);
    }
}

/* A layer that is left to oneDNN, on images so large that it takes them a few at a time. */
static void make_layer(product_case *drawn)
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

static const kernel *best_kernel(const product_case *drawn)
{
    return kernel_select(&drawn->step, (kernel_limits){BACKEND_ONEDNN, VECTOR_AVX512}, NULL);
}

TEST(products, best_kernel_takes_a_common_layer)
{
    product_case drawn = {0};
    make_layer(&drawn);
    int taken[BACKEND_ONEDNN + 1] = {0};
    check_kernels(&drawn, taken);
    CU_ASSERT(taken[best_kernel(&drawn)->backend] == 1 || vector_level_detect() < VECTOR_AVX2);
    arena_free(&drawn.memory);
}

TEST_ALONE(products, caller_keeps_its_openmp_setting)
{
    product_case drawn = {0};
    make_layer(&drawn);
    const kernel *kernel = best_kernel(&drawn);
    omp_set_num_threads(3);
    if (prepare(&drawn, kernel, VECTOR_AVX512)) {
        void *scratch = guarded(&drawn, drawn.setup.scratch_bytes);
        ASSERT_OK(kernel->run(&(kernel_call){&drawn.step, drawn.data, drawn.setup.state, scratch}));
        kernel->release(drawn.setup.state);
    }
    CU_ASSERT_EQUAL(omp_get_max_threads(), 3);
    arena_free(&drawn.memory);
}

TEST(products, libraries_decline_under_a_lowered_level)
{
    if (vector_level_detect() == VECTOR_BASELINE)
        SKIP("this processor has just one vector level");
    product_case drawn = {0};
    make_layer(&drawn);
    kernel_limits limits = {BACKEND_ONEDNN, VECTOR_BASELINE};
    for (const kernel *entry = kernel_select(&drawn.step, limits, NULL);
         entry->backend > BACKEND_SIMD; entry = kernel_select(&drawn.step, limits, entry))
        CU_ASSERT_FALSE(prepare(&drawn, entry, limits.level));
    arena_free(&drawn.memory);
}

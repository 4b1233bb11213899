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

typedef struct trial {
    kernel_setup setup; /* first, so that `pack` finds the trial */
    arena memory;
    step step;
    operand operands[OPERAND_COUNT];
    void *data[OPERAND_COUNT];
    bool packed;
    double tolerance;
} trial;

static int64_t pick(int64_t lowest, int64_t highest)
{
    return test_random_int(lowest, highest);
}

/* Aligned, and followed by guard bytes. Its own bytes read as NaN. */
static char *guarded(trial *trial, size_t bytes)
{
    char *start = arena_alloc(&trial->memory, bytes + MEMORY_ALIGNMENT + GUARD_BYTES, 1);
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
    trial *trial = (struct trial *)setup;
    CU_ASSERT(index == RIGHT && trial->operands[index].constant);
    void *room = guarded(trial, bytes);
    TRY(fill(trial->data[index], room, context));
    CU_ASSERT(guard_stands(room, bytes));
    trial->packed = true;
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

static void add_operand(trial *trial, int index, weft_dtype dtype, weft_shape shape, bool dense)
{
    operand *operand = &trial->operands[index];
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
    char *memory = guarded(trial, (before + after) * item);
    for (int64_t i = 0; i < before + after; i++)
        element_set_integer(dtype, memory, i, pick(-4, 4));
    trial->data[index] = memory + before * item;
}

static void add_result(trial *trial, weft_shape shape, epilogue epilogue)
{
    weft_dtype dtype = trial->operands[LEFT].dtype;
    add_operand(trial, RESULT, dtype, shape, true);
    add_operand(trial, BIAS, dtype, *SHAPE(shape.dims[shape.rank - 1]), true);
    add_operand(trial, RESIDUAL, dtype, shape, true);
    trial->step.operands = trial->operands;
    trial->step.operand_count = OPERAND_COUNT;
    trial->step.epilogue = epilogue;
}

/* Plants the values that a careless relu gets wrong in the bias and in the residual. */
static void draw_result(trial *trial, weft_shape shape)
{
    add_result(trial, shape,
               (epilogue){pick(0, 1) ? BIAS : 0, pick(0, 1) ? RESIDUAL : 0, pick(0, 1)});
    const double specials[] = {NAN, -INFINITY, INFINITY};
    for (int index = BIAS; index <= RESIDUAL; index++) {
        const operand *operand = &trial->operands[index];
        int64_t count = shape_count(&operand->shape);
        for (size_t i = 0;
             dtype_in(operand->dtype, DTYPES_REAL) && count > 8 && i < COUNT_OF(specials); i++)
            element_set_real(operand->dtype, trial->data[index], pick(0, count - 1), specials[i]);
    }
}

static void draw_matmul(trial *trial, weft_dtype dtype)
{
    static const int64_t limits[][3] = {{14, 70, 9},   {320, 20, 20}, {8, 1100, 12}, {9, 20, 1100},
                                        {150, 3, 530}, {1, 90, 90},   {90, 1, 90},   {40, 140, 90}};
    const int64_t *most = limits[pick(0, COUNT_OF(limits) - 1)];
    int64_t m = pick(most[0] / 2 + 1, most[0]);
    int64_t n = pick(most[1] / 2 + 1, most[1]);
    int64_t k = pick(most[2] / 2 + 1, most[2]);
    bool batched = m * n * k < 20000 && pick(0, 1);
    trial->step = (step){PRIMITIVE_MATMUL, .outer = batched ? 3 : 1};
    add_operand(trial, LEFT, dtype, batched ? *SHAPE(2, 3, m, k) : *SHAPE(m, k), pick(0, 1));
    add_operand(trial, RIGHT, dtype, batched ? *SHAPE(2, 3, k, n) : *SHAPE(k, n), false);
    trial->operands[LEFT].follows = trial->step.outer;
    trial->operands[RIGHT].follows = trial->step.outer - 1;
    trial->operands[RIGHT].constant = pick(0, 1);
    draw_result(trial, batched ? *SHAPE(2, 3, m, n) : *SHAPE(m, n));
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

static void draw_conv(trial *trial, weft_dtype dtype)
{
    /* The most groups, inputs and outputs of a group, and places. */
    static const int64_t limits[][4] = {{1, 4, 70, 40}, {1, 3, 5, 200}, {1, 200, 6, 12},
                                        {3, 6, 20, 30}, {40, 1, 1, 60}, {4, 1, 3, 30}};
    const int64_t *most = limits[pick(0, COUNT_OF(limits) - 1)];
    int64_t groups = pick(1, most[0]);
    int64_t inputs = pick(1, most[1]);
    int rank = (int)pick(1, MAX_SPATIAL);
    trial->step = (step){PRIMITIVE_CONV, .outer = 1, .groups = groups, .window.rank = rank};
    weft_shape x = {rank + 2, {pick(1, 3)}};
    weft_shape w = {rank + 2, {groups * pick(1, most[2])}};
    weft_shape result = x;
    bool pointwise = pick(0, 4) == 0;
    for (int axis = 0; axis < rank; axis++) {
        x.dims[axis + 1] = pick(1, (int64_t)pow((double)most[3], 1.0 / rank));
        draw_axis(&trial->step.window, axis, pointwise, x.dims[axis + 1], &result.dims[axis + 1]);
        w.dims[axis + 1] = trial->step.window.size[axis];
    }
    x.dims[rank + 1] = groups * inputs;
    w.dims[rank + 1] = inputs;
    result.dims[rank + 1] = w.dims[0];
    add_operand(trial, LEFT, dtype, x, true);
    add_operand(trial, RIGHT, dtype, w, false);
    trial->operands[RIGHT].constant = pick(0, 3);
    draw_result(trial, result);
}

typedef struct worker {
    pthread_t thread;
    const kernel *kernel;
    void *data[OPERAND_COUNT];
    kernel_call call;
    weft_error *error;
} worker;

static void *work(void *argument)
{
    worker *worker = argument;
    worker->error = worker->kernel->run(&worker->call);
    return NULL;
}

static void start_worker(trial *trial, const kernel *kernel, worker *worker)
{
    const operand *result = &trial->operands[RESULT];
    *worker = (struct worker){.kernel = kernel};
    memcpy(worker->data, trial->data, sizeof worker->data);
    worker->data[RESULT] = guarded(trial, shape_bytes(&result->shape, result->dtype));
    if (trial->packed)
        worker->data[RIGHT] = NULL;
    worker->call = (kernel_call){&trial->step, worker->data, trial->setup.state,
                                 guarded(trial, trial->setup.scratch_bytes)};
    CU_ASSERT_FATAL(pthread_create(&worker->thread, NULL, work, worker) == 0);
}

static void check_worker(const trial *trial, const worker *worker)
{
    const operand *result = &trial->operands[RESULT];
    ASSERT_OK(worker->error);
    CU_ASSERT(guard_stands(worker->data[RESULT], shape_bytes(&result->shape, result->dtype)));
    CU_ASSERT(guard_stands(worker->call.scratch, trial->setup.scratch_bytes));
    for (int64_t i = 0, count = shape_count(&result->shape); i < count; i++) {
        double expected = element_real(result->dtype, trial->data[RESULT], i);
        double got = element_real(result->dtype, worker->data[RESULT], i);
        if (got != expected && !(isnan(got) && isnan(expected)) &&
            !(fabs(got - expected) <= trial->tolerance)) {
            FAIL("%s %s of %s by %s to %s: element %ld: expected %g, got %g",
                 backend_name(worker->kernel->backend), vector_level_name(worker->kernel->level),
                 shape_text(&trial->operands[LEFT].shape).text,
                 shape_text(&trial->operands[RIGHT].shape).text, shape_text(&result->shape).text,
                 (long)i, expected, got);
            return;
        }
    }
}

static bool prepare(trial *trial, const kernel *kernel, vector_level level)
{
    trial->setup = (kernel_setup){{kernel->backend, level}, pack};
    trial->packed = false;
    ASSERT_OK(kernel->prepare(&trial->step, &trial->setup));
    return !trial->setup.declined;
}

/* Counts the kernels that took the step in `taken`, by family. */
static void check_kernels(trial *trial, int taken[BACKEND_ONEDNN + 1])
{
    const step *step = &trial->step;
    const kernel *reference = kernel_select(step, (kernel_limits){BACKEND_REFERENCE}, NULL);
    ASSERT_OK(reference->run(&(kernel_call){step, trial->data}));
    kernel_limits all = {BACKEND_ONEDNN, vector_level_detect()};
    for (const kernel *row = kernel_select(step, all, NULL); row != reference;
         row = kernel_select(step, all, row)) {
        if (!prepare(trial, row, all.level))
            continue;
        worker workers[WORKERS];
        for (int i = 0; i < WORKERS; i++)
            start_worker(trial, row, &workers[i]);
        for (int i = 0; i < WORKERS; i++)
            pthread_join(workers[i].thread, NULL);
        row->release(trial->setup.state);
        for (int i = 0; i < WORKERS; i++)
            check_worker(trial, &workers[i]);
        taken[row->backend]++;
    }
}

static void check_drawn(void (*draw)(trial *, weft_dtype))
{
    static const weft_dtype dtypes[] = {WEFT_FLOAT32, WEFT_FLOAT64, WEFT_FLOAT32,
                                        WEFT_INT32,   WEFT_FLOAT32, WEFT_INT64};
    int taken[BACKEND_ONEDNN + 1] = {0};
    for (size_t i = 0; i < (test_quick() ? 60 : 600); i++) {
        trial trial = {0};
        draw(&trial, dtypes[i % COUNT_OF(dtypes)]);
        check_kernels(&trial, taken);
        arena_free(&trial.memory);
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

typedef struct layer {
    int64_t images, height, width;
    int64_t inputs, outputs; /* 0 outputs for a depthwise layer */
    int64_t size, stride, pad;
} layer;

static void draw_layer(trial *trial, layer layer, bool has_constant_weights)
{
    int64_t size = layer.size, stride = layer.stride, pad = layer.pad;
    int64_t groups = layer.outputs ? 1 : layer.inputs;
    int64_t outputs = layer.outputs ? layer.outputs : layer.inputs;
    trial->step = (step){PRIMITIVE_CONV, .outer = 1, .groups = groups,
                         .window = {2, {size, size}, {stride, stride}, {1, 1}, {pad, pad}}};
    add_operand(trial, LEFT, WEFT_FLOAT32,
                *SHAPE(layer.images, layer.height, layer.width, layer.inputs), true);
    add_operand(trial, RIGHT, WEFT_FLOAT32, *SHAPE(outputs, size, size, layer.inputs / groups),
                true);
    if (pick(0, 1)) /* as ONNX stores them */
        memcpy(trial->operands[RIGHT].strides + 1, (int64_t[]){size, 1, size * size},
               3 * sizeof(int64_t));
    trial->operands[RIGHT].constant = has_constant_weights;
    draw_result(trial, *SHAPE(layer.images, (layer.height + 2 * pad - size) / stride + 1,
                              (layer.width + 2 * pad - size) / stride + 1, outputs));
}

static void check_layer(trial *trial)
{
    int taken[BACKEND_ONEDNN + 1] = {0};
    check_kernels(trial, taken);
    CU_ASSERT(taken[BACKEND_SIMD] > 0);
    arena_free(&trial->memory);
}

TEST(products, depthwise_windows_of_every_size)
{
    for (int64_t size = 1; size <= 7; size++)
        for (int64_t stride = 1; stride <= 3; stride++)
            for (int64_t count = 21; count <= 24; count += 3) {
                trial trial = {0};
                layer layer = {2, size, count * stride, pick(2, 20), 0, size, stride, size / 2};
                draw_layer(&trial, layer, pick(0, 1));
                check_layer(&trial);
            }
}

TEST(products, layers_that_cross_blocks)
{
    static const layer layers[] = {{1, 12, 11, 1100, 72, 1, 1, 0},
                                   {2, 9, 9, 70, 17, 3, 2, 1},
                                   {1, 30, 30, 3, 20, 7, 2, 3},
                                   {2, 15, 15, 40, 90, 1, 2, 0},
                                   {1, 60, 60, 33, 0, 3, 2, 1}};
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        trial trial = {0};
        draw_layer(&trial, layers[i], pick(0, 1));
        check_layer(&trial);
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
    static const layer layers[] = {{1, 7, 8, 70, 67, 3, 1, 1},
                                   {3, 17, 15, 16, 19, 3, 1, 1},
                                   {1, 10, 13, 130, 16, 3, 1, 0},
                                   {2, 6, 5, 21, 40, 3, 1, 2}};
    for (size_t i = 0; i < 2 * COUNT_OF(layers); i++) {
        layer layer = layers[i / 2];
        trial trial = {.tolerance = winograd_tolerance(layer.inputs)};
        draw_layer(&trial, layer, i % 2);
        check_layer(&trial);
    }
}

TEST(products, winograd_keeps_nan_and_infinity_to_their_windows)
{
    const double specials[] = {NAN, INFINITY};
    for (size_t i = 0; i < COUNT_OF(specials); i++) {
        trial trial = {.tolerance = winograd_tolerance(16)};
        draw_layer(&trial, (layer){1, 12, 12, 16, 16, 3, 1, 1}, true);
        element_set_real(WEFT_FLOAT32, trial.data[LEFT], pick(0, 12 * 12 * 16 - 1), specials[i]);
        check_layer(&trial);
    }
}

/* A layer that is left to oneDNN, on images so large that it takes them a few at a time. */
static void make_layer(trial *trial)
{
    trial->step = (step){PRIMITIVE_CONV, .outer = 1, .groups = 1,
                         .window = {3, {3, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 0, 0}}};
    add_operand(trial, LEFT, WEFT_FLOAT32, *SHAPE(4, 40, 8, 5, 2), true);
    add_operand(trial, RIGHT, WEFT_FLOAT32, *SHAPE(64, 3, 1, 1, 2), true);
    trial->operands[RIGHT].constant = true;
    add_result(trial, *SHAPE(4, 40, 8, 5, 64), (epilogue){BIAS, RESIDUAL, true});
    element_set_real(WEFT_FLOAT32, trial->data[LEFT], 100, NAN);
    element_set_real(WEFT_FLOAT32, trial->data[LEFT], 9000, -INFINITY);
}

static const kernel *best_kernel(const trial *trial)
{
    return kernel_select(&trial->step, (kernel_limits){BACKEND_ONEDNN, VECTOR_AVX512}, NULL);
}

TEST(products, best_kernel_takes_a_common_layer)
{
    trial trial = {0};
    make_layer(&trial);
    int taken[BACKEND_ONEDNN + 1] = {0};
    check_kernels(&trial, taken);
    CU_ASSERT(taken[best_kernel(&trial)->backend] == 1 || vector_level_detect() < VECTOR_AVX2);
    arena_free(&trial.memory);
}

TEST_ALONE(products, caller_keeps_its_openmp_setting)
{
    trial trial = {0};
    make_layer(&trial);
    const kernel *kernel = best_kernel(&trial);
    omp_set_num_threads(3);
    if (prepare(&trial, kernel, VECTOR_AVX512)) {
        void *scratch = guarded(&trial, trial.setup.scratch_bytes);
        ASSERT_OK(kernel->run(&(kernel_call){&trial.step, trial.data, trial.setup.state, scratch}));
        kernel->release(trial.setup.state);
    }
    CU_ASSERT_EQUAL(omp_get_max_threads(), 3);
    arena_free(&trial.memory);
}

TEST(products, libraries_decline_under_a_lowered_level)
{
    if (vector_level_detect() == VECTOR_BASELINE)
        SKIP("this processor has just one vector level");
    trial trial = {0};
    make_layer(&trial);
    kernel_limits limits = {BACKEND_ONEDNN, VECTOR_BASELINE};
    for (const kernel *row = kernel_select(&trial.step, limits, NULL); row->backend > BACKEND_SIMD;
         row = kernel_select(&trial.step, limits, row))
        CU_ASSERT_FALSE(prepare(&trial, row, limits.level));
    arena_free(&trial.memory);
}

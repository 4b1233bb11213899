#include "sched/prices/kernel_times.h"

#include <math.h>
#include <stdlib.h>

#include "codelets/cpu/tiny/tiny.h"

#include "base/fourier.h"
#include "base/sparse.h"

/* The times below are those of a core with AVX-512 whose products have this speed, in flops a
 * nanosecond. A function's `width` is the bytes in a vector of the core that is predicted for: with
 * narrower ones, the same core would take more vectors, but no longer for a row or an element. */
static const double measured_flops = 166;

enum {
    MEASURED_WIDTH = 64,
    LINE_BYTES = 64,
    SHORTEST_MEMCPY = 16,
    NEAR_BYTES = 2 << 20, /* a sweep over more than this misses the core's cache at each line */
    LONG_ROW = 256        /* a map copies no rows that are together so long */
};

static double size_of(const operand *x)
{
    return (double)weft_dtype_size(x->dtype);
}

static double count_of(const operand *x)
{
    return (double)shape_count(&x->shape);
}

static double last_length(const operand *x)
{
    return (double)x->shape.dims[x->shape.rank - 1];
}

static double vectors_in(double length, const operand *x, double width)
{
    return ceil(length * size_of(x) / width);
}

/* The elements after a row's last whole vector, which are taken one at a time. */
static double tail_of(double length, const operand *x, double width)
{
    return fmod(length, width / size_of(x));
}

/* What an inner loop covers: the last axis, with those before it that continue it. */
typedef struct inner_run {
    double length, stride;
    bool is_far;
} inner_run;

static inner_run run_among(const operand *x, int begin, int end)
{
    int64_t length = 1, stride = 1;
    for (int axis = end - 1; axis >= begin; axis--) {
        if (x->shape.dims[axis] == 1)
            continue;
        if (length > 1 && x->strides[axis] != length * stride)
            break;
        stride = length > 1 ? stride : x->strides[axis];
        length *= x->shape.dims[axis];
    }
    double step = (double)llabs(stride) * size_of(x);
    return (inner_run){(double)length, (double)stride,
                       step >= LINE_BYTES && step * (double)length > NEAR_BYTES};
}

static inner_run last_axis(const operand *x)
{
    return run_among(x, x->shape.rank - 1, x->shape.rank);
}

static bool has_unit_stride(const operand *x)
{
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (x->shape.dims[axis] > 1 && x->strides[axis] == 1)
            return true;
    return false;
}

/* Of reading one element along a run that is not contiguous. */
static double strided_time(inner_run run)
{
    return run.is_far ? 5 : 0.7;
}

/* Of copying an operand to a place where runs of at most `longest` elements are contiguous. */
static double copy_time(const operand *x, double longest)
{
    inner_run run = run_among(x, 0, x->shape.rank);
    double count = count_of(x), size = size_of(x);
    if (run.stride == 1 && fmin(run.length, longest) * size < SHORTEST_MEMCPY)
        return count * 0.9;
    if (run.stride == 1 || (run.stride == 0 && run.length * size >= LINE_BYTES))
        return count * (size / 25 + 2.5 / fmin(run.length, longest));
    if (has_unit_stride(x) && run.stride != 0)
        return count * (0.4 + (!run.is_far || size == 1 ? 0 : size <= sizeof(float) ? 0.45 : 2.2));
    return count * strided_time(run);
}

static double instruction_time(const step *step, const instruction *instruction, double width)
{
    weft_dtype dtype =
        step_value_dtype(step, instruction->arguments[instruction->function == SCALAR_WHERE]);
    double size = (double)weft_dtype_size(dtype), cost = scalar_table[instruction->function].cost;
    if (instruction->function == SCALAR_CAST)
        return 0.15;
    /* Integers are divided one at a time. */
    if (!dtype_in(dtype, DTYPES_FLOATING) && cost >= 3)
        return 2.5;
    double vectors = MEASURED_WIDTH / width;
    if (cost <= 5)
        return vectors * 0.012 * size * cost;
    /* The commoner functions have quick forms in float32. More ports take narrower vectors. */
    return sqrt(vectors) * cost * (size > sizeof(float) ? 0.2 : cost <= 12 ? 0.045 : 0.1);
}

/* Exact instructions after the first share its pass over a block. They are priced as compiled ones,
 * which is what they are in any run that is long enough to be worth predicting. */
static double map_time(const step *step, double width)
{
    const double share_of_pass = 0.4;
    double count = count_of(step->operands), time = count * size_of(step->operands) / 60;
    int exact = 0, shifted = 0;
    for (int i = 0; i < step->instruction_count; i++) {
        const instruction *next = &step->program[i];
        if (instruction_is_choice(next))
            continue;
        bool shares = scalar_table[next->function].cost == 1 && exact++ > 0;
        time += 4 + count * instruction_time(step, next, width) * (shares ? share_of_pass : 1);
    }
    const operand *end = step->operands + step->operand_count;
    for (const operand *x = step->operands + 1; x < end; x++)
        shifted += last_axis(x).stride == 1 && !operand_is_dense(x);
    for (const operand *x = step->operands + 1; x < end; x++) {
        inner_run run = run_among(x, 0, x->shape.rank);
        bool is_one_row = operand_bytes(x) <= run.length * size_of(x) && run.stride == 1;
        if (run.length * (run.stride == 1 ? fmax(shifted, 1) : 1) < LONG_ROW)
            time += is_one_row ? 0 : copy_time(x, INFINITY);
        else if (run.stride != 0 && run.stride != 1)
            time += count * strided_time(run);
    }
    return time;
}

static double plain_copy_time(const step *step)
{
    return copy_time(&step->operands[1], INFINITY);
}

static double concat_time(const step *step)
{
    double time = 0;
    for (const operand *x = step->operands + 1; x < step->operands + step->operand_count; x++)
        time += copy_time(x, (double)shape_span(&x->shape, step->outer, x->shape.rank));
    return time;
}

static double embed_time(const step *step)
{
    const operand *result = &step->operands[0], *x = &step->operands[1];
    double run = 1;
    for (int axis = x->shape.rank - 1; axis >= 0; axis--) {
        run *= step->step[axis] == 1 ? (double)x->shape.dims[axis] : 1;
        if (x->shape.dims[axis] != result->shape.dims[axis])
            break;
    }
    return operand_bytes(result) / 25 + copy_time(x, fmax(run, 3));
}

static double reduce_time(const step *step, double width)
{
    const operand *x = &step->operands[1];
    int kept = step->operands[0].shape.rank;
    inner_run outputs = run_among(x, 0, kept), terms = run_among(x, kept, x->shape.rank);
    double lanes = width / size_of(x);
    if (terms.stride == 1 && terms.length >= lanes)
        return count_of(x) *
               (0.025 * size_of(x) + (5 + tail_of(terms.length, x, width)) / terms.length);
    return count_of(x) * (outputs.stride == 1 && outputs.length >= lanes ? 0.03 * size_of(x) : 0.9);
}

/* The row is read again, up to its extreme. */
static double argreduce_time(const step *step, double width)
{
    const operand *x = &step->operands[1];
    inner_run row = last_axis(x);
    double element = row.stride == 1 ? 0.09 * size_of(x) : fmax(strided_time(row), 2);
    return count_of(x) *
           (element +
            (14 + fmin(row.length, 32) + 1.5 * tail_of(row.length, x, width)) / row.length);
}

/* Four rows are summed side by side. */
static double prefix_time(const step *step)
{
    const operand *x = &step->operands[1];
    inner_run row = last_axis(x);
    double element = count_of(x) < 4 * row.length ? 1.2 : row.is_far ? 1.8 : 0.55;
    return count_of(x) * (element + 1.5 / row.length);
}

/* The planner's price of a sort follows its kernel already. */
static double sort_time(const step *step)
{
    return 1.15 * load_work(step_load(step));
}

/* Indices are taken to be random. Reaching a row then misses more of the caches, and of the TLB,
 * with each doubling of the table. */
static double scatter_time(const step *step)
{
    const operand *table = &step->operands[0], *index = &step->operands[2];
    double points = count_of(index) / (last_axis(index).stride != 0 ? 1 : last_length(index));
    double share = (double)table->shape.dims[step->outer] / (double)step_index_length(step);
    double span = operand_bytes(table) / (double)shape_span(&table->shape, 0, step->outer);
    double miss = 2.5 * fmin(log2(fmax(span / NEAR_BYTES, 1)), 6);
    load load = step_load(step);
    return 1.5 * load.other_flops / nominal_core.other_flops + load.bytes / 50 +
           share * points * miss;
}

/* Rows that read far more of the factor than a band would are taken to read it at random. */
static double sparse_product_time(const step *step)
{
    const operand *factor = &step->operands[SPARSE_FACTOR];
    double share = sparse_share(step), entries = share * count_of(&step->operands[SPARSE_VALUES]);
    bool is_scattered = share * count_of(factor) > 2 * count_of(&step->operands[0]);
    double miss =
        is_scattered ? 0.25 * fmin(log2(fmax(operand_bytes(factor) / NEAR_BYTES, 1)), 8) : 0;
    return 0.6 * load_work(step_load(step)) + entries * miss;
}

/* Indices are taken to be random. */
static double gather_time(const step *step)
{
    const operand *result = &step->operands[0], *table = &step->operands[1];
    int last = table->shape.rank - 1;
    bool is_far =
        last_length(table) * (double)llabs(table->strides[last]) * size_of(table) > NEAR_BYTES;
    inner_run row = run_among(&step->operands[2], 0, last);
    if (row.stride != 0)
        return count_of(result) * (is_far ? 10 : 1.3);
    return count_of(result) * (size_of(result) / 25 + (is_far ? 35 : 10) / row.length);
}

/* Of computing so many rows of a product's result, each from so many terms, in whole vectors. */
static double product_time(const step *step, double rows, double columns, double terms,
                           double width)
{
    const operand *x = &step->operands[1];
    double vector_term = 2 * (MEASURED_WIDTH / 4.0) / measured_flops;
    double slowdown = dtype_in(x->dtype, DTYPES_FLOATING) ? 1 : 2;
    /* A result that is one vector wide keeps too few sums going to fill the pipelines. */
    double vectors = vectors_in(columns, x, width);
    double masked_store = width < MEASURED_WIDTH && tail_of(columns, x, width) > 0 ? 2.5 : 0;
    return rows *
           (fmax(vectors, 1.8) * terms * vector_term * slowdown + 1.5 * vectors + masked_store);
}

static double matmul_time(const prepared_step *prepared, double width)
{
    const step *step = &prepared->step;
    const operand *left = &step->operands[1], *right = &step->operands[2];
    double columns = last_length(right), terms = last_length(left);
    double rows = count_of(step->operands) / columns;
    double height = (double)left->shape.dims[left->shape.rank - 2], matrices = rows / height;
    /* OpenBLAS multiplies a matrix by a vector where both lie. */
    if (prepared->kernel->backend == BACKEND_BLAS && (columns == 1 || height == 1))
        return matrices * 100 + rows * columns * terms * size_of(left) / 40;
    double packed = prepared->packed || prepared->kernel->backend == BACKEND_ONEDNN
                        ? 0
                        : matrices * terms * columns;
    if (prepared->kernel->backend == BACKEND_BLAS || last_axis(left).stride != 1)
        packed += rows * terms;
    double time = product_time(step, rows, columns, terms, width);
    return matrices * 100 + packed * size_of(left) / 10 + time * (packed > 0 ? 1.15 : 1);
}

static double tap_count(const step *step)
{
    double taps = 1;
    for (int axis = 0; axis < step->window.rank; axis++)
        taps *= (double)step->window.size[axis];
    return taps;
}

/* Of a window that stands at each position of `positions`, which has channels last. */
static double window_time(const step *step, const operand *positions, double each_position,
                          double each_tap, double width)
{
    double count = (double)shape_span(&positions->shape, 0, 1 + (int)step->window.rank);
    return count * (each_position + each_tap * tap_count(step) *
                                        vectors_in(last_length(positions), positions, width));
}

/* Depthwise convolutions and maxima of flat float32 images keep a strip in registers. */
static bool has_strips(const step *step)
{
    return step->window.rank <= 2 && step_dtype(step) == WEFT_FLOAT32;
}

static double conv_time(const prepared_step *prepared, double width)
{
    const step *step = &prepared->step;
    const operand *result = &step->operands[0], *filters = &step->operands[2];
    if (last_length(filters) == 1 && last_length(result) == (double)step->groups)
        return window_time(step, result, 3, has_strips(step) ? 0.6 : 1.5, width);
    double columns = last_length(result) / (double)step->groups;
    return 1.08 * (1 - prepared->saving) *
           product_time(step, count_of(result) / columns, columns,
                        count_of(filters) / last_length(result), width);
}

static double pool_time(const step *step, double width)
{
    return has_strips(step) && step->combine == SCALAR_MAX
               ? window_time(step, step->operands, 0, 0.6, width)
               : window_time(step, step->operands,
                             30 + 0.8 * tap_count(step) *
                                      tail_of(last_length(step->operands), step->operands, width),
                             2.3, width);
}

static double unfold_time(const step *step, double width)
{
    return window_time(step, step->operands, 15, 2.5, width);
}

static double fold_time(const step *step, double width)
{
    return window_time(step, &step->operands[1], 40, 4, width);
}

static double exponential_time(const operand *x)
{
    return size_of(x) > sizeof(float) ? 3 : 0.5;
}

static double softmax_time(const step *step, double width)
{
    const operand *x = &step->operands[1];
    return count_of(x) *
           (exponential_time(x) + (40 + 3 * tail_of(last_length(x), x, width)) / last_length(x));
}

static double normalize_time(const step *step, double width)
{
    const operand *x = &step->operands[1];
    return count_of(x) *
           (0.15 * size_of(x) + (8 + 3 * tail_of(last_length(x), x, width)) / last_length(x));
}

/* The lines go through the passes a vector at a time, after a load and before a store. This was
 * measured with AVX2. */
static double fft_time(const step *step, double width)
{
    double lines = step_fourier_lines(step);
    double each = 4 + 0.15 * fourier_operations(step->fourier.length);
    return vectors_in(lines, step->operands, width) *
           (30 + each * step_fourier_elements(step) / lines);
}

static double attention_time(const step *step, double width)
{
    const operand *result = &step->operands[0], *keys = &step->operands[2];
    double rows = count_of(result) / last_length(result);
    double length = (double)keys->shape.dims[keys->shape.rank - 3];
    return product_time(step, rows, length, last_length(keys), width) +
           product_time(step, rows, last_length(result), length, width) +
           rows * (15 + 0.6 * length * exponential_time(result));
}

/* For a matrix [m, n], or n equations with m right-hand sides. weft's plain routines start sooner
 * than LAPACK's, and have no blocks. */
static double panel_time(const prepared_step *prepared, double width)
{
    typedef struct panel_times {
        double by_n, by_mn, by_mnn; /* the last doubles in float64 */
    } panel_times;
    static const panel_times lapack[PRIMITIVE_COUNT] = {
        [PRIMITIVE_CHOLESKY] = {140, 2, 0.007}, [PRIMITIVE_SUBSTITUTE] = {40, 1, 0.01},
        [PRIMITIVE_LU] = {200, 3.5, 0.014},     [PRIMITIVE_REFLECT] = {1000, 4, 0.035},
        [PRIMITIVE_SVD] = {500, 120, 0.16},     [PRIMITIVE_EIGH] = {700, 60, 0.06}};
    static const panel_times plain[PRIMITIVE_COUNT] = {
        [PRIMITIVE_CHOLESKY] = {6, 6, 0.1}, [PRIMITIVE_SUBSTITUTE] = {6, 5, 0.3},
        [PRIMITIVE_LU] = {6, 9, 0.2},       [PRIMITIVE_REFLECT] = {6, 12, 0.6},
        [PRIMITIVE_SVD] = {60, 100, 20},    [PRIMITIVE_EIGH] = {60, 100, 17}};
    const step *step = &prepared->step;
    panel_times times =
        (prepared->kernel->backend == BACKEND_REFERENCE ? plain : lapack)[step->primitive];
    const operand *matrix = &step->operands[1], *last = &step->operands[step->operand_count - 1];
    double matrices = (double)shape_span(&matrix->shape, 0, matrix->shape.rank - 2);
    double cubic = times.by_mnn * last_length(matrix) * size_of(matrix) / sizeof(float) *
                   MEASURED_WIDTH / width;
    return matrices * last_length(matrix) * times.by_n + count_of(last) * (times.by_mn + cubic);
}

/* Each lane of a vector has a matrix. Elements go in and out one at a time. This was measured with
 * AVX2. */
static double tiny_time(const step *step, double width)
{
    static const double by_cube[PRIMITIVE_COUNT] = {
        [PRIMITIVE_MATMUL] = 0.6, [PRIMITIVE_CHOLESKY] = 0.25, [PRIMITIVE_SUBSTITUTE] = 0.5,
        [PRIMITIVE_LU] = 1,       [PRIMITIVE_REFLECT] = 1.6,   [PRIMITIVE_EIGH] = 12};
    const operand *a = &step->operands[1];
    const operand *last =
        step->primitive == PRIMITIVE_MATMUL || step->primitive == PRIMITIVE_SUBSTITUTE
            ? step->operands
            : a;
    double matrices = (double)shape_span(&a->shape, 0, a->shape.rank - 2), moved = 0;
    for (int i = 0; i < step->operand_count; i++)
        moved += count_of(&step->operands[i]);
    double cube = count_of(last) / matrices * (last_length(a) + 3);
    return 0.3 * moved + vectors_in(matrices, a, width) * (30 + by_cube[step->primitive] * cube);
}

/* Returns 0 for a primitive that has not been measured. */
static double measured_time(const prepared_step *prepared, double width)
{
    static double (*const by_elements[PRIMITIVE_COUNT])(const step *) = {
        [PRIMITIVE_COPY] = plain_copy_time,
        [PRIMITIVE_CONCAT] = concat_time,
        [PRIMITIVE_EMBED] = embed_time,
        [PRIMITIVE_PREFIX] = prefix_time,
        [PRIMITIVE_SORT] = sort_time,
        [PRIMITIVE_GATHER] = gather_time,
        [PRIMITIVE_SCATTER] = scatter_time,
        [PRIMITIVE_COO_PRODUCT] = sparse_product_time,
        [PRIMITIVE_CSR_PRODUCT] = sparse_product_time};
    static double (*const by_vectors[PRIMITIVE_COUNT])(const step *, double) = {
        [PRIMITIVE_MAP] = map_time,
        [PRIMITIVE_PIECEWISE] = map_time,
        [PRIMITIVE_REDUCE] = reduce_time,
        [PRIMITIVE_ARGREDUCE] = argreduce_time,
        [PRIMITIVE_POOL] = pool_time,
        [PRIMITIVE_UNFOLD] = unfold_time,
        [PRIMITIVE_FOLD] = fold_time,
        [PRIMITIVE_SOFTMAX] = softmax_time,
        [PRIMITIVE_NORMALIZE] = normalize_time,
        [PRIMITIVE_FFT] = fft_time,
        [PRIMITIVE_ATTENTION] = attention_time};
    const step *step = &prepared->step;
    if (step_is_product(step))
        return step->primitive == PRIMITIVE_MATMUL ? matmul_time(prepared, width)
                                                   : conv_time(prepared, width);
    if (by_vectors[step->primitive])
        return by_vectors[step->primitive](step, width);
    return by_elements[step->primitive] ? by_elements[step->primitive](step) : 0;
}

/* LAPACK's QR halves a panel down to single columns, and every BLAS call on the way takes the lock
 * of OpenBLAS's allocator. */
double kernel_locked_time(const prepared_step *prepared)
{
    const operand *matrix = &prepared->step.operands[1];
    if (prepared->step.primitive != PRIMITIVE_REFLECT || prepared->kernel->backend != BACKEND_BLAS)
        return 0;
    return 3000 * (double)shape_span(&matrix->shape, 0, matrix->shape.rank - 2) *
           last_length(matrix);
}

double kernel_time(const prepared_step *prepared, kernel_limits limits, rates core)
{
    double width = core.vector_bytes;
    double scale = measured_flops / core.product_flops * width / MEASURED_WIDTH;
    if (prepared->kernel->applies == step_is_tiny)
        return core.call_overhead + scale * tiny_time(&prepared->step, width);
    if (primitive_is_panel(prepared->step.primitive))
        return core.call_overhead + scale * panel_time(prepared, width);
    double slowdown = kernel_slowdown(prepared->kernel, limits);
    double time =
        prepared->kernel->backend == BACKEND_REFERENCE ? 0 : measured_time(prepared, width);
    if (time == 0)
        return load_time(load_share(step_load(&prepared->step), slowdown), core);
    return core.call_overhead + scale * slowdown * time;
}

#include "tests/cuda-stand-in/graphs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda-stand-in/machine.h"
#include "tests/cuda-stand-in/memory.h"
#include "tests/cuda-stand-in/reals.h"

enum { BATCH, HEAD, ROW, COLUMN };

int operation_result(const operation *operation)
{
    return operation->kind == BACKWARD_DATA     ? operation->a
           : operation->kind == BACKWARD_FILTER ? operation->b
                                                : operation->c;
}

static bool is_convolution(const operation *operation)
{
    return operation->kind == FORWARD || operation->kind == BACKWARD_DATA ||
           operation->kind == BACKWARD_FILTER;
}

static bool window_fits(const operation *window, const int64_t *x, const int64_t *w,
                        const int64_t *y)
{
    bool agree = x[0] == y[0] && w[0] == y[1] && x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0;
    for (int i = 0; i < SPATIAL; i++) {
        int64_t room = window->pads_before[i] + x[i + 2] + window->pads_after[i] -
                       (w[i + 2] - 1) * window->dilations[i] - 1;
        agree &= window->pads_before[i] >= 0 && window->pads_after[i] >= 0 && room >= 0 &&
                 room / window->strides[i] + 1 == y[i + 2];
    }
    return agree;
}

bool operation_has_valid_shapes(const graph *graph, const operation *operation)
{
    const int64_t *a = graph->tensors[operation->a].dims, *b = graph->tensors[operation->b].dims,
                  *c = graph->tensors[operation->c].dims;
    if (is_convolution(operation))
        return window_fits(operation, a, b, c);
    if (operation->kind == MATMUL)
        return !memcmp(a, c, COLUMN * sizeof *a) && !memcmp(b, c, ROW * sizeof *b) &&
               a[COLUMN] == b[ROW] && b[COLUMN] == c[COLUMN];
    if (operation->kind == ROW_MAX || operation->kind == ROW_SUM)
        return !memcmp(a, c, COLUMN * sizeof *a) && c[COLUMN] == 1;
    bool agree = true;
    for (int axis = 0; axis < AXES; axis++)
        agree &= a[axis] == c[axis] && (b[axis] == c[axis] || b[axis] == 1);
    return agree;
}

static int64_t count_from(const tensor *of, int first_axis)
{
    int64_t count = 1;
    for (int axis = first_axis; axis < AXES; axis++)
        count *= of->dims[axis];
    return count;
}

/* Splits a row-major number over the axes, and returns the element's offset. */
static int64_t locate(const tensor *of, int64_t number, int64_t at[AXES])
{
    int64_t offset = 0;
    for (int axis = AXES - 1; axis >= 0; number /= of->dims[axis--]) {
        at[axis] = number % of->dims[axis];
        offset += at[axis] * of->strides[axis];
    }
    return offset;
}

void *tensor_storage(int device, const tensor *of)
{
    int64_t at[AXES];
    if ((uintptr_t)of->address % of->alignment)
        misuse("a cuDNN tensor lacks the alignment that its descriptor promises");
    return storage_of(device, of->address,
                      (locate(of, count_from(of, 0) - 1, at) + 1) * real_size(of->type), "cuDNN");
}

/* For each tap of the window at one of y's positions, its pixel within a channel of x, or -1. */
static void find_pixels(const graph *graph, const operation *window, int64_t position,
                        int64_t *pixels)
{
    const tensor *x = &graph->tensors[window->a], *w = &graph->tensors[window->b];
    int64_t corner[AXES], at[AXES];
    (void)locate(&graph->tensors[window->c], position, corner);
    for (int64_t tap = 0; tap < count_from(w, 2); tap++) {
        (void)locate(w, tap, at);
        pixels[tap] = 0;
        for (int i = 0; i < SPATIAL && pixels[tap] >= 0; i++) {
            int64_t place = corner[i + 2] * window->strides[i] + at[i + 2] * window->dilations[i] -
                            window->pads_before[i];
            pixels[tap] =
                place >= 0 && place < x->dims[i + 2] ? pixels[tap] * x->dims[i + 2] + place : -1;
        }
    }
}

static void add_multiple(double *to, const double *of, double factor, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i] += factor * of[i];
}

/* The result starts as zeros, so the patch of a gradient in x does too. */
static void convolve(const graph *graph, const operation *window, double *const *values)
{
    const tensor *x = &graph->tensors[window->a], *w = &graph->tensors[window->b];
    int64_t taps = count_from(w, 2), depth = count_from(w, 1), filters = w->dims[0],
            groups = x->dims[1] / w->dims[1];
    int64_t positions = count_from(&graph->tensors[window->c], 2), area = count_from(x, 2);
    int64_t *pixels = allocate(taps, sizeof *pixels);
    double *patch = allocate(groups * depth, sizeof *patch);
    for (int64_t i = 0; i < x->dims[0] * positions; i++) {
        double *image = values[window->a] + i / positions * count_from(x, 1);
        double *y = values[window->c] + i / positions * filters * positions + i % positions;
        find_pixels(graph, window, i % positions, pixels);
        for (int64_t channel = 0; channel < x->dims[1]; channel++)
            for (int64_t tap = 0; tap < taps; tap++)
                patch[channel * taps + tap] =
                    pixels[tap] < 0 ? 0 : image[channel * area + pixels[tap]];
        for (int64_t filter = 0; filter < filters; filter++, y += positions) {
            double *own = patch + filter * groups / filters * depth,
                   *weights = values[window->b] + filter * depth;
            if (window->kind == FORWARD)
                *y = real_dot(own, weights, depth);
            else if (window->kind == BACKWARD_DATA)
                add_multiple(own, weights, *y, depth);
            else
                add_multiple(weights, own, *y, depth);
        }
        for (int64_t k = 0; k < groups * depth && window->kind == BACKWARD_DATA; k++)
            if (pixels[k % taps] >= 0)
                image[k / taps * area + pixels[k % taps]] = patch[k];
    }
    free(patch);
    free(pixels);
}

static void multiply(const graph *graph, const operation *product, double *const *values)
{
    const int64_t *dims = graph->tensors[product->a].dims;
    int64_t depth = dims[COLUMN], columns = graph->tensors[product->c].dims[COLUMN];
    for (int64_t row = 0; row < dims[BATCH] * dims[HEAD] * dims[ROW]; row++)
        for (int64_t k = 0; k < depth; k++)
            add_multiple(values[product->c] + row * columns,
                         values[product->b] + (row / dims[ROW] * depth + k) * columns,
                         values[product->a][row * depth + k], columns);
}

/* As a flash kernel may, this and the division give zeros for a query whose scores are all -inf, or
 * so low that float32 has no fractions there. */
static void reduce(const graph *graph, const operation *reduction, double *const *values)
{
    const tensor *x = &graph->tensors[reduction->a];
    for (int64_t i = 0, length = x->dims[COLUMN]; i < count_from(x, 0); i++) {
        double *so_far = &values[reduction->c][i / length], value = values[reduction->a][i];
        *so_far = reduction->kind == ROW_SUM ? *so_far + value
                                             : fmax(i % length ? *so_far : -0x1p24, value);
    }
}

static double apply(operation_kind kind, cudaDataType type, double a, double b)
{
    switch (kind) {
    case ADD:
        return a + b;
    case SUBTRACT:
        return a - b;
    case MULTIPLY:
        return a * b;
    case DIVIDE:
        return a == 0 && b == 0 ? 0 : a / b;
    case EXPONENTIAL:
        return exp(a);
    default:
        return real_relu(type, a);
    }
}

static void apply_to_each(const graph *graph, const operation *operation, double *const *values)
{
    tensor spread = graph->tensors[operation->c];
    const tensor *b = &graph->tensors[operation->b];
    for (int axis = 0; axis < AXES; axis++)
        spread.strides[axis] = b->dims[axis] > 1 ? count_from(b, axis + 1) : 0;
    int64_t at[AXES];
    for (int64_t i = 0, count = count_from(&spread, 0); i < count; i++)
        values[operation->c][i] = apply(operation->kind, spread.type, values[operation->a][i],
                                        values[operation->b][locate(&spread, i, at)]);
}

/* A tensor's elements in row-major order; zeros if it is not an input. */
static double *load(int device, const graph *graph, int place, bool is_input)
{
    const tensor *of = &graph->tensors[place];
    int64_t count = count_from(of, 0), at[AXES];
    double *values = allocate(count, sizeof *values);
    const void *storage = is_input && !of->is_by_value ? tensor_storage(device, of) : NULL;
    const operation *first = &graph->operations[0];
    bool is_factor = place == first->a || place == first->b || place == first->c;
    values[0] = of->value;
    for (int64_t i = 0; i < count && storage; i++) {
        values[i] = real_load(of->type, storage, locate(of, i, at));
        if (graph->rounds_to_tf32 && is_factor && of->type == CUDA_R_32F)
            values[i] = real_as_tf32(values[i]);
    }
    return values;
}

static void finish(int device, const tensor *of, double *values)
{
    void *storage = of->is_virtual ? NULL : tensor_storage(device, of);
    int64_t at[AXES];
    for (int64_t i = 0, count = count_from(of, 0); i < count; i++) {
        double room = 0;
        real_store(of->type, storage ? storage : &room, storage ? locate(of, i, at) : 0, values[i]);
        values[i] = real_load(of->type, &room, 0);
    }
}

void graph_run(int device, void *queued)
{
    const graph *graph = queued;
    const operation *end = graph->operations + graph->operation_count;
    memset(storage_of(device, graph->workspace, WORKSPACE_BYTES, "cuDNN's workspace"), UINT8_MAX,
           WORKSPACE_BYTES);
    double *values[MAX_TENSORS] = {0};
    for (int i = 0; i < graph->tensor_count; i++)
        values[i] =
            load(device, graph, i, !graph->tensors[i].is_virtual && i != operation_result(end - 1));
    for (const operation *next = graph->operations; next < end; next++) {
        if (is_convolution(next))
            convolve(graph, next, values);
        else if (next->kind == MATMUL)
            multiply(graph, next, values);
        else if (next->kind == ROW_MAX || next->kind == ROW_SUM)
            reduce(graph, next, values);
        else
            apply_to_each(graph, next, values);
        finish(device, &graph->tensors[operation_result(next)], values[operation_result(next)]);
    }
    for (int i = 0; i < graph->tensor_count; i++)
        free(values[i]);
}

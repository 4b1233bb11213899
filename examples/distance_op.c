/* An op of one's own, as a plug-in. com.example.Distance gives, for each row of x[n, d], its
 * distance from centre[d]: y[i] = sqrt(epsilon + the sum over j of (x[i, j] - centre[j])^2).
 *
 *     cc -shared -fPIC distance_op.c $(pkg-config --cflags weft) -lm -o distance_op.so
 *     weft run model.onnx --plugin distance_op.so ...
 */
#include <math.h>
#include <weft.h>

/* The inputs, by index. Only the gradient has the last two. */
enum { X, CENTRE, Y, Y_COTANGENT };

static weft_error *shape(const weft_call *call, weft_tensor *y)
{
    const weft_tensor *x = &call->inputs[X], *centre = &call->inputs[CENTRE];
    if (x->dtype != WEFT_FLOAT32 || centre->dtype != WEFT_FLOAT32)
        return weft_error_create(WEFT_UNSUPPORTED, "expected float32 inputs");
    if (x->shape.rank != 2 || centre->shape.rank != 1 || x->shape.dims[1] != centre->shape.dims[0])
        return weft_error_create(WEFT_INVALID, "expected the shapes [n,d] and [d]");
    *y = (weft_tensor){.dtype = WEFT_FLOAT32, .shape = {1, {x->shape.dims[0]}}};
    return NULL;
}

/* Any rows of y come from the same rows of x, and from all of the centre. */
static void tile(const weft_call *call, weft_tiling *tiling)
{
    tiling->axes = tiling->follows[X] = 1;
    tiling->cost = 12 * (double)call->inputs[X].shape.dims[1];
}

static weft_error *run_on_cpu(const weft_call *call)
{
    const float *x = call->inputs[X].data, *centre = call->inputs[CENTRE].data;
    float *y = call->output.data;
    int64_t rows = call->inputs[X].shape.dims[0], width = call->inputs[X].shape.dims[1];
    float epsilon = weft_node_get_float(call->node, "epsilon", 0);
    for (int64_t i = 0; i < rows; i++, x += width) {
        float sum = epsilon;
        for (int64_t j = 0; j < width; j++)
            sum += (x[j] - centre[j]) * (x[j] - centre[j]);
        y[i] = sqrtf(sum);
    }
    return NULL;
}

static weft_error *run_on_opencl(const weft_call *call)
{
    static const char source[] =
        "typedef struct { long rows, width; float epsilon; } parameters;\n"
        "__kernel void entry(__global float *y, long y_offset, __global float *x, long x_offset,\n"
        "                    __global float *centre, long centre_offset, parameters p) {\n"
        "    long i = get_global_id(0);\n"
        "    if (i >= p.rows) return;\n"
        "    x += x_offset / 4 + i * p.width;\n"
        "    centre += centre_offset / 4;\n"
        "    float sum = p.epsilon;\n"
        "    for (long j = 0; j < p.width; j++) sum += (x[j] - centre[j]) * (x[j] - centre[j]);\n"
        "    y[y_offset / 4 + i] = sqrt(sum);\n"
        "}\n";
    const weft_shape *x = &call->inputs[X].shape;
    struct {
        int64_t rows, width;
        float epsilon;
    } parameters = {x->dims[0], x->dims[1], weft_node_get_float(call->node, "epsilon", 0)};
    return weft_call_launch(call, source, x->dims[0], &parameters, sizeof parameters);
}

/* The cotangent of x is cut by rows. The centre's sums over all rows, so it stays whole. */
static void tile_gradient(const weft_call *call, weft_tiling *tiling)
{
    if (call->output_index == X)
        *tiling = (weft_tiling){.axes = 1, .follows = {[X] = 1, [Y] = 1, [Y_COTANGENT] = 1}};
    else
        tiling->cost = 4 * (double)call->inputs[X].shape.dims[0];
}

static weft_error *run_gradient(const weft_call *call)
{
    const float *x = call->inputs[X].data, *centre = call->inputs[CENTRE].data;
    const float *y = call->inputs[Y].data, *y_cotangent = call->inputs[Y_COTANGENT].data;
    float *result = call->output.data;
    int64_t rows = call->inputs[X].shape.dims[0], width = call->inputs[X].shape.dims[1];
    for (int64_t j = 0; j < width && call->output_index == CENTRE; j++)
        result[j] = 0;
    for (int64_t i = 0; i < rows; i++) {
        float scale = y[i] > 0 ? y_cotangent[i] / y[i] : 0;
        for (int64_t j = 0; j < width; j++) {
            float term = scale * (x[i * width + j] - centre[j]);
            if (call->output_index == X)
                result[i * width + j] = term;
            else
                result[j] -= term;
        }
    }
    return NULL;
}

static const weft_kernel gradient_kernel = {.device = "cpu", .run = run_gradient};
static const weft_op gradient = {
    .tile = tile_gradient, .kernels = &gradient_kernel, .kernel_count = 1};

static const weft_kernel kernels[] = {{.device = "cpu", .run = run_on_cpu},
                                      {.device = "opencl", .run = run_on_opencl}};
static const weft_op distance = {.domain = "com.example",
                                 .name = "Distance",
                                 .description = "Each row's distance from a centre",
                                 .input_count = 2,
                                 .output_count = 1,
                                 .shape = shape,
                                 .tile = tile,
                                 .kernels = kernels,
                                 .kernel_count = 2,
                                 .gradients = &gradient};

const weft_op *const weft_plugin_ops[] = {&distance, NULL};

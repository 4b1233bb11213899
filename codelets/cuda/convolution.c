#include "codelets/cuda/convolution.h"

#include "base/memory.h"

enum { X_ID = 1, W_ID, Y_ID, BIAS_ID, RESIDUAL_ID };

static descriptor describe_window(descriptor_set *set, const convolution_layout *layout)
{
    /* What cuDNN calls a convolution would turn the weights around. */
    cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    cudnnDataType_t type = layout->x.dtype == WEFT_FLOAT64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
    int64_t rank = layout->rank;
    return descriptor_add(
        set, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
        ATTRIBUTES(
            {CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type},
            {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode},
            {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &rank},
            {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, rank, layout->pads_before},
            {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, rank, layout->pads_after},
            {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, rank, layout->dilations},
            {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, rank, layout->strides}));
}

static void describe_sums(operation_list *list, const convolution_layout *layout, descriptor y)
{
#define NAMES(FORM, x, w, y)                                                                       \
    {                                                                                              \
        CUDNN_BACKEND_OPERATION_CONVOLUTION_##FORM##_DESCRIPTOR, x, w, y, NAME(CONV_DESC),         \
            NAME(ALPHA), NAME(BETA)                                                                \
    }
    static const struct {
        cudnnBackendDescriptorType_t kind;
        cudnnBackendAttributeName_t x, w, y, window, alpha, beta;
    } forms[] = {
#define NAME(part) CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_##part
        [CONVOLUTION_Y] = NAMES(FORWARD, NAME(X), NAME(W), NAME(Y)),
#undef NAME
#define NAME(part) CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_##part
        [CONVOLUTION_X] = NAMES(BACKWARD_DATA, NAME(DX), NAME(W), NAME(DY)),
#undef NAME
#define NAME(part) CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_##part
        [CONVOLUTION_W] = NAMES(BACKWARD_FILTER, NAME(X), NAME(DW), NAME(DY)),
    };
    descriptor x = describe_tensor(list, &layout->x, layout->rank + 2, X_ID);
    descriptor w = describe_tensor(list, &layout->w, layout->rank + 2, W_ID);
    descriptor window = describe_window(list->set, layout);
    static const float singles[] = {1, 0};
    static const double doubles[] = {1, 0};
    bool single = layout->x.dtype != WEFT_FLOAT64;
    cudnnBackendAttributeType_t real = single ? CUDNN_TYPE_FLOAT : CUDNN_TYPE_DOUBLE;
    const void *alpha = single ? (const void *)&singles[0] : &doubles[0];
    const void *beta = single ? (const void *)&singles[1] : &doubles[1];
    __typeof__(forms[0]) names = forms[layout->result];
    describe_operation(list, names.kind,
                       ATTRIBUTES(PART(names.x, &x), PART(names.w, &w), PART(names.y, &y),
                                  PART(names.window, &window), {names.alpha, real, 1, alpha},
                                  {names.beta, real, 1, beta}));
}

/* y itself if no operation is left to follow, or else a value like it that stays in float32. */
static descriptor describe_value(operation_list *list, const convolution_layout *layout, int left)
{
    tensor_layout value = layout->y;
    value.dtype = left ? WEFT_FLOAT32 : value.dtype;
    return describe_tensor(list, &value, layout->rank + 2, left ? VIRTUAL_TENSOR : Y_ID);
}

/* The residual comes before the bias, since cuDNN's precompiled engines know only that order. */
void describe_convolution(operation_list *list, const void *given)
{
    const convolution_layout *layout = given;
    const tensor_layout *terms[] = {&layout->residual, &layout->bias};
    static const int ids[] = {RESIDUAL_ID, BIAS_ID};
    int left = !!layout->residual.alignment + !!layout->bias.alignment + (int)layout->relu;
    descriptor value = describe_value(list, layout, left);
    describe_sums(list, layout, value);
    for (size_t i = 0; i < COUNT_OF(terms); i++)
        if (terms[i]->alignment) {
            descriptor term = describe_tensor(list, terms[i], layout->rank + 2, ids[i]);
            value = describe_pointwise(list, CUDNN_POINTWISE_ADD, value, term,
                                       describe_value(list, layout, --left));
        }
    if (layout->relu)
        describe_pointwise(list, CUDNN_POINTWISE_RELU_FWD, value, NULL,
                           describe_value(list, layout, 0));
}

static uint32_t refused_notes(const convolution_layout *layout)
{
    /* These mix pixels of different windows, so one large pixel would spoil its neighbours. */
    const uint32_t mixing = NOTE(FFT) | NOTE(WINOGRAD) | NOTE(WINOGRAD_TILE_4x4) |
                            NOTE(WINOGRAD_TILE_6x6) | NOTE(WINOGRAD_TILE_13x13);
    /* Tensor cores round float32 factors to TF32. */
    bool is_exact =
        layout->y.dtype == WEFT_FLOAT32 && layout->x.dtype == WEFT_FLOAT32 && !layout->allow_tf32;
    return mixing | NOTE(DOWN_CONVERT_INPUTS) | NOTE(REDUCED_PRECISION_REDUCTION) |
           NOTE(NONDETERMINISTIC) | (is_exact ? NOTE(TENSOR_CORE) : 0);
}

weft_error *cuda_convolve(engine_cache *cache, const device_convolution *convolution, bool *done)
{
    device_epilogue epilogue = convolution->epilogue;
    bool is_plain = device_epilogue_is_empty(epilogue);
    convolution_layout layout;
    /* An epilogue is computed in float32, and a ReLU can be probed only through a bias. */
    if (!convolution_layout_of(convolution, &layout) ||
        (!is_plain && layout.y.dtype == WEFT_FLOAT64) || (epilogue.relu && !epilogue.bias.buffer))
        return NULL;
    cudnn_problem problem = {&layout,
                             sizeof layout,
                             describe_convolution,
                             refused_notes(&layout),
                             .takes_any_speed = is_plain && convolution->result == CONVOLUTION_Y,
                             {[X_ID] = cuda_address(convolution->x),
                              [W_ID] = cuda_address(convolution->w),
                              [Y_ID] = cuda_address(convolution->y),
                              [BIAS_ID] = cuda_address(epilogue.bias),
                              [RESIDUAL_ID] = cuda_address(epilogue.residual)},
                             cuda_workspace_of(convolution->workspace)};
    if (epilogue.relu) {
        problem.relu_bias = BIAS_ID;
        problem.relu_result = Y_ID;
        problem.relu_dtype = (weft_dtype)layout.y.dtype;
        problem.relu_bias_bytes = (size_t)layout.y.dims[1] * weft_dtype_size(problem.relu_dtype);
    }
    return engine_cache_run(cache, &problem, done);
}

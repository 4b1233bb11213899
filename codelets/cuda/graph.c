#include "codelets/cuda/graph.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include "base/library.h"
#include "base/memory.h"

struct cudnn cudnn;
static bool loaded;

static void load(void)
{
#define ENTRY(name) {"cudnn" #name, &cudnn.name},
    static const library_function functions[] = {CUDNN_FUNCTIONS(ENTRY)};
    char name[32];
    (void)snprintf(name, sizeof name, "libcudnn.so.%d", CUDNN_MAJOR);
    weft_error *error =
        library_bind(dlopen(name, RTLD_LAZY), "cuDNN", functions, COUNT_OF(functions));
    loaded = !error;
    weft_error_free(error);
}

bool cudnn_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return loaded;
}

weft_error *cudnn_error(cudnnStatus_t status)
{
    if (status == CUDNN_STATUS_SUCCESS)
        return NULL;
    bool no_memory = status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                     status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    return error_new(no_memory ? WEFT_MEMORY : WEFT_SYSTEM, "cuDNN failed: %s",
                     cudnn.GetErrorString(status));
}

descriptor descriptor_add(descriptor_set *set, cudnnBackendDescriptorType_t kind,
                          const cudnn_attribute *attributes)
{
    descriptor result = NULL;
    if (!set->status && !memory_reserve(&set->items, &set->capacity, set->count + 1, sizeof result))
        set->status = CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    if (!set->status)
        set->status = cudnn.BackendCreateDescriptor(kind, &result);
    if (set->status)
        return NULL;
    set->items[set->count++] = result;
    if (!attributes)
        return result;
    for (const cudnn_attribute *each = attributes; each->values && !set->status; each++)
        set->status =
            cudnn.BackendSetAttribute(result, each->name, each->type, each->count, each->values);
    if (!set->status)
        set->status = cudnn.BackendFinalize(result);
    return set->status ? NULL : result;
}

void descriptor_set_free(descriptor_set *set)
{
    while (set->count > 0)
        cudnn.BackendDestroyDescriptor(set->items[--set->count]);
    memory_free(set->items);
    *set = (descriptor_set){0};
}

/* The ids by which cuDNN matches a call's addresses to the operation's tensors. */
enum { X_ID = 1, W_ID, RESULT_ID };

static cudnnDataType_t type_of(const convolution_layout *layout)
{
    return layout->dtype == WEFT_FLOAT32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

static descriptor describe_tensor(descriptor_set *set, const convolution_layout *layout,
                                  const tensor_layout *tensor, int64_t id)
{
    cudnnDataType_t type = type_of(layout);
    int64_t rank = layout->rank + 2;
    return descriptor_add(
        set, CUDNN_BACKEND_TENSOR_DESCRIPTOR,
        ATTRIBUTES({CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type},
                   {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, rank, tensor->dims},
                   {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, rank, tensor->strides},
                   {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id},
                   {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &tensor->alignment}));
}

static descriptor describe_window(descriptor_set *set, const convolution_layout *layout)
{
    /* What cuDNN calls a convolution would turn the weights around. */
    cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    cudnnDataType_t type = type_of(layout);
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

descriptor describe_convolution(descriptor_set *set, const convolution_layout *layout)
{
    descriptor x = describe_tensor(set, layout, &layout->x, X_ID);
    descriptor w = describe_tensor(set, layout, &layout->w, W_ID);
    descriptor result = describe_tensor(set, layout, &layout->result, RESULT_ID);
    descriptor window = describe_window(set, layout);
    static const float singles[] = {1, 0};
    static const double doubles[] = {1, 0};
    bool single = layout->dtype == WEFT_FLOAT32;
    cudnnBackendAttributeType_t real = single ? CUDNN_TYPE_FLOAT : CUDNN_TYPE_DOUBLE;
    const void *alpha = single ? (const void *)&singles[0] : &doubles[0];
    const void *beta = single ? (const void *)&singles[1] : &doubles[1];
    cudnnBackendAttributeType_t part = CUDNN_TYPE_BACKEND_DESCRIPTOR;
    return descriptor_add(
        set, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
        ATTRIBUTES({CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, part, 1, &x},
                   {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, part, 1, &w},
                   {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, part, 1, &result},
                   {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, part, 1, &window},
                   {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, real, 1, alpha},
                   {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, real, 1, beta}));
}

descriptor describe_call(descriptor_set *set, const device_convolution *convolution,
                         void *workspace)
{
    static const int64_t ids[] = {X_ID, W_ID, RESULT_ID};
    void *addresses[] = {cuda_address(convolution->x), cuda_address(convolution->w),
                         cuda_address(convolution->result)};
    int64_t count = COUNT_OF(ids);
    return descriptor_add(
        set, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
        ATTRIBUTES({CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, addresses},
                   {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids},
                   {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace}));
}

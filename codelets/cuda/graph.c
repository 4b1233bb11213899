#include "codelets/cuda/graph.h"

#include <pthread.h>

#include "base/library.h"
#include "base/memory.h"

struct cudnn cudnn;
static bool loaded;

static void load(void)
{
#define ENTRY(name) {"cudnn" #name, &cudnn.name},
    static const library_function functions[] = {CUDNN_FUNCTIONS(ENTRY)};
    loaded = library_bind_optional("cudnn", CUDNN_MAJOR, functions, COUNT_OF(functions));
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

descriptor describe_tensor(operation_list *list, const tensor_layout *tensor, int64_t rank,
                           int64_t id)
{
    static const cudnnDataType_t types[DTYPE_LIMIT] = {[WEFT_FLOAT32] = CUDNN_DATA_FLOAT,
                                                       [WEFT_FLOAT64] = CUDNN_DATA_DOUBLE,
                                                       [WEFT_FLOAT16] = CUDNN_DATA_HALF,
                                                       [WEFT_BFLOAT16] = CUDNN_DATA_BFLOAT16};
    bool is_virtual = id == VIRTUAL_TENSOR, is_on_host = id == HOST_SCALAR;
    if (is_virtual)
        id = MOST_TENSORS + ++list->virtual_count;
    return descriptor_add(
        list->set, CUDNN_BACKEND_TENSOR_DESCRIPTOR,
        ATTRIBUTES({CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &types[tensor->dtype]},
                   {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, rank, tensor->dims},
                   {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, rank, tensor->strides},
                   {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id},
                   {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &tensor->alignment},
                   {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual},
                   {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &is_on_host}));
}

void describe_operation(operation_list *list, cudnnBackendDescriptorType_t kind,
                        const cudnn_attribute *attributes)
{
    list->operations[list->count++] = descriptor_add(list->set, kind, attributes);
}

descriptor describe_pointwise(operation_list *list, cudnnPointwiseMode_t mode, descriptor x,
                              descriptor b, descriptor result)
{
    const cudnnDataType_t type = CUDNN_DATA_FLOAT;
    descriptor function = descriptor_add(
        list->set, CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
        ATTRIBUTES({CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode},
                   {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, &type}));
    describe_operation(list, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
                       ATTRIBUTES(PART(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, &function),
                                  PART(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, &x),
                                  PART(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, &result),
                                  PART(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, b ? &b : NULL)));
    return result;
}

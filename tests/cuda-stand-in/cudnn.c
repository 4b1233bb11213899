/* cuDNN's graph interface, for graphs of one forward convolution.
 *
 * A descriptor keeps the attributes that are set on it. The heuristic proposes two engines: first
 * one on tensor cores, which rounds float32 factors to TF32, and then an exact one. Each needs a
 * workspace, which it overwrites. */
#include <cudnn.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda-stand-in/machine.h"
#include "tests/cuda-stand-in/memory.h"
#include "tests/cuda-stand-in/reals.h"
#include "tests/cuda-stand-in/streams.h"

enum { MAX_ATTRIBUTES = 16, SPATIAL = 3, AXES = SPATIAL + 2, WORKSPACE_BYTES = 1024 };
enum { TENSOR_CORE_ENGINE, EXACT_ENGINE, ENGINE_COUNT };

struct cudnnContext {
    int device;
    cudaStream_t stream;
};

typedef struct attribute {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    void *values;
} attribute;

typedef struct descriptor {
    cudnnBackendDescriptorType_t kind;
    bool is_final;
    int attribute_count;
    attribute attributes[MAX_ATTRIBUTES];
    /* For an engine, its configuration and its plan. */
    int engine;
    const struct descriptor *graph;
} descriptor;

/* A window of two axes gets a third, of length 1. */
typedef struct tensor {
    cudaDataType type;
    int64_t id, alignment;
    int64_t dims[AXES], strides[AXES];
    void *address;
} tensor;

typedef struct convolution {
    tensor x, w, y;
    int64_t strides[SPATIAL], dilations[SPATIAL], pads_before[SPATIAL], pads_after[SPATIAL];
    double alpha, beta;
    bool rounds_to_tf32;
    void *workspace;
} convolution;

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    LOCKED;
    *handle = allocate(1, sizeof **handle);
    (*handle)->device = device_enter();
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId)
{
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

const char *cudnnGetErrorString(cudnnStatus_t status)
{
    return status == CUDNN_STATUS_NOT_SUPPORTED ? "CUDNN_STATUS_NOT_SUPPORTED"
                                                : "CUDNN_STATUS_BAD_PARAM";
}

/* Descriptors */

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor)
{
    *descriptor = duplicate(&(struct descriptor){descriptorType}, sizeof(struct descriptor));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor)
{
    struct descriptor *destroyed = descriptor;
    for (int i = 0; i < destroyed->attribute_count; i++)
        free(destroyed->attributes[i].values);
    free(destroyed);
    return CUDNN_STATUS_SUCCESS;
}

static size_t size_of_type(cudnnBackendAttributeType_t type)
{
    switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR:
        return 1;
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
        return sizeof(int64_t);
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR:
        return sizeof(void *);
    default: /* float, or an enumeration */
        return sizeof(int);
    }
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements)
{
    struct descriptor *owner = descriptor;
    if (owner->is_final || owner->attribute_count == MAX_ATTRIBUTES)
        return CUDNN_STATUS_BAD_PARAM;
    owner->attributes[owner->attribute_count++] =
        (attribute){attributeName, attributeType, elementCount,
                    duplicate(arrayOfElements, elementCount * size_of_type(attributeType))};
    return CUDNN_STATUS_SUCCESS;
}

static const attribute *attribute_of(const descriptor *owner, cudnnBackendAttributeName_t name)
{
    for (int i = 0; i < owner->attribute_count; i++)
        if (owner->attributes[i].name == name)
            return &owner->attributes[i];
    misuse("a cuDNN descriptor of type %d lacks the attribute %d", owner->kind, name);
}

#define VALUE_OF(type, owner, name) (*(type const *)attribute_of(owner, name)->values)

static const descriptor *part_of(const descriptor *owner, cudnnBackendAttributeName_t name)
{
    const descriptor *part = VALUE_OF(descriptor *, owner, name);
    if (!part->is_final)
        misuse("a cuDNN descriptor of type %d is used before it is finalised", part->kind);
    return part;
}

/* Reads a list of lengths or strides, and fills the rest of the room with `absent`. */
static void read_list(const descriptor *owner, cudnnBackendAttributeName_t name, int64_t *list,
                      int room, int64_t absent)
{
    const attribute *found = attribute_of(owner, name);
    if (found->count > room || found->count < room - 1)
        misuse("cuDNN's convolutions have two or three spatial axes");
    for (int i = 0; i < room; i++)
        list[i] = i < found->count ? ((const int64_t *)found->values)[i] : absent;
}

static double scalar_of(const descriptor *owner, cudnnBackendAttributeName_t name)
{
    const attribute *found = attribute_of(owner, name);
    return real_load(found->type == CUDNN_TYPE_DOUBLE ? CUDA_R_64F : CUDA_R_32F, found->values, 0);
}

static tensor read_tensor(const descriptor *from)
{
    cudnnDataType_t type = VALUE_OF(cudnnDataType_t, from, CUDNN_ATTR_TENSOR_DATA_TYPE);
    tensor read = {type == CUDNN_DATA_FLOAT      ? CUDA_R_32F
                   : type == CUDNN_DATA_DOUBLE   ? CUDA_R_64F
                   : type == CUDNN_DATA_HALF     ? CUDA_R_16F
                   : type == CUDNN_DATA_BFLOAT16 ? CUDA_R_16BF
                                                 : CUDA_R_8I,
                   VALUE_OF(int64_t, from, CUDNN_ATTR_TENSOR_UNIQUE_ID),
                   VALUE_OF(int64_t, from, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)};
    read_list(from, CUDNN_ATTR_TENSOR_DIMENSIONS, read.dims, AXES, 1);
    read_list(from, CUDNN_ATTR_TENSOR_STRIDES, read.strides, AXES, 0);
    return read;
}

static convolution read_convolution(const descriptor *operation)
{
    const descriptor *window =
        part_of(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC);
    if (VALUE_OF(int, window, CUDNN_ATTR_CONVOLUTION_CONV_MODE) != CUDNN_CROSS_CORRELATION)
        misuse("the stand-in's convolutions are all cross-correlations");
    convolution read = {
        read_tensor(part_of(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X)),
        read_tensor(part_of(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W)),
        read_tensor(part_of(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y)),
        .alpha = scalar_of(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA),
        .beta = scalar_of(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA)};
    read_list(window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, read.strides, SPATIAL, 1);
    read_list(window, CUDNN_ATTR_CONVOLUTION_DILATIONS, read.dilations, SPATIAL, 1);
    read_list(window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, read.pads_before, SPATIAL, 0);
    read_list(window, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, read.pads_after, SPATIAL, 0);
    return read;
}

static bool shapes_agree(convolution call)
{
    const int64_t *x = call.x.dims, *w = call.w.dims, *y = call.y.dims;
    bool agree = x[0] == y[0] && w[0] == y[1] && x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0;
    for (int i = 0; i < SPATIAL; i++) {
        int64_t room = call.pads_before[i] + x[i + 2] + call.pads_after[i] -
                       (w[i + 2] - 1) * call.dilations[i] - 1;
        agree &= call.pads_before[i] >= 0 && call.pads_after[i] >= 0 && room >= 0 &&
                 room / call.strides[i] + 1 == y[i + 2];
    }
    return agree;
}

static void share_engine(descriptor *to, const descriptor *from)
{
    to->engine = from->engine;
    to->graph = from->graph;
    to->is_final = true;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor)
{
    struct descriptor *made = descriptor;
    if (made->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR &&
        !shapes_agree(read_convolution(made)))
        return CUDNN_STATUS_BAD_PARAM;
    if (made->kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR &&
        (attribute_of(made, CUDNN_ATTR_OPERATIONGRAPH_OPS)->count != 1 ||
         part_of(made, CUDNN_ATTR_OPERATIONGRAPH_OPS)->kind !=
             CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR))
        return CUDNN_STATUS_NOT_SUPPORTED;
    if (made->kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
        share_engine(made, part_of(made, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG));
    made->is_final = true;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements)
{
    (void)attributeType;
    const struct descriptor *owner = descriptor;
    struct descriptor **blanks = arrayOfElements;
    if (!owner->is_final)
        return CUDNN_STATUS_NOT_INITIALIZED;
    *elementCount = 1;
    if (attributeName == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
        struct descriptor found = {.graph = part_of(owner, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)};
        for (; found.engine < ENGINE_COUNT && found.engine < requestedElementCount; found.engine++)
            share_engine(blanks[found.engine], &found);
        *elementCount = requestedElementCount ? found.engine : ENGINE_COUNT;
    } else if (attributeName == CUDNN_ATTR_ENGINECFG_ENGINE) {
        share_engine(blanks[0], owner);
    } else if (attributeName == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
        *elementCount = owner->engine == TENSOR_CORE_ENGINE;
        if (*elementCount && requestedElementCount)
            *(cudnnBackendNumericalNote_t *)arrayOfElements = CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    } else if (attributeName == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
        *(int64_t *)arrayOfElements = WORKSPACE_BYTES;
    } else {
        misuse("the stand-in cannot give the cuDNN attribute %d", attributeName);
    }
    return CUDNN_STATUS_SUCCESS;
}

/* Execution */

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

static void *storage_of_tensor(int device, const tensor *of)
{
    int64_t at[AXES];
    if ((uintptr_t)of->address % of->alignment)
        misuse("a cuDNN tensor lacks the alignment that its descriptor promises");
    return storage_of(device, of->address,
                      (locate(of, count_from(of, 0) - 1, at) + 1) * real_size(of->type), "cuDNN");
}

static double load_factor(const convolution *call, const tensor *of, const void *storage,
                          int64_t at)
{
    double value = real_load(of->type, storage, at);
    return call->rounds_to_tf32 && of->type == CUDA_R_32F ? real_as_tf32(value) : value;
}

/* Loads the window of one of y's positions, in every channel, with zeros for the padding. */
static void load_patch(const convolution *call, const void *x, const int64_t position[AXES],
                       double *patch)
{
    int64_t taps = count_from(&call->w, 2);
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t at[AXES];
        (void)locate(&call->w, tap, at);
        int64_t offset = position[0] * call->x.strides[0];
        bool is_inside = true;
        for (int i = 0; i < SPATIAL; i++) {
            int64_t place = position[i + 2] * call->strides[i] + at[i + 2] * call->dilations[i] -
                            call->pads_before[i];
            is_inside &= place >= 0 && place < call->x.dims[i + 2];
            offset += place * call->x.strides[i + 2];
        }
        for (int64_t channel = 0; channel < call->x.dims[1]; channel++)
            patch[channel * taps + tap] =
                is_inside ? load_factor(call, &call->x, x, offset + channel * call->x.strides[1])
                          : 0;
    }
}

static void run_convolution(int device, void *queued)
{
    const convolution *call = queued;
    const void *x = storage_of_tensor(device, &call->x);
    const void *w = storage_of_tensor(device, &call->w);
    void *y = storage_of_tensor(device, &call->y);
    memset(storage_of(device, call->workspace, WORKSPACE_BYTES, "cuDNN's workspace"), UINT8_MAX,
           WORKSPACE_BYTES);
    int64_t depth = count_from(&call->w, 1), filters = call->w.dims[0];
    int64_t groups = call->x.dims[1] / call->w.dims[1];
    int64_t at[AXES];
    double *weights = allocate(filters * depth, sizeof *weights);
    double *patch = allocate(groups * depth, sizeof *patch);
    for (int64_t i = 0; i < filters * depth; i++)
        weights[i] = load_factor(call, &call->w, w, locate(&call->w, i, at));
    tensor positions = call->y;
    positions.dims[1] = 1;
    for (int64_t i = 0; i < count_from(&positions, 0); i++) {
        int64_t offset = locate(&positions, i, at);
        load_patch(call, x, at, patch);
        for (int64_t filter = 0; filter < filters; filter++, offset += call->y.strides[1]) {
            const double *own = patch + filter * groups / filters * depth;
            double kept = call->beta == 0 ? 0 : call->beta * real_load(call->y.type, y, offset);
            real_store(call->y.type, y, offset,
                       call->alpha * real_dot(own, weights + filter * depth, depth) + kept);
        }
    }
    free(patch);
    free(weights);
}

static void find_address(int device, const descriptor *pack, tensor *of)
{
    const attribute *ids = attribute_of(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    void *const *addresses = attribute_of(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)->values;
    for (int64_t i = 0; i < ids->count; i++)
        if (((const int64_t *)ids->values)[i] == of->id)
            of->address = addresses[i];
    /* The bounds are checked now too, for when the stand-in only counts. */
    (void)storage_of_tensor(device, of);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack)
{
    LOCKED;
    const descriptor *plan = executionPlan;
    const descriptor *pack = variantPack;
    expect_current(handle->device, "a cuDNN handle");
    if (!plan->is_final || !pack->is_final)
        return CUDNN_STATUS_BAD_PARAM;
    convolution call = read_convolution(part_of(plan->graph, CUDNN_ATTR_OPERATIONGRAPH_OPS));
    find_address(handle->device, pack, &call.x);
    find_address(handle->device, pack, &call.w);
    find_address(handle->device, pack, &call.y);
    call.workspace = VALUE_OF(void *, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    call.rounds_to_tf32 = plan->engine == TENSOR_CORE_ENGINE;
    stream_launch(handle->stream, "cudnn_convolution", run_convolution, &call, sizeof call);
    return CUDNN_STATUS_SUCCESS;
}

/* cuDNN's graph interface, for convolutions with their epilogues, their adjoints, and attention.
 *
 * A descriptor keeps the attributes that are set on it. The heuristic proposes up to two engines:
 * first one on tensor cores, which rounds float32 factors to TF32, and then an exact one, which
 * takes only what cuDNN has precompiled. Each needs a workspace, which it overwrites. */
#include <cudnn.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda-stand-in/graphs.h"
#include "tests/cuda-stand-in/machine.h"
#include "tests/cuda-stand-in/memory.h"
#include "tests/cuda-stand-in/reals.h"
#include "tests/cuda-stand-in/streams.h"

enum { MAX_ATTRIBUTES = 16 };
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

size_t cudnnGetVersion(void)
{
    return CUDNN_VERSION;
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
        misuse("the stand-in's tensors have four or five axes");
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
    read.is_virtual = VALUE_OF(bool, from, CUDNN_ATTR_TENSOR_IS_VIRTUAL);
    read.is_by_value = VALUE_OF(bool, from, CUDNN_ATTR_TENSOR_IS_BY_VALUE);
    read_list(from, CUDNN_ATTR_TENSOR_DIMENSIONS, read.dims, AXES, 1);
    read_list(from, CUDNN_ATTR_TENSOR_STRIDES, read.strides, AXES, 0);
    return read;
}

/* The place of an operation's tensor in the graph, which gets it if its id is new. */
static int place_of(graph *graph, const descriptor *operation, cudnnBackendAttributeName_t name)
{
    tensor read = read_tensor(part_of(operation, name));
    int place = 0;
    while (place < graph->tensor_count && graph->tensors[place].id != read.id)
        place++;
    if (place == MAX_TENSORS ||
        (place < graph->tensor_count &&
         memcmp(graph->tensors[place].dims, read.dims, sizeof read.dims) != 0))
        misuse("a cuDNN graph has too many tensors, or two with one id");
    graph->tensors[place] = read;
    graph->tensor_count += place == graph->tensor_count;
    return place;
}

/* The attributes of a convolution's operation. */
typedef struct convolution_names {
    cudnnBackendAttributeName_t x, w, y, window, alpha, beta;
} convolution_names;

#define NAME(form, part) CUDNN_ATTR_OPERATION_CONVOLUTION_##form##_##part
#define NAMES(form, x, w, y)                                                                       \
    (convolution_names)                                                                            \
    {                                                                                              \
        NAME(form, x), NAME(form, w), NAME(form, y), NAME(form, CONV_DESC), NAME(form, ALPHA),     \
            NAME(form, BETA)                                                                       \
    }

static operation read_convolution(graph *graph, const descriptor *from, operation_kind kind,
                                  convolution_names names)
{
    const descriptor *window = part_of(from, names.window);
    operation read = {kind, place_of(graph, from, names.x), place_of(graph, from, names.w),
                      place_of(graph, from, names.y)};
    bool is_wide = graph->tensors[read.a].type == CUDA_R_64F;
    if (VALUE_OF(int, window, CUDNN_ATTR_CONVOLUTION_CONV_MODE) != CUDNN_CROSS_CORRELATION ||
        VALUE_OF(int, window, CUDNN_ATTR_CONVOLUTION_COMP_TYPE) !=
            (is_wide ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT) ||
        scalar_of(from, names.alpha) != 1 || scalar_of(from, names.beta) != 0)
        misuse(
            "the stand-in's convolutions are plain cross-correlations, summed in full precision");
    read_list(window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, read.strides, SPATIAL, 1);
    read_list(window, CUDNN_ATTR_CONVOLUTION_DILATIONS, read.dilations, SPATIAL, 1);
    read_list(window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, read.pads_before, SPATIAL, 0);
    read_list(window, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, read.pads_after, SPATIAL, 0);
    return read;
}

static operation read_pointwise(graph *graph, const descriptor *from)
{
    static const char kinds[] = {
        [CUDNN_POINTWISE_ADD] = ADD,         [CUDNN_POINTWISE_SUB] = SUBTRACT,
        [CUDNN_POINTWISE_MUL] = MULTIPLY,    [CUDNN_POINTWISE_DIV] = DIVIDE,
        [CUDNN_POINTWISE_EXP] = EXPONENTIAL, [CUDNN_POINTWISE_RELU_FWD] = RELU};
    unsigned mode = VALUE_OF(unsigned, part_of(from, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR),
                             CUDNN_ATTR_POINTWISE_MODE);
    if (mode >= sizeof kinds || !kinds[mode])
        misuse("the stand-in lacks cuDNN's pointwise mode %u", mode);
    operation read = {(operation_kind)kinds[mode],
                      place_of(graph, from, CUDNN_ATTR_OPERATION_POINTWISE_XDESC)};
    read.b = read.kind == EXPONENTIAL || read.kind == RELU
                 ? read.a
                 : place_of(graph, from, CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    read.c = place_of(graph, from, CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    return read;
}

static operation read_reduction(graph *graph, const descriptor *from)
{
    int how = VALUE_OF(int, part_of(from, CUDNN_ATTR_OPERATION_REDUCTION_DESC),
                       CUDNN_ATTR_REDUCTION_OPERATOR);
    if (how != CUDNN_REDUCE_TENSOR_MAX && how != CUDNN_REDUCE_TENSOR_ADD)
        misuse("the stand-in lacks cuDNN's reduction %d", how);
    int x = place_of(graph, from, CUDNN_ATTR_OPERATION_REDUCTION_XDESC);
    return (operation){how == CUDNN_REDUCE_TENSOR_MAX ? ROW_MAX : ROW_SUM, x, x,
                       place_of(graph, from, CUDNN_ATTR_OPERATION_REDUCTION_YDESC)};
}

/* Its kind is 0 if the descriptor is no operation. */
static operation read_operation(graph *graph, const descriptor *from)
{
    switch (from->kind) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
        return read_convolution(graph, from, FORWARD, NAMES(FORWARD, X, W, Y));
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
        return read_convolution(graph, from, BACKWARD_DATA, NAMES(BWD_DATA, DX, W, DY));
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
        return read_convolution(graph, from, BACKWARD_FILTER, NAMES(BWD_FILTER, X, DW, DY));
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
        return read_pointwise(graph, from);
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
        return read_reduction(graph, from);
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
        return (operation){MATMUL, place_of(graph, from, CUDNN_ATTR_OPERATION_MATMUL_ADESC),
                           place_of(graph, from, CUDNN_ATTR_OPERATION_MATMUL_BDESC),
                           place_of(graph, from, CUDNN_ATTR_OPERATION_MATMUL_CDESC)};
    default:
        return (operation){0};
    }
}

static graph read_graph(const descriptor *from)
{
    const attribute *list = attribute_of(from, CUDNN_ATTR_OPERATIONGRAPH_OPS);
    graph read = {.operation_count = (int)list->count};
    if (list->count < 1 || list->count > MAX_OPERATIONS)
        misuse("a cuDNN graph has %d operations", read.operation_count);
    for (int i = 0; i < read.operation_count; i++) {
        read.operations[i] = read_operation(&read, ((descriptor *const *)list->values)[i]);
        if (read.tensors[operation_result(&read.operations[i])].is_virtual != (i + 1 < list->count))
            misuse("in the stand-in's graphs, each result but the last is virtual");
    }
    return read;
}

/* Whether the graph's operations are, in order, one of the space-separated words. */
static bool is_one_of(const graph *graph, const char *words)
{
    char word[MAX_OPERATIONS + 3] = {' '};
    for (int i = 0; i <= graph->operation_count; i++)
        word[i + 1] = (char)(i < graph->operation_count ? graph->operations[i].kind : ' ');
    return strstr(words, word);
}

/* The flash engines take halves, in rows of whole vectors of 16 bytes, and keys that are given
 * transposed. A mask has a row for each query. Batches and heads must fit the short axes of a grid.
 */
static bool suits_flash(const graph *graph)
{
    enum { ROW = 2, COLUMN = 3, VECTOR = 8, LONGEST = 256 };
    const operation *first = &graph->operations[0], *last = first + graph->operation_count - 1;
    const tensor *q = &graph->tensors[first->a];
    const int places[] = {first->a, first->b, last->b, last->c};
    bool suits = q->dims[0] <= UINT16_MAX && q->dims[1] <= UINT16_MAX && real_size(q->type) == 2 &&
                 graph->tensors[last->a].type == q->type &&
                 (first[2].kind != ADD || graph->tensors[first[2].b].dims[ROW] == q->dims[ROW]);
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        const tensor *x = &graph->tensors[places[i]];
        int depth = places[i] == first->b ? ROW : COLUMN;
        suits &= x->type == q->type && x->alignment >= 16 && x->strides[depth] == 1 &&
                 x->dims[depth] % VECTOR == 0 && x->dims[depth] <= LONGEST;
        for (int axis = 0; axis <= COLUMN; axis++)
            suits &= axis == depth || (x->strides[axis] > 0 && x->strides[axis] % VECTOR == 0);
    }
    return suits;
}

static bool engine_takes(int engine, const graph *graph)
{
    if (is_one_of(graph, " @*m-es/@ @*+m-es/@ "))
        return engine == TENSOR_CORE_ENGINE && suits_flash(graph);
    bool has_one_type = true;
    for (const tensor *x = graph->tensors; x < graph->tensors + graph->tensor_count; x++)
        has_one_type &= x->is_virtual || x->type == graph->tensors[0].type;
    if (engine == EXACT_ENGINE)
        return has_one_type && is_one_of(graph, " c x w c++r ");
    return is_one_of(graph, " c x w cr c+ c+r c++ c++r ");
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
    graph alone = {0};
    operation read = read_operation(&alone, made);
    if (read.kind && !operation_has_valid_shapes(&alone, &read))
        return CUDNN_STATUS_BAD_PARAM;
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
        graph read = read_graph(found.graph);
        for (*elementCount = 0; found.engine < ENGINE_COUNT; found.engine++) {
            bool takes = engine_takes(found.engine, &read);
            if (takes && *elementCount < requestedElementCount)
                share_engine(blanks[(*elementCount)++], &found);
            else
                *elementCount += takes && !requestedElementCount;
        }
    } else if (attributeName == CUDNN_ATTR_ENGINECFG_ENGINE) {
        share_engine(blanks[0], owner);
    } else if (attributeName == CUDNN_ATTR_ENGINE_GLOBAL_INDEX) {
        *(int64_t *)arrayOfElements = owner->engine;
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

static void find_address(int device, const descriptor *pack, tensor *of)
{
    const attribute *ids = attribute_of(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    void *const *addresses = attribute_of(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)->values;
    for (int64_t i = 0; i < ids->count; i++)
        if (((const int64_t *)ids->values)[i] == of->id)
            of->address = addresses[i];
    if (!of->address != of->is_virtual)
        misuse(
            "a cuDNN call must give an address for each tensor that is not virtual, and no other");
    /* The bounds are checked now too, for when the stand-in only counts. */
    if (of->address && of->is_by_value)
        of->value = real_load(of->type, of->address, 0);
    else if (of->address)
        (void)tensor_storage(device, of);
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
    graph call = read_graph(plan->graph);
    for (int i = 0; i < call.tensor_count; i++)
        find_address(handle->device, pack, &call.tensors[i]);
    call.workspace = VALUE_OF(void *, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    call.rounds_to_tf32 = plan->engine == TENSOR_CORE_ENGINE;
    const operation *last = &call.operations[call.operation_count - 1];
    if (last->kind == RELU)
        real_show_relu(call.tensors[last->c].type,
                       tensor_storage(handle->device, &call.tensors[last->c]));
    operation_kind kind = call.operations[0].kind;
    const char *name = kind == MATMUL            ? "cudnn_attention"
                       : kind == BACKWARD_DATA   ? "cudnn_backward_data"
                       : kind == BACKWARD_FILTER ? "cudnn_backward_filter"
                                                 : "cudnn_convolution";
    stream_launch(handle->stream, name, graph_run, &call, sizeof call);
    return CUDNN_STATUS_SUCCESS;
}

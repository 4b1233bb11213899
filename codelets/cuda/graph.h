/* cuDNN's graph interface, opened at run time: a node may have CUDA without it. */
#pragma once

#include <cudnn.h>

#include "codelets/cuda/layout.h"

#define CUDNN_FUNCTIONS(X)                                                                         \
    X(Create)                                                                                      \
    X(Destroy)                                                                                     \
    X(SetStream)                                                                                   \
    X(GetVersion)                                                                                  \
    X(GetErrorString)                                                                              \
    X(BackendCreateDescriptor)                                                                     \
    X(BackendDestroyDescriptor)                                                                    \
    X(BackendSetAttribute)                                                                         \
    X(BackendGetAttribute)                                                                         \
    X(BackendFinalize)                                                                             \
    X(BackendExecute)

/* Filled once cudnn_load has returned true. */
extern struct cudnn {
#define CUDNN_POINTER(name) __typeof__ (&cudnn##name)(name);
    CUDNN_FUNCTIONS(CUDNN_POINTER)
} cudnn;

bool cudnn_load(void);
weft_error *cudnn_error(cudnnStatus_t status);

typedef cudnnBackendDescriptor_t descriptor;

/* Descriptors that refer to each other, and are freed together. A set of all zeros is empty. It
 * keeps its first failure, after which nothing is added and NULL stands for each descriptor. */
typedef struct descriptor_set {
    descriptor *items;
    size_t count, capacity;
    cudnnStatus_t status;
} descriptor_set;

typedef struct cudnn_attribute {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    const void *values;
} cudnn_attribute;

/* A list of attributes, ended by one of no values. */
#define ATTRIBUTES(...) ((const cudnn_attribute[]){__VA_ARGS__, {0}})

/* An attribute that is one descriptor. */
/* clang-format off */
#define PART(name, address) {name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, address}
/* clang-format on */

/* With NULL attributes the descriptor is left blank, for cuDNN to fill. */
descriptor descriptor_add(descriptor_set *set, cudnnBackendDescriptorType_t kind,
                          const cudnn_attribute *attributes);
void descriptor_set_free(descriptor_set *set);

/* The operations of one graph. Making them needs no device. A tensor in memory has an id from 1 to
 * MOST_TENSORS, by which a call gives its address. */
enum { MOST_TENSORS = 6, MOST_OPERATIONS = 9 };

typedef struct operation_list {
    descriptor_set *set;
    descriptor operations[MOST_OPERATIONS];
    int count, virtual_count;
} operation_list;

/* Special ids: for a tensor that lies between two operations, and for a scalar on the host. */
enum { VIRTUAL_TENSOR = 0, HOST_SCALAR = MOST_TENSORS };

descriptor describe_tensor(operation_list *list, const tensor_layout *tensor, int64_t rank,
                           int64_t id);
void describe_operation(operation_list *list, cudnnBackendDescriptorType_t kind,
                        const cudnn_attribute *attributes);
/* result = mode(x, b), in float32. `b` is NULL for a function of one argument. Returns `result`. */
descriptor describe_pointwise(operation_list *list, cudnnPointwiseMode_t mode, descriptor x,
                              descriptor b, descriptor result);

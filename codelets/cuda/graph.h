/* cuDNN's graph interface, opened at run time: a node may have CUDA without it. */
#pragma once

#include <cudnn.h>

#include "codelets/cuda/layout.h"

#define CUDNN_FUNCTIONS(X)                                                                         \
    X(Create)                                                                                      \
    X(Destroy)                                                                                     \
    X(SetStream)                                                                                   \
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

/* With NULL attributes the descriptor is left blank, for cuDNN to fill. */
descriptor descriptor_add(descriptor_set *set, cudnnBackendDescriptorType_t kind,
                          const cudnn_attribute *attributes);
void descriptor_set_free(descriptor_set *set);

/* These describe the forward convolution as an operation, and the addresses of one call. Neither
 * needs a device. */
descriptor describe_convolution(descriptor_set *set, const convolution_layout *layout);
descriptor describe_call(descriptor_set *set, const device_convolution *convolution,
                         void *workspace);

/* A graph of cuDNN's operations, as cudnn.c has read it from its descriptors, and its execution.
 * Every value is computed in double, and rounded to its tensor's type. */
#pragma once

#include <cudnn.h>
#include <library_types.h>
#include <stdbool.h>

enum {
    SPATIAL = 3,
    AXES = SPATIAL + 2,
    MAX_TENSORS = 16,
    MAX_OPERATIONS = 9,
    WORKSPACE_BYTES = 1024
};

/* A tensor of four axes gets a fifth, of length 1. */
typedef struct tensor {
    cudaDataType type;
    int64_t id, alignment;
    int64_t dims[AXES], strides[AXES];
    bool is_virtual, is_by_value;
    void *address;
    double value; /* if it is by value */
} tensor;

/* Each has a letter, by which cudnn.c recognises a graph. */
typedef enum operation_kind {
    FORWARD = 'c',
    BACKWARD_DATA = 'x',
    BACKWARD_FILTER = 'w',
    MATMUL = '@',
    ROW_MAX = 'm',
    ROW_SUM = 's',
    ADD = '+',
    SUBTRACT = '-',
    MULTIPLY = '*',
    DIVIDE = '/',
    EXPONENTIAL = 'e',
    RELU = 'r'
} operation_kind;

/* `a`, `b` and `c` are places among the tensors. c is made from a and b, except that a
 * convolution's are always x, w and y. An operation of one argument has b = a. */
typedef struct operation {
    operation_kind kind;
    int a, b, c;
    int64_t strides[SPATIAL], dilations[SPATIAL], pads_before[SPATIAL], pads_after[SPATIAL];
} operation;

typedef struct graph {
    int tensor_count, operation_count;
    tensor tensors[MAX_TENSORS];
    operation operations[MAX_OPERATIONS];
    bool rounds_to_tf32;
    void *workspace;
} graph;

/* The place of the tensor that an operation makes. */
int operation_result(const operation *operation);
bool operation_has_valid_shapes(const graph *graph, const operation *operation);
/* Where work on the device finds a tensor. It checks the alignment and the bounds. */
void *tensor_storage(int device, const tensor *of);
/* A work_function, whose argument is a graph. */
void graph_run(int device, void *queued);

/* The matrix product that cuBLAS and cuBLASLt share. */
#pragma once

#include <cublas_v2.h>
#include <stdbool.h>

/* A batch of matrices, whose lines are a product's rows or its columns. Strides count elements. */
typedef struct matrix {
    const void *address;
    cudaDataType type;
    int64_t lines, terms;
    int64_t line_stride, term_stride, batch_stride;
} matrix;

/* d = alpha a b + beta c, and perhaps a bias for each row and a ReLU. The lines of a, c and d are
 * rows, and those of b are columns. */
typedef struct product {
    matrix a, b, c, d;
    int batch;
    double alpha, beta;
    bool rounds_to_tf32;
    matrix bias; /* it has no lines if there is none */
    bool has_relu;
} product;

/* False if the sizes are invalid. `lines_adjoin` says that the lines are the stored rows. */
bool matrix_lay_out(matrix *of, int64_t leading, bool lines_adjoin);
/* Where work on the device finds the matrices. It checks their bounds. */
void *matrix_storage(int device, const matrix *of, int batch);
bool product_has_supported_types(const product *call, cublasComputeType_t arithmetic);
/* Checks the bounds, counts a launch under `name`, and queues the product. */
void product_launch(int device, cudaStream_t stream, const char *name, const product *call);

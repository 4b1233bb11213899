#include "tests/cuda-stand-in/products.h"

#include <stdlib.h>

#include "tests/cuda-stand-in/machine.h"
#include "tests/cuda-stand-in/memory.h"
#include "tests/cuda-stand-in/reals.h"
#include "tests/cuda-stand-in/streams.h"

void *matrix_storage(int device, const matrix *of, int batch)
{
    if (!of->lines || !of->terms)
        return NULL;
    size_t size = real_size(of->type);
    if ((uintptr_t)of->address % size)
        misuse("cuBLAS is given a matrix that is not aligned to its elements");
    int64_t last = (batch - 1) * of->batch_stride + (of->lines - 1) * of->line_stride +
                   (of->terms - 1) * of->term_stride;
    return storage_of(device, of->address, (last + 1) * size, "cuBLAS");
}

/* One matrix of a factor, line after line, for the caller to free. */
static double *load_lines(int device, const product *call, const matrix *factor, int number)
{
    const void *storage = matrix_storage(device, factor, call->batch);
    double *lines = allocate(factor->lines * factor->terms, sizeof *lines);
    for (int64_t line = 0; line < factor->lines; line++)
        for (int64_t term = 0; term < factor->terms; term++) {
            double value = real_load(factor->type, storage,
                                     number * factor->batch_stride + line * factor->line_stride +
                                         term * factor->term_stride);
            lines[line * factor->terms + term] = call->rounds_to_tf32 ? real_as_tf32(value) : value;
        }
    return lines;
}

static void run_product(int device, void *queued)
{
    const product *call = queued;
    const matrix *c = &call->c, *d = &call->d;
    const void *addend = matrix_storage(device, c, call->batch);
    const void *bias = matrix_storage(device, &call->bias, 1);
    void *result = matrix_storage(device, d, call->batch);
    int64_t depth = call->a.terms;
    for (int number = 0; number < call->batch; number++) {
        double *rows = load_lines(device, call, &call->a, number);
        double *columns = load_lines(device, call, &call->b, number);
        for (int64_t j = 0; j < c->terms; j++)
            for (int64_t i = 0; i < c->lines; i++) {
                int64_t at = number * c->batch_stride + j * c->term_stride + i;
                double sum = call->alpha * real_dot(rows + i * depth, columns + j * depth, depth);
                sum += call->beta == 0 ? 0 : call->beta * real_load(c->type, addend, at);
                sum += bias ? real_load(d->type, bias, i) : 0;
                real_store(d->type, result, number * d->batch_stride + j * d->term_stride + i,
                           call->has_relu ? real_relu(d->type, sum) : sum);
            }
        free(rows);
        free(columns);
    }
}

/* The combinations in the table of cublasGemmEx that sum in float32 or float64. */
bool product_has_supported_types(const product *call, cublasComputeType_t arithmetic)
{
    cudaDataType factors = call->a.type;
    cudaDataType result = call->c.type;
    if (factors != call->b.type)
        return false;
    if (arithmetic == CUBLAS_COMPUTE_64F || arithmetic == CUBLAS_COMPUTE_64F_PEDANTIC)
        return factors == CUDA_R_64F && result == CUDA_R_64F;
    if (arithmetic == CUBLAS_COMPUTE_32F || arithmetic == CUBLAS_COMPUTE_32F_PEDANTIC)
        return factors != CUDA_R_64F && (result == factors || result == CUDA_R_32F);
    return arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32 && factors == CUDA_R_32F &&
           result == CUDA_R_32F;
}

bool matrix_lay_out(matrix *of, int64_t leading, bool lines_adjoin)
{
    of->line_stride = lines_adjoin ? 1 : leading;
    of->term_stride = lines_adjoin ? leading : 1;
    return of->lines >= 0 && of->terms >= 0 && leading >= 1 &&
           leading >= (lines_adjoin ? of->lines : of->terms);
}

/* The bounds are checked now too, for when the stand-in only counts. */
void product_launch(int device, cudaStream_t stream, const char *name, const product *call)
{
    const matrix *const matrices[] = {&call->a, &call->b, &call->c, &call->d, &call->bias};
    for (size_t i = 0; i < sizeof matrices / sizeof(matrix *); i++)
        (void)matrix_storage(device, matrices[i], call->batch);
    if (call->has_relu)
        real_show_relu(call->d.type, matrix_storage(device, &call->d, 1));
    stream_launch(stream, name, run_product, call, sizeof *call);
}

#include "codelets/opencl/clblast.h"

#include <clblast_c.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* CLBlast pads and transposes its operands, and compiles for many seconds: small products lose. */
enum { LEAST_SIDE = 32, LEAST_WORK = 1 << 24 };

static struct {
    typeof(CLBlastSgemm) *sgemm;
    typeof(CLBlastDgemm) *dgemm;
} clblast;

static void load(void)
{
    void *library = dlopen("libclblast.so.1", RTLD_LAZY);
    if (!library)
        return;
    void *sgemm = dlsym(library, "CLBlastSgemm");
    void *dgemm = dlsym(library, "CLBlastDgemm");
    memcpy(&clblast.sgemm, &sgemm, sizeof sgemm);
    memcpy(&clblast.dgemm, &dgemm, sizeof dgemm);
}

static CLBlastTranspose transposition(const device_matrix *matrix)
{
    return matrix->transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

/* Where matrix h starts in its buffer, in elements, as CLBlast counts. */
static size_t offset_of(const device_product *product, const device_matrix *matrix, int64_t h)
{
    return (size_t)matrix->data.offset / weft_dtype_size(product->dtype) +
           (size_t)(h * matrix->batch_stride);
}

static CLBlastStatusCode multiply_one(opencl_context *self, const device_product *p, int64_t h)
{
#define ARGUMENTS(matrix) p->matrix.data.buffer, offset_of(p, &p->matrix, h), p->matrix.leading
#define GEMM(function)                                                                             \
    function(CLBlastLayoutRowMajor, transposition(&p->a), transposition(&p->b), p->m, p->n, p->k,  \
             1, ARGUMENTS(a), ARGUMENTS(b), 0, ARGUMENTS(c), &self->queue, NULL)
    return p->dtype == WEFT_FLOAT32 ? GEMM(clblast.sgemm) : GEMM(clblast.dgemm);
}

/* On a CPU, CLBlast compiles for far longer than most runs take. */
static bool is_wanted(const opencl_context *self)
{
    const char *choice = getenv("WEFT_CLBLAST");
    return choice && *choice ? strcmp(choice, "0") != 0 : !self->is_cpu;
}

bool clblast_is_usable(const opencl_context *self)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!is_wanted(self))
        return false;
    pthread_once(&once, load);
    return clblast.sgemm && clblast.dgemm;
}

weft_error *clblast_multiply(void *context, const device_product *product, bool *done)
{
    if (min_int(product->m, product->n) < LEAST_SIDE ||
        product->m * product->n * product->k < LEAST_WORK)
        return NULL;
    for (int64_t h = 0; h < product->batch; h++)
        TRY(opencl_error(multiply_one(context, product, h), "multiply with CLBlast"));
    *done = true;
    return NULL;
}

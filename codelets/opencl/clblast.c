#include "codelets/opencl/clblast.h"

#include <clblast_c.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/library.h"
#include "base/memory.h"

/* CLBlast pads and transposes its operands, and compiles for many seconds: small products lose. */
enum { LEAST_SIDE = 32, LEAST_WORK = 1 << 24, LEAST_WORKSPACE = 256 << 10, BLOCK_SIDE = 128 };

#define CLBLAST_FUNCTIONS(X)                                                                       \
    X(SgemmWithTempBuffer) X(DgemmWithTempBuffer) X(SGemmTempBufferSize) X(DGemmTempBufferSize)

static struct {
#define POINTER(name) __typeof__ (&CLBlast##name)(name);
    CLBLAST_FUNCTIONS(POINTER)
} clblast;
static bool loaded;

static void load(void)
{
#define ENTRY(name) {"CLBlast" #name, &clblast.name},
    static const library_function functions[] = {CLBLAST_FUNCTIONS(ENTRY)};
    loaded = library_bind_optional("clblast", 1, functions, COUNT_OF(functions));
}

static CLBlastTranspose transposition(const device_matrix *matrix)
{
    return matrix->transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

/* CLBlast takes its workspace as a whole buffer, which here is a sub-buffer of the scratch. OpenCL
 * leaves it undefined to use a buffer and its sub-buffer at once, so operands that lie in the
 * scratch go by the sub-buffers on either side of the workspace. */
enum { BEFORE, WORKSPACE, AFTER, PIECE_COUNT };

typedef struct pieces {
    cl_mem whole, parts[PIECE_COUNT];
    int64_t bounds[PIECE_COUNT + 1];
} pieces;

static cl_int cut_scratch(const opencl_context *self, library_workspace workspace, pieces *cut)
{
    size_t size = 0;
    int64_t begin = divide_up(workspace.data.offset, self->alignment) * self->alignment;
    int64_t end = (workspace.data.offset + workspace.bytes) / self->alignment * self->alignment;
    cl_int status =
        clGetMemObjectInfo(workspace.data.buffer, CL_MEM_SIZE, sizeof size, &size, NULL);
    *cut = (pieces){workspace.data.buffer, .bounds = {0, begin, end, (int64_t)size}};
    for (int i = 0; i < PIECE_COUNT && !status; i++) {
        cl_buffer_region region = {(size_t)cut->bounds[i],
                                   (size_t)(cut->bounds[i + 1] - cut->bounds[i])};
        if (region.size)
            cut->parts[i] =
                clCreateSubBuffer(cut->whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &status);
    }
    return status;
}

static void move_to_piece(const pieces *cut, device_pointer *pointer)
{
    int piece = pointer->offset < cut->bounds[WORKSPACE] ? BEFORE : AFTER;
    if (pointer->buffer == cut->whole)
        *pointer = (device_pointer){cut->parts[piece], pointer->offset - cut->bounds[piece]};
}

/* Moves a matrix's start by so many rows and columns. */
static void skip(device_matrix *matrix, weft_dtype dtype, int64_t rows, int64_t columns)
{
    int64_t elements =
        matrix->transposed ? columns * matrix->leading + rows : rows * matrix->leading + columns;
    matrix->data.offset += elements * (int64_t)weft_dtype_size(dtype);
}

#define TYPED(narrow, wide, ...)                                                                   \
    (p.dtype == WEFT_FLOAT32 ? clblast.narrow(__VA_ARGS__) : clblast.wide(__VA_ARGS__))
#define SIZES CLBlastLayoutRowMajor, transposition(&p.a), transposition(&p.b), p.m, p.n, p.k
#define PLACE(matrix) (size_t) p.matrix.data.offset / weft_dtype_size(p.dtype), p.matrix.leading

/* Multiplies one pair of matrices, in halves until CLBlast's copies of them fit the workspace. With
 * `adds`, the product is added to c.
 * NOLINTNEXTLINE(misc-no-recursion): each level halves a side */
static cl_int multiply_blocks(opencl_context *self, device_product p, const pieces *cut, bool adds)
{
    size_t bytes = 0;
    cl_int status = TYPED(SGemmTempBufferSize, DGemmTempBufferSize, SIZES, PLACE(a), PLACE(b),
                          PLACE(c), &self->queue, &bytes);
    if (status)
        return status;
    if ((int64_t)bytes <= cut->bounds[AFTER] - cut->bounds[WORKSPACE])
        return TYPED(SgemmWithTempBuffer, DgemmWithTempBuffer, SIZES, 1, p.a.data.buffer, PLACE(a),
                     p.b.data.buffer, PLACE(b), adds, p.c.data.buffer, PLACE(c), &self->queue, NULL,
                     cut->parts[WORKSPACE]);
    int64_t *longest = p.m >= max_int(p.n, p.k) ? &p.m : p.n >= p.k ? &p.n : &p.k, whole = *longest;
    if (whole <= BLOCK_SIDE)
        return CLBlastInsufficientMemoryTemp;
    int64_t half = *longest = divide_up(whole / 2, BLOCK_SIDE) * BLOCK_SIDE;
    status = multiply_blocks(self, p, cut, adds);
    int64_t m = longest == &p.m ? half : 0, n = longest == &p.n ? half : 0, k = half - m - n;
    skip(&p.a, p.dtype, m, k);
    skip(&p.b, p.dtype, k, n);
    skip(&p.c, p.dtype, m, n);
    *longest = whole - half;
    return status ? status : multiply_blocks(self, p, cut, adds || k);
}

static cl_int multiply_stack(opencl_context *self, device_product product, const pieces *cut)
{
    device_matrix *matrices[] = {&product.a, &product.b, &product.c};
    for (size_t i = 0; i < COUNT_OF(matrices); i++)
        move_to_piece(cut, &matrices[i]->data);
    cl_int status = CL_SUCCESS;
    for (int64_t h = 0; h < product.batch && !status; h++) {
        status = multiply_blocks(self, product, cut, false);
        for (size_t i = 0; i < COUNT_OF(matrices); i++)
            matrices[i]->data.offset +=
                matrices[i]->batch_stride * (int64_t)weft_dtype_size(product.dtype);
    }
    return status;
}

/* Whether the status says that the device or the workspace is too small for CLBlast's kernels. */
static bool is_refusal(cl_int status)
{
    return status == CLBlastInsufficientMemoryTemp || status == CLBlastInvalidLocalThreadsTotal ||
           status == CLBlastInvalidLocalThreadsDim || status == CLBlastInvalidLocalMemUsage;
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
    return loaded;
}

weft_error *clblast_multiply(void *context, const device_product *product, bool *done)
{
    if (!device_epilogue_is_empty(product->epilogue) ||
        min_int(product->m, product->n) < LEAST_SIDE ||
        product->m * product->n * product->k < LEAST_WORK ||
        product->workspace.bytes < LEAST_WORKSPACE)
        return NULL;
    pieces cut;
    cl_int status = cut_scratch(context, product->workspace, &cut);
    status = status ? status : multiply_stack(context, *product, &cut);
    for (int i = 0; i < PIECE_COUNT; i++)
        if (cut.parts[i])
            clReleaseMemObject(cut.parts[i]);
    *done = !is_refusal(status);
    return *done ? opencl_error(status, "multiply with CLBlast") : NULL;
}

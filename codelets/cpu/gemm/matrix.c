#include "codelets/cpu/gemm/matrix.h"

#include <string.h>

#include "base/memory.h"
#include "config.h"

#ifdef HAVE_X86_64
#include <immintrin.h>
#endif

matrix operand_matrix(const operand *operand, const void *data, int64_t batch)
{
    const int64_t *dims = operand->shape.dims;
    const int64_t *strides = operand->strides;
    int last = operand->shape.rank - 1;
    int64_t item = (int64_t)weft_dtype_size(operand->dtype);
    matrix result = {data, item, dims[last - 1], dims[last], strides[last - 1], strides[last]};
    for (int axis = last - 2; axis >= 0 && batch > 0; axis--) {
        result.data += batch % dims[axis] * strides[axis] * item;
        batch /= dims[axis];
    }
    /* The stride of an axis of length 1 can be anything, so choose what looks dense. */
    if (result.columns == 1)
        result.column_stride = 1;
    if (result.rows == 1)
        result.row_stride = result.column_stride == 1 ? result.columns : 1;
    return result;
}

target call_target(const kernel_call *call)
{
    const operand *result = &call->step->operands[0];
    const epilogue *epilogue = &call->step->epilogue;
    int last = result->shape.rank - 1;
    return (target){.data = call->data[0],
                    .item = (int64_t)weft_dtype_size(result->dtype),
                    .rows = shape_span(&result->shape, 0, last),
                    .columns = result->shape.dims[last],
                    .row_stride = result->shape.dims[last],
                    .bias = epilogue->bias ? call->data[epilogue->bias] : NULL,
                    .residual = epilogue->residual ? call->data[epilogue->residual] : NULL,
                    .relu = epilogue->relu};
}

/* Copies a strip of columns at a time, so that a transposed source is read in a few streams. */
static inline void copy_elements(char *to, int64_t row_stride, matrix from, int64_t item)
{
    enum { STRIP = 8 };
    int64_t step = from.column_stride * item;
    for (int64_t first = 0; first < from.columns; first += STRIP) {
        int64_t count = min_int(STRIP, from.columns - first);
        for (int64_t row = 0; row < from.rows; row++) {
            char *line = to + (row * row_stride + first) * item;
            const char *source = from.data + row * from.row_stride * item + first * step;
#pragma GCC unroll STRIP
            for (int64_t i = 0; i < STRIP; i++)
                if (i < count)
                    memcpy(line + i * item, source + i * step, item);
        }
    }
}

typedef uint32_t quad __attribute__((vector_size(16), aligned(4), may_alias));

/* Copies a transposed matrix of 4-byte elements, the common case, in blocks of 4 by 4. */
static void transpose_quads(char *to, int64_t row_stride, matrix from)
{
    int64_t step = from.column_stride * from.item;
    for (int64_t column = 0; column < from.columns; column += 4)
        for (int64_t row = 0; row < from.rows; row += 4) {
            const char *source = from.data + row * from.item + column * step;
            quad a = *(const quad *)source;
            quad b = *(const quad *)(source + step);
            quad c = *(const quad *)(source + 2 * step);
            quad d = *(const quad *)(source + 3 * step);
            quad low[] = {{a[0], b[0], a[1], b[1]}, {c[0], d[0], c[1], d[1]}};
            quad high[] = {{a[2], b[2], a[3], b[3]}, {c[2], d[2], c[3], d[3]}};
            char *line = to + (row * row_stride + column) * from.item;
            int64_t bytes = row_stride * from.item;
            *(quad *)line = (quad){low[0][0], low[0][1], low[1][0], low[1][1]};
            *(quad *)(line + bytes) = (quad){low[0][2], low[0][3], low[1][2], low[1][3]};
            *(quad *)(line + 2 * bytes) = (quad){high[0][0], high[0][1], high[1][0], high[1][1]};
            *(quad *)(line + 3 * bytes) = (quad){high[0][2], high[0][3], high[1][2], high[1][3]};
        }
}

#ifdef HAVE_X86_64
enum { LINE = 16 };

/* Does what transpose_quads does in blocks of whole cache lines, for weights that change and so are
 * packed in every call. Four rounds of interleaving the two halves of a block transpose it. */
__attribute__((target("avx512f"))) static void transpose_lines(float *to, int64_t row_stride,
                                                               matrix from)
{
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(LINE / 2));
    for (int64_t column = 0; column < from.columns; column += LINE)
        for (int64_t row = 0; row < from.rows; row += LINE) {
            const float *source = (const float *)from.data + row + column * from.column_stride;
            __m512 lines[2][LINE];
#pragma GCC unroll LINE
            for (int i = 0; i < LINE; i++) {
                lines[0][i] = _mm512_loadu_ps(source + i * from.column_stride);
                __builtin_prefetch(source + i * from.column_stride + 2 * LINE);
            }
#pragma GCC unroll 4 * LINE
            for (int i = 0; i < 4 * LINE; i++) {
                const __m512 *pair = &lines[i / LINE % 2][i % LINE / 2];
                lines[(i / LINE + 1) % 2][i % LINE] =
                    _mm512_permutex2var_ps(pair[0], i % 2 ? high : low, pair[LINE / 2]);
            }
#pragma GCC unroll LINE
            for (int i = 0; i < LINE; i++)
                _mm512_storeu_ps(to + (row + i) * row_stride + column, lines[0][i]);
        }
}

enum { WIDE_LINE = LINE / 2 };

/* The same for 8-byte elements, in three rounds. The panels of factorisations spend time here. */
__attribute__((target("avx512f"))) static void transpose_wide_lines(double *to, int64_t row_stride,
                                                                    matrix from)
{
    const __m512i low = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
    const __m512i high = _mm512_add_epi64(low, _mm512_set1_epi64(WIDE_LINE / 2));
    for (int64_t column = 0; column < from.columns; column += WIDE_LINE)
        for (int64_t row = 0; row < from.rows; row += WIDE_LINE) {
            const double *source = (const double *)from.data + row + column * from.column_stride;
            __m512d lines[2][WIDE_LINE];
#pragma GCC unroll WIDE_LINE
            for (int i = 0; i < WIDE_LINE; i++)
                lines[0][i] = _mm512_loadu_pd(source + i * from.column_stride);
#pragma GCC unroll 3 * WIDE_LINE
            for (int i = 0; i < 3 * WIDE_LINE; i++) {
                const __m512d *pair = &lines[i / WIDE_LINE % 2][i % WIDE_LINE / 2];
                lines[(i / WIDE_LINE + 1) % 2][i % WIDE_LINE] =
                    _mm512_permutex2var_pd(pair[0], i % 2 ? high : low, pair[WIDE_LINE / 2]);
            }
#pragma GCC unroll WIDE_LINE
            for (int i = 0; i < WIDE_LINE; i++)
                _mm512_storeu_pd(to + (row + i) * row_stride + column, lines[1][i]);
        }
}
#endif

void matrix_copy(void *to, int64_t row_stride, matrix from)
{
#ifdef HAVE_X86_64
    if (from.item == sizeof(float) && from.row_stride == 1 && from.rows % LINE == 0 &&
        from.columns % LINE == 0 && vector_level_detect() == VECTOR_AVX512) {
        transpose_lines(to, row_stride, from);
        return;
    }
    if (from.item == sizeof(double) && from.row_stride == 1 && from.rows % WIDE_LINE == 0 &&
        from.columns % WIDE_LINE == 0 && vector_level_detect() == VECTOR_AVX512) {
        transpose_wide_lines(to, row_stride, from);
        return;
    }
#endif
    if (from.column_stride == 1)
        for (int64_t row = 0; row < from.rows; row++)
            memcpy((char *)to + row * row_stride * from.item,
                   from.data + row * from.row_stride * from.item, from.columns * from.item);
    else if (from.item == sizeof(float) && from.row_stride == 1 && from.rows % 4 == 0 &&
             from.columns % 4 == 0)
        transpose_quads(to, row_stride, from);
    else if (from.item == sizeof(float))
        copy_elements(to, row_stride, from, sizeof(float));
    else
        copy_elements(to, row_stride, from, sizeof(double));
}

bool weights_are_packable(const step *step)
{
    const operand *weights = &step->operands[2];
    if (!weights->constant || weights->follows != 0)
        return false;
    return step->primitive == PRIMITIVE_CONV ||
           shape_span(&weights->shape, 0, weights->shape.rank - 2) == 1;
}

weft_error *weights_prepare(const step *step, kernel_setup *setup, digest layout, size_t bytes,
                            packer packer, const void **packed)
{
    *packed = NULL;
    if (!weights_are_packable(step)) {
        setup->scratch_bytes += memory_round_up(bytes);
        return NULL;
    }
    const operand *weights = &step->operands[2];
    size_t axes_bytes = weights->shape.rank * sizeof(int64_t);
    int64_t groups = step->primitive == PRIMITIVE_CONV ? step->groups : 0;
    digest key = digest_add(layout, &groups, sizeof groups);
    key = digest_add(key, weights->shape.dims, axes_bytes);
    key = digest_add(key, weights->strides, axes_bytes);
    return setup->pack(setup, 2, key, bytes, packer, packed);
}

bool library_is_allowed(const kernel_setup *setup)
{
    return setup->limits.level >= vector_level_detect();
}

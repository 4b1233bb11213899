/* What can be known of the CUDA path without a GPU. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "codelets/cpu/vendor/openblas.h"
#include "codelets/cuda/layout.h"
#include "codelets/gpu/catalogue.h"
#include "config.h"
#include "tests/kernels/runner.h"
#include "tests/support/harness.h"
#ifdef HAVE_CUDA
#include "codelets/cuda/compiler.h"
#endif
#ifdef HAVE_CUDNN
#include "codelets/cuda/attention.h"
#include "codelets/cuda/convolution.h"
#endif

enum { LONGEST = 6, MOST_BATCHES = 3, MATRIX_ROOM = 256 };

static double *matrix_element(device_matrix matrix, int64_t batch, int64_t row, int64_t column)
{
    int64_t place =
        matrix.transposed ? column * matrix.leading + row : row * matrix.leading + column;
    return (double *)cuda_address(matrix.data) + batch * matrix.batch_stride + place;
}

/* Draws a matrix with gaps between its rows and between its batches. */
static device_matrix draw_matrix(double *room, int64_t rows, int64_t columns, bool is_result)
{
    for (int i = 0; i < MATRIX_ROOM; i++)
        room[i] = is_result ? NAN : (double)test_random_int(-9, 9);
    device_matrix matrix = {.data = {room, test_random_int(0, 3) * (int64_t)sizeof *room},
                            .transposed = !is_result && chance(2)};
    matrix.leading = (matrix.transposed ? rows : columns) + test_random_int(0, 2);
    if (is_result || !chance(3))
        matrix.batch_stride = LONGEST * matrix.leading + test_random_int(0, 2);
    return matrix;
}

/* cuBLAS takes the arguments of a column-major BLAS, so OpenBLAS can stand in for it. */
static void multiply_by_columns(column_product call)
{
    for (int batch = 0; batch < call.batch; batch++)
        openblas.dgemm(CblasColMajor, call.a.transposed ? CblasTrans : CblasNoTrans,
                       call.b.transposed ? CblasTrans : CblasNoTrans, call.m, call.n, call.k, 1,
                       (double *)call.a.data + batch * call.a.batch_stride, call.a.leading,
                       (double *)call.b.data + batch * call.b.batch_stride, call.b.leading, 0,
                       (double *)call.c.data + batch * call.c.batch_stride, call.c.leading);
}

static bool product_is_right(const device_product *product, int64_t batch)
{
    for (int64_t i = 0; i < product->m; i++)
        for (int64_t j = 0; j < product->n; j++) {
            double sum = 0;
            for (int64_t k = 0; k < product->k; k++)
                sum += *matrix_element(product->a, batch, i, k) *
                       *matrix_element(product->b, batch, k, j);
            if (sum != *matrix_element(product->c, batch, i, j))
                return false;
        }
    return true;
}

TEST(cuda_host, products_map_to_column_major_blas)
{
    ASSERT_OK(openblas_load());
    double rooms[3][MATRIX_ROOM];
    for (int round = 0; round < 300; round++) {
        device_product product = {WEFT_FLOAT64, test_random_int(1, MOST_BATCHES),
                                  test_random_int(1, LONGEST), test_random_int(1, LONGEST),
                                  test_random_int(1, LONGEST)};
        product.a = draw_matrix(rooms[0], product.m, product.k, false);
        product.b = draw_matrix(rooms[1], product.k, product.n, false);
        product.c = draw_matrix(rooms[2], product.m, product.n, true);
        multiply_by_columns(column_product_of(&product));
        for (int64_t batch = 0; batch < product.batch; batch++)
            CU_ASSERT_FATAL(product_is_right(&product, batch));
    }
}

/* Draws a convolution as a driver gets it: with dense weights, and without an epilogue. */
static void draw_convolution(kernel_case *drawn, weft_dtype dtype)
{
    case_draw(drawn, PRIMITIVE_CONV, dtype);
    drawn->step.epilogue = (epilogue){0};
    drawn->step.operand_count = 3;
    operand_make_dense(&drawn->operands[2]);
}

static int64_t layout_span(const tensor_layout *tensor, int64_t begin, int64_t end)
{
    int64_t count = 1;
    for (int64_t axis = begin; axis < end; axis++)
        count *= tensor->dims[axis];
    return count;
}

/* Splits a row-major index over the first `rank` axes, and returns the element's offset. */
static int64_t layout_locate(const tensor_layout *tensor, int64_t rank, int64_t index, int64_t *at)
{
    int64_t offset = 0;
    for (int64_t axis = rank - 1; axis >= 0; axis--) {
        at[axis] = index % tensor->dims[axis];
        index /= tensor->dims[axis];
        offset += at[axis] * tensor->strides[axis];
    }
    return offset;
}

/* One element of the grouped cross-correlation that cuDNN defines, from the layout alone. */
static double correlate(const convolution_layout *layout, const double *x, const double *w,
                        const int64_t *at)
{
    int64_t rank = layout->rank + 2;
    int64_t groups = layout->x.dims[1] / layout->w.dims[1];
    int64_t first_channel = at[1] / (layout->w.dims[0] / groups) * layout->w.dims[1];
    int64_t depth = layout_span(&layout->w, 1, rank);
    double sum = 0;
    for (int64_t index = at[1] * depth; index < (at[1] + 1) * depth; index++) {
        int64_t tap[MAX_SPATIAL + 2] = {0};
        double weight = w[layout_locate(&layout->w, rank, index, tap)];
        int64_t offset =
            at[0] * layout->x.strides[0] + (first_channel + tap[1]) * layout->x.strides[1];
        bool inside = true;
        for (int64_t axis = 2; axis < rank; axis++) {
            int64_t place = at[axis] * layout->strides[axis - 2] +
                            tap[axis] * layout->dilations[axis - 2] - layout->pads_before[axis - 2];
            inside &= place >= 0 && place < layout->x.dims[axis];
            offset += place * layout->x.strides[axis];
        }
        if (inside)
            sum += weight * x[offset];
    }
    return sum;
}

static bool gives_the_positions(const convolution_layout *layout)
{
    for (int axis = 0; axis < layout->rank; axis++) {
        int64_t room = layout->pads_before[axis] + layout->x.dims[axis + 2] +
                       layout->pads_after[axis] -
                       (layout->w.dims[axis + 2] - 1) * layout->dilations[axis] - 1;
        if (layout->pads_after[axis] < 0 || room < 0 ||
            room / layout->strides[axis] + 1 != layout->y.dims[axis + 2])
            return false;
    }
    return true;
}

static bool matches_the_reference(const kernel_case *drawn, const convolution_layout *layout)
{
    int64_t count = shape_count(&drawn->operands[0].shape);
    double *expected = memory_aligned(count * sizeof *expected);
    CU_ASSERT_PTR_NOT_NULL_FATAL(expected);
    ASSERT_OK(run_case(reference_for(&drawn->step), drawn, expected));
    bool matches = layout_span(&layout->y, 0, layout->rank + 2) == count;
    for (int sample = 0; matches && sample < 40; sample++) {
        int64_t at[MAX_SPATIAL + 2] = {0};
        int64_t index = sample == 0 ? count - 1 : test_random_int(0, count - 1);
        double wanted = expected[layout_locate(&layout->y, layout->rank + 2, index, at)];
        matches = fabs(correlate(layout, drawn->data[1], drawn->data[2], at) - wanted) < 1e-10;
    }
    memory_free(expected);
    return matches;
}

TEST(cuda_host, convolutions_map_to_cudnn_layouts)
{
    int rounds = test_quick() ? 30 : 200;
    int described = 0;
    for (int round = 0; round < rounds; round++) {
        kernel_case drawn;
        draw_convolution(&drawn, WEFT_FLOAT64);
        convolution_layout layout;
        if (!convolution_layout_of(&(device_convolution){&drawn.step}, &layout))
            continue;
        described++;
        case_fill(&drawn);
        CU_ASSERT(gives_the_positions(&layout));
        CU_ASSERT(matches_the_reference(&drawn, &layout));
        case_free(&drawn);
    }
    CU_ASSERT(described > rounds / 2);
}

TEST(cuda_host, padding_is_symmetric_where_it_can_be)
{
    /* Along one axis, for a window of 3 taps. A length of 0 means that the step is refused. */
    static const struct {
        int64_t size, stride, pad, positions, length, pad_after;
    } cases[] = {{8, 1, 1, 8, 8, 1}, {8, 2, 1, 4, 8, 1}, {8, 2, 0, 4, 8, 1}, {8, 2, 0, 3, 8, 0},
                 {8, 1, 2, 8, 8, 0}, {8, 1, 1, 4, 5, 0}, {8, 1, 4, 1, 0, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        kernel_case drawn;
        case_start(&drawn, PRIMITIVE_CONV, WEFT_FLOAT32, SHAPE(2, cases[i].positions, 5));
        case_add(&drawn, WEFT_FLOAT32, SHAPE(2, cases[i].size, 4), VALUES_TAME);
        case_add(&drawn, WEFT_FLOAT32, SHAPE(5, 3, 4), VALUES_TAME);
        drawn.step.window = (window){1, {3}, {cases[i].stride}, {1}, {cases[i].pad}};
        _Alignas(MEMORY_ALIGNMENT) char room[MEMORY_ALIGNMENT];
        device_convolution convolution = {&drawn.step, {room, 0}, {room, 12}, {room, 48}};
        convolution_layout layout;
        bool described = convolution_layout_of(&convolution, &layout);
        CU_ASSERT(described == (cases[i].length > 0));
        if (!described)
            continue;
        CU_ASSERT(layout.x.dims[3] == cases[i].length && layout.x.strides[0] == cases[i].size * 4);
        CU_ASSERT(layout.pads_after[1] == cases[i].pad_after);
        CU_ASSERT(layout.y.alignment == 32 && layout.x.alignment == 4 && layout.w.alignment == 16);
    }
}

#ifdef HAVE_CUDNN
static cudnnStatus_t describe(void (*describer)(operation_list *, const void *), const void *layout)
{
    descriptor_set set = {0};
    describer(&(operation_list){&set}, layout);
    cudnnStatus_t status = set.status;
    descriptor_set_free(&set);
    return status;
}

/* cuDNN checks an operation's shapes against each other on the host. */
TEST(cuda_host, cudnn_accepts_the_layouts)
{
    if (!cudnn_load())
        SKIP("cuDNN is not installed");
    for (int round = 0; round < 500; round++) {
        kernel_case drawn;
        draw_convolution(&drawn, draw_dtype(chance(2) ? DTYPES_REAL : DTYPES_HALF));
        double room;
        const device_pointer here = {&room}, absent = {0};
        device_convolution convolution = {&drawn.step, here, here, here, .result = round % 3};
        if (convolution.result == CONVOLUTION_Y && step_dtype(&drawn.step) != WEFT_FLOAT64)
            convolution.epilogue =
                (device_epilogue){chance(2) ? here : absent, chance(2) ? here : absent, chance(2)};
        convolution_layout layout;
        if (!convolution_layout_of(&convolution, &layout))
            continue;
        ASSERT_OK(cudnn_error(describe(describe_convolution, &layout)));
        layout.pads_after[0] += layout.strides[0];
        CU_ASSERT(describe(describe_convolution, &layout) != CUDNN_STATUS_SUCCESS);
    }
}

TEST(cuda_host, cudnn_accepts_attention_with_each_broadcast_of_its_mask)
{
    if (!cudnn_load())
        SKIP("cuDNN is not installed");
    enum { BATCH = 2, HEADS = 3, QUERIES = 20, KEYS = 24, DEPTH = 32, PITCH = HEADS * DEPTH };
    _Alignas(MEMORY_ALIGNMENT) char room;
    const device_heads q = {{&room},
                            WEFT_FLOAT16,
                            {BATCH, HEADS, QUERIES, DEPTH},
                            {(int64_t)QUERIES * PITCH, DEPTH, PITCH, 1}};
    const device_heads k = {{&room},
                            WEFT_FLOAT16,
                            {BATCH, HEADS, KEYS, DEPTH},
                            {(int64_t)KEYS * PITCH, DEPTH, PITCH, 1}};
    for (int64_t varying = 0; varying < 16; varying++) {
        device_heads mask = {{varying < 15 ? &room : NULL},
                             varying < 8 ? WEFT_FLOAT16 : WEFT_FLOAT32,
                             {BATCH, HEADS, QUERIES, KEYS},
                             {(varying >> 2 & 1) * HEADS * QUERIES * KEYS,
                              (varying >> 1 & 1) * QUERIES * KEYS, (varying & 1) * KEYS, 1}};
        attention_layout layout;
        CU_ASSERT_FATAL(attention_layout_of(&(device_attention){q, q, k, k, mask, 0.2}, &layout));
        ASSERT_OK(cudnn_error(describe(describe_attention, &layout)));
        layout.k.dims[2]--;
        CU_ASSERT(describe(describe_attention, &layout) != CUDNN_STATUS_SUCCESS);
    }
}

TEST(cuda_host, cudnn_gets_no_more_batches_or_heads_than_a_grid_has)
{
    _Alignas(MEMORY_ALIGNMENT) char room;
    for (int axis = 0; axis < 2; axis++)
        for (int64_t count = 65535; count <= 65536; count++) {
            device_heads x = {{&room}, WEFT_FLOAT16, {1, 1, 8, 8}, {64, 64, 8, 1}};
            x.dims[axis] = count;
            attention_layout layout;
            CU_ASSERT_EQUAL(
                attention_layout_of(&(device_attention){x, x, x, x, .scale = 1}, &layout),
                count == 65535);
        }
}

TEST(cuda_host, an_engine_is_refused_only_where_it_is_faulty)
{
    CU_ASSERT(engine_is_faulty((engine_platform){120, 91900, 130100}, 58));
    CU_ASSERT(engine_is_faulty((engine_platform){120, 91900, 130600}, 63));
    CU_ASSERT(!engine_is_faulty((engine_platform){120, 91900, 130601}, 58));
    CU_ASSERT(!engine_is_faulty((engine_platform){90, 91900, 130100}, 58));
    CU_ASSERT(engine_is_faulty((engine_platform){86, 92301, 130100}, 5));
    CU_ASSERT(!engine_is_faulty((engine_platform){86, 92400, 130100}, 5));
    CU_ASSERT(!engine_is_faulty((engine_platform){90, 92301, 130100}, 5));
}
#endif

#ifdef HAVE_CUDA
typedef struct compilation {
    int architecture;
    int count;
} compilation;

static weft_error *compile_source(const char *name, const char *source, void *context)
{
    static const char entry[] = ".text." DEVICE_ENTRY; /* as the driver asks for it: unmangled */
    compilation *compilation = context;
    if (test_quick() && strcmp(name, "map_float32") != 0)
        return NULL;
    void *binary = NULL;
    size_t size = 0;
    TRY(error_context(cuda_compile(source, compilation->architecture, &binary, &size), "%s", name));
    if (!memmem(binary, size, entry, sizeof entry))
        FAIL("%s has no kernel named " DEVICE_ENTRY, name);
    memory_free(binary);
    compilation->count++;
    return NULL;
}

static void compile_all(int architecture)
{
    compilation compilation = {architecture};
    ASSERT_OK(device_sources_visit(DEVICE_CUDA, compile_source, &compilation));
    CU_ASSERT(compilation.count > 0);
}

TEST(cuda_host, kernels_compile_for_sm_80)
{
    compile_all(80);
}

TEST(cuda_host, kernels_compile_for_sm_90)
{
    compile_all(90);
}

static const char multiply_and_add[] =
    "extern \"C\" __global__ void entry(float *x) { x[0] = sqrtf(x[1] * x[2] + x[3]) / x[4]; }";

TEST(cuda_host, a_future_device_gets_ptx_with_exact_arithmetic)
{
    void *ptx = NULL;
    size_t size = 0;
    ASSERT_OK(cuda_compile(multiply_and_add, 999, &ptx, &size));
    CU_ASSERT(strlen(ptx) + 1 == size);
    CU_ASSERT(strstr(ptx, "mul.rn.f32") && strstr(ptx, "sqrt.rn.f32") && strstr(ptx, "div.rn.f32"));
    CU_ASSERT_PTR_NULL(strstr(ptx, "fma"));
    memory_free(ptx);
}

TEST(cuda_host, the_compiler_says_why_it_refuses)
{
    void *binary = NULL;
    size_t size = 0;
    ASSERT_FAILS(cuda_compile(multiply_and_add, 35, &binary, &size), "3.5 is too old");
    ASSERT_FAILS(cuda_compile("int x = unheard_of;", 80, &binary, &size), "unheard_of");
}
#endif

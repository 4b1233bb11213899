/* The registry, and what every kernel promises beyond agreeing with the reference. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "codelets/registry/registry.h"
#include "tests/kernels/runner.h"
#include "tests/support/harness.h"

static const kernel_limits no_limits = {BACKEND_ONEDNN, VECTOR_AVX512};

/* The kernels that take a step, from the best down to the reference. */
#define FOR_KERNELS(entry, step)                                                                   \
    for (const kernel *(entry) = kernel_select(step, no_limits, NULL); (entry);                    \
         (entry) = kernel_select(step, no_limits, entry))

TEST(kernels, registry_is_sound)
{
    ASSERT_OK(kernel_registry_check());
}

static int count_takers(const step *step, kernel_limits limits)
{
    int count = 0;
    const kernel *entry = NULL;
    for (size_t index = 0; (entry = kernel_at(index)); index++)
        count += kernel_takes(entry, step) && entry->backend <= limits.backend &&
                 entry->level <= limits.level;
    return count;
}

static void check_ranking(const step *step, kernel_limits limits)
{
    int count = 1;
    const kernel *entry = kernel_select(step, limits, NULL);
    CU_ASSERT_PTR_NOT_NULL_FATAL(entry);
    for (const kernel *next = NULL; (next = kernel_select(step, limits, entry)); entry = next) {
        CU_ASSERT(next->backend < entry->backend ||
                  (next->backend == entry->backend && next->level <= entry->level));
        count++;
    }
    CU_ASSERT_EQUAL(entry->backend, BACKEND_REFERENCE);
    CU_ASSERT_EQUAL(count, count_takers(step, limits));
}

TEST(kernels, selection_ranks_the_entries_within_the_limits)
{
    static const backend backends[] = {BACKEND_REFERENCE, BACKEND_SIMD, BACKEND_BLAS,
                                       BACKEND_ONEDNN};
    for (primitive primitive = 0; primitive < PRIMITIVE_CUSTOM; primitive++)
        for (size_t i = 0; i < COUNT_OF(backends); i++)
            for (vector_level level = VECTOR_BASELINE; level <= VECTOR_AVX512; level++) {
                kernel_case drawn;
                case_draw(&drawn, primitive, draw_dtype(DTYPES_REAL));
                check_ranking(&drawn.step, (kernel_limits){backends[i], level});
            }
}

/* Every kernel must give exactly these float32 values. */
static void expect_floats(const kernel_case *drawn, int count, const float *wanted)
{
    float got[16];
    FOR_KERNELS (entry, &drawn->step) {
        ASSERT_OK(run_case(entry, drawn, got));
        for (int i = 0; i < count; i++)
            if (got[i] != wanted[i] && !(isnan(got[i]) && isnan(wanted[i])))
                FAIL("%s gives %g, not %g", kernel_text(entry).text, got[i], wanted[i]);
    }
}

static void add_data(kernel_case *drawn, weft_dtype dtype, const weft_shape *shape, void *data)
{
    drawn->data[drawn->step.operand_count] = data;
    case_add(drawn, dtype, shape, VALUES_WILD);
}

TEST(kernels, extremes_keep_nan_wherever_it_falls)
{
    enum { LENGTH = 70 };
    for (int place = 0; place < LENGTH; place++) {
        float x[LENGTH] = {1, -1};
        x[place] = NAN;
        kernel_case drawn;
        case_start(&drawn, PRIMITIVE_REDUCE, WEFT_FLOAT32, SHAPE(1));
        add_data(&drawn, WEFT_FLOAT32, SHAPE(1, LENGTH), x);
        drawn.step.combine = place % 2 ? SCALAR_MIN : SCALAR_MAX;
        expect_floats(&drawn, 1, (float[]){NAN});
    }
}

TEST(kernels, padding_never_wins_a_maximum)
{
    float x[] = {-1, -2, NAN, -4, -5};
    kernel_case drawn;
    case_start(&drawn, PRIMITIVE_POOL, WEFT_FLOAT32, SHAPE(1, 3, 1));
    add_data(&drawn, WEFT_FLOAT32, SHAPE(1, 5, 1), x);
    drawn.step.window = (window){1, .size = {2}, .stride = {2}, .dilation = {1}, .pad = {1}};
    drawn.step.combine = SCALAR_MAX;
    expect_floats(&drawn, 3, (float[]){-1, NAN, -4});
}

TEST(kernels, scatter_takes_its_updates_in_order)
{
    float base[] = {1, 2, 3};
    int64_t index[] = {0, -1, 0};
    float update[] = {10, 20, 30};
    kernel_case drawn;
    case_start(&drawn, PRIMITIVE_SCATTER, WEFT_FLOAT32, SHAPE(3));
    drawn.step.outer = 0;
    add_data(&drawn, WEFT_FLOAT32, SHAPE(3), base);
    add_data(&drawn, WEFT_INT64, SHAPE(3), index);
    add_data(&drawn, WEFT_FLOAT32, SHAPE(3), update);
    drawn.step.combine = SCALAR_CAST;
    expect_floats(&drawn, 3, (float[]){30, 2, 20});
    drawn.step.combine = SCALAR_ADD;
    expect_floats(&drawn, 3, (float[]){41, 2, 23});
}

TEST(kernels, scatter_into_a_part_skips_the_other_indices)
{
    float base[] = {1, 2};
    int64_t index[] = {0, 2, -2, 4, 1, -3};
    float update[] = {10, 20, 30, 40, 50, 60};
    kernel_case drawn;
    case_start(&drawn, PRIMITIVE_SCATTER, WEFT_FLOAT32, SHAPE(2));
    drawn.step.outer = 0;
    drawn.step.first_index = 2;
    drawn.step.index_length = 5;
    add_data(&drawn, WEFT_FLOAT32, SHAPE(2), base);
    add_data(&drawn, WEFT_INT64, SHAPE(6), index);
    add_data(&drawn, WEFT_FLOAT32, SHAPE(6), update);
    drawn.step.combine = SCALAR_ADD;
    expect_floats(&drawn, 2, (float[]){81, 32});
    index[0] = 5;
    FOR_KERNELS (entry, &drawn.step) {
        float result[2];
        ASSERT_FAILS(run_case(entry, &drawn, result), "5 is out of range for an axis of length 5");
    }
}

/* With `index_stride` 0 the bad index serves a whole row. */
static void expect_index_error(primitive primitive, int64_t bad, int64_t index_stride,
                               const char *message)
{
    float values[15] = {0};
    int64_t index[] = {bad, 4, -5};
    bool gather = primitive == PRIMITIVE_GATHER;
    kernel_case drawn;
    case_start(&drawn, primitive, WEFT_FLOAT32, SHAPE(gather ? 3 : 5));
    drawn.step.outer = gather;
    drawn.step.combine = SCALAR_ADD;
    add_data(&drawn, WEFT_FLOAT32, gather ? SHAPE(3, 5) : SHAPE(5), values);
    add_data(&drawn, WEFT_INT64, SHAPE(3), index_stride ? &index[2] : index);
    drawn.operands[2].strides[0] = index_stride;
    if (!gather)
        add_data(&drawn, WEFT_FLOAT32, SHAPE(3), values);
    FOR_KERNELS (entry, &drawn.step) {
        float result[5];
        weft_error *error = run_case(entry, &drawn, result);
        CU_ASSERT(error && weft_error_code(error) == WEFT_NUMERIC);
        ASSERT_FAILS(error, message);
    }
}

TEST(kernels, an_index_out_of_range_is_an_error)
{
    static const primitive primitives[] = {PRIMITIVE_GATHER, PRIMITIVE_SCATTER};
    for (size_t i = 0; i < COUNT_OF(primitives); i++)
        for (int64_t stride = -1; stride <= 0; stride++) {
            expect_index_error(primitives[i], 5, stride,
                               "index 5 is out of range for an axis of length 5");
            expect_index_error(primitives[i], -6, stride, "index -6 is out of range");
            expect_index_error(primitives[i], INT64_MIN, stride, "index -9223372036854775808 is");
            expect_index_error(primitives[i], INT64_MAX, stride, "index 9223372036854775807 is");
        }
}

/* The terms are one short run of memory, read over and over: along rows, then down columns. */
TEST(kernels, long_sums_are_accurate)
{
    enum { RUN = 1 << 13, REPEATS = 1 << 12 };
    static float tenths[2 * RUN];
    for (size_t i = 0; i < COUNT_OF(tenths); i++)
        tenths[i] = 0.1F;
    for (int64_t stride = 1; stride <= 2; stride++) {
        kernel_case drawn;
        case_start(&drawn, PRIMITIVE_REDUCE, WEFT_FLOAT32, SHAPE(1));
        add_data(&drawn, WEFT_FLOAT32, SHAPE(1, REPEATS, RUN), tenths);
        drawn.operands[1].strides[1] = 0;
        drawn.operands[1].strides[2] = stride;
        drawn.step.combine = SCALAR_ADD;
        FOR_KERNELS (entry, &drawn.step) {
            float sum = 0;
            if (entry->backend == BACKEND_REFERENCE && (test_quick() || stride > 1))
                continue; /* it takes a second, and treats all strides alike */
            ASSERT_OK(run_case(entry, &drawn, &sum));
            CU_ASSERT_DOUBLE_EQUAL(sum, 3355443.25, 3355443.25 * 1e-6);
        }
    }
}

/* Whether the values have the same bits, but for those that tell one NaN from another. */
static bool same_values(weft_dtype dtype, const char *a, const char *b, int64_t count)
{
    size_t size = weft_dtype_size(dtype);
    for (int64_t i = 0; i < count; i++)
        if (memcmp(a + i * size, b + i * size, size) != 0 &&
            !(isnan(element_real(dtype, a, i)) && isnan(element_real(dtype, b, i))))
            return false;
    return true;
}

/* Narrows the case to a random part of its first axis. Returns where the part begins. */
static int64_t cut_tile(kernel_case *drawn)
{
    int64_t length = drawn->operands[0].shape.dims[0];
    int64_t begin = test_random_int(0, length - 1);
    int64_t extent = test_random() % 4 ? test_random_int(1, length - begin) : 1;
    for (int i = 0; i < drawn->step.operand_count; i++) {
        operand *operand = &drawn->operands[i];
        operand->shape.dims[0] = extent;
        if (i > 0)
            drawn->data[i] = (char *)drawn->data[i] +
                             begin * operand->strides[0] * (int64_t)weft_dtype_size(operand->dtype);
    }
    return begin;
}

/* Fills the case, checks that tiles of it repeat the bits of the whole, and frees it. */
static void check_tiles(kernel_case *drawn)
{
    const operand *result = &drawn->operands[0];
    size_t bytes = shape_bytes(&result->shape, result->dtype);
    char *whole = memory_aligned(2 * bytes);
    CU_ASSERT_PTR_NOT_NULL_FATAL(whole);
    char *part = whole + bytes;
    case_fill(drawn);
    FOR_KERNELS (entry, &drawn->step) {
        kernel_case tile = *drawn;
        tile.step.operands = tile.operands;
        size_t skipped = (size_t)cut_tile(&tile) * (bytes / (size_t)result->shape.dims[0]);
        ASSERT_OK(run_case(entry, drawn, whole));
        ASSERT_OK(run_case(entry, &tile, part));
        if (!same_values(result->dtype, part, whole + skipped,
                         shape_count(&tile.operands[0].shape)))
            FAIL("%s: a tile of %s %s differs from the whole (%s)", kernel_text(entry).text,
                 weft_dtype_name(step_dtype(&drawn->step)), shape_text(&result->shape).text,
                 drawn->step.instruction_count ? scalar_table[drawn->program[0].function].name
                                               : "");
    }
    case_free(drawn);
    memory_free(whole);
}

TEST(kernels, an_element_does_not_depend_on_its_place_in_a_block)
{
    for (scalar_id function = 0; function < SCALAR_COUNT; function++)
        for (int round = 0; round < 12 && (scalar_table[function].types & DTYPES_REAL); round++) {
            kernel_case drawn;
            weft_dtype dtype = round % 2 ? WEFT_FLOAT32 : WEFT_FLOAT64;
            case_of_function(&drawn, function, dtype, dtype, 150);
            check_tiles(&drawn);
        }
}

TEST(kernels, a_sum_does_not_depend_on_its_tile)
{
    static const primitive primitives[] = {PRIMITIVE_REDUCE, PRIMITIVE_POOL, PRIMITIVE_FOLD,
                                           PRIMITIVE_SOFTMAX, PRIMITIVE_NORMALIZE};
    for (size_t i = 0; i < COUNT_OF(primitives); i++)
        for (int round = 0; round < (i ? 20 : 200); round++) {
            kernel_case drawn;
            case_draw(&drawn, primitives[i], draw_dtype(DTYPES_REAL));
            if (drawn.step.outer > 0)
                check_tiles(&drawn);
        }
}

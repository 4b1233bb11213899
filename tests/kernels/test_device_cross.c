/* Every device kernel against the reference: on random steps, and on some too large to draw. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "codelets/registry/registry.h"
#include "tests/kernels/device_runner.h"

static const kernel *entry_named(device_kind kind, const char *name)
{
    const kernel *entry = NULL;
    for (size_t index = 0; (entry = kernel_at(index)); index++)
        if (entry->device == kind && !strcmp(primitive_names[entry->primitive], name))
            break;
    CU_ASSERT_PTR_NOT_NULL_FATAL(entry);
    return entry;
}

/* Checks the kernel of the primitive that the test is named after. */
static void check_primitive(const device_rig *rig)
{
    const kernel *entry = entry_named(rig->kind, test_name());
    /* Each map that is drawn is a program of its own. No scalar function takes a half. */
    dtype_set types = entry->primitive == PRIMITIVE_MAP ? DTYPES_ANY : entry->types;
    bool has_program = entry->primitive == PRIMITIVE_MAP || entry->primitive == PRIMITIVE_PIECEWISE;
    int goal = !has_program ? 40 : rig_is_thorough(rig) ? 6 : 2;
    FOR_DTYPES (dtype, rig_types(rig, types))
        rig_check_drawn(rig, entry->primitive, dtype, goal);
}

static void check_on_opencl(void)
{
    rig_run(DEVICE_OPENCL, check_primitive);
}

static void check_on_cuda(void)
{
    rig_run(DEVICE_CUDA, check_primitive);
}

__attribute__((constructor)) static void register_primitives(void)
{
    for (primitive primitive = 0; primitive <= PRIMITIVE_REFLECT; primitive++) {
        if (primitive <= PRIMITIVE_ATTENTION)
            test_register("opencl", primitive_names[primitive], check_on_opencl, true);
        test_register("cuda", primitive_names[primitive], check_on_cuda, true);
    }
    for (primitive primitive = PRIMITIVE_CSR_PRODUCT; primitive <= PRIMITIVE_ENTRY_ROWS;
         primitive++) {
        test_register("opencl", primitive_names[primitive], check_on_opencl, true);
        test_register("cuda", primitive_names[primitive], check_on_cuda, true);
    }
}

static void check_panels(const device_rig *rig)
{
    if (!rig_is_simulated(rig))
        SKIP("only CUDA uses these kernels, and OpenCL has them for Oclgrind to check");
    device_rig with_panels = *rig;
    with_panels.kind = DEVICE_CUDA;
    for (primitive primitive = PRIMITIVE_CHOLESKY; primitive <= PRIMITIVE_REFLECT; primitive++)
        rig_check_drawn(&with_panels, primitive, WEFT_FLOAT32, 40);
}

TEST_ALONE(opencl, panels)
{
    rig_run(DEVICE_OPENCL, check_panels);
}

static void check_long_rows(const device_rig *rig, primitive primitive, scalar_id combine,
                            bool by_columns)
{
    const weft_shape *shape = SHAPE(3, 70001);
    bool reduces = primitive == PRIMITIVE_REDUCE || primitive == PRIMITIVE_ARGREDUCE;
    kernel_case drawn;
    case_start(&drawn, primitive, primitive == PRIMITIVE_ARGREDUCE ? WEFT_INT64 : WEFT_FLOAT32,
               reduces ? SHAPE(3) : shape);
    drawn.step.outer = 1;
    drawn.step.combine = combine;
    drawn.step.last = by_columns;
    drawn.scale = primitive == PRIMITIVE_SOFTMAX ? 0 : 1;
    operand *x = case_add(&drawn, WEFT_FLOAT32, shape,
                          primitive == PRIMITIVE_ARGREDUCE ? VALUES_WILD : VALUES_TAME);
    if (by_columns)
        store_by_columns(x);
    rig_check(rig, &drawn);
}

DEVICE_TEST(rows_that_span_work_groups)
{
    for (int by_columns = 0; by_columns < 2; by_columns++) {
        check_long_rows(rig, PRIMITIVE_REDUCE, SCALAR_ADD, by_columns);
        check_long_rows(rig, PRIMITIVE_REDUCE, SCALAR_MAX, by_columns);
        check_long_rows(rig, PRIMITIVE_ARGREDUCE, SCALAR_MIN, by_columns);
        check_long_rows(rig, PRIMITIVE_ARGREDUCE, SCALAR_MAX, by_columns);
        check_long_rows(rig, PRIMITIVE_PREFIX, SCALAR_ADD, by_columns);
    }
    check_long_rows(rig, PRIMITIVE_SOFTMAX, SCALAR_ADD, false);
    check_long_rows(rig, PRIMITIVE_NORMALIZE, SCALAR_ADD, false);
}

DEVICE_TEST(a_long_sum_stays_accurate)
{
    kernel_case drawn;
    case_start(&drawn, PRIMITIVE_REDUCE, WEFT_FLOAT32, SHAPE(1));
    drawn.step.combine = SCALAR_ADD;
    case_add(&drawn, WEFT_FLOAT32, SHAPE(1, 1 << 25), VALUES_TAME)->strides[1] = 0;
    drawn.data[1] = &(float){0.1F};
    float sum = 0;
    ASSERT_OK(rig_launch(rig, &drawn, 0, &sum));
    CU_ASSERT(fabs(sum / 3355443.25 - 1) < 1e-6);
}

DEVICE_TEST(attention_over_several_blocks_of_every_axis)
{
    FOR_DTYPES (dtype, rig_types(rig, DTYPES_REAL))
        for (int64_t width = 32; width < 100; width += 33) {
            kernel_case drawn;
            case_start(&drawn, PRIMITIVE_ATTENTION, dtype, SHAPE(2, 70, 3, width));
            drawn.step.outer = 2;
            drawn.step.scale = 0.2;
            drawn.step.hides = drawn.step.clears_nan = width % 2;
            drawn.scale = 1;
            case_add(&drawn, dtype, SHAPE(2, 70, 3, 35), VALUES_TAME);
            case_add(&drawn, dtype, SHAPE(2, 131, 3, 35), VALUES_TAME);
            case_add(&drawn, dtype, SHAPE(2, 131, 3, width), VALUES_TAME);
            case_add(&drawn, dtype, SHAPE(2, 70, 3, 131), VALUES_MASK)->strides[2] = 0;
            rig_check(rig, &drawn);
        }
}

/* Broadcast along the indices, the table has more elements than 32 bits can count. */
DEVICE_TEST(gather_from_a_table_of_embeddings)
{
    enum { TOKENS = 70000, WORDS = 70000, WIDTH = 2 };
    kernel_case drawn;
    case_start(&drawn, PRIMITIVE_GATHER, WEFT_FLOAT32, SHAPE(TOKENS, WIDTH));
    operand *table = case_add(&drawn, WEFT_FLOAT32, SHAPE(TOKENS, WIDTH, WORDS), VALUES_TAME);
    table->strides[0] = 0;
    store_by_columns(table);
    case_add(&drawn, WEFT_INT64, SHAPE(TOKENS, WIDTH), VALUES_INDEX)->strides[1] = 0;
    drawn.index_limit = WORDS;
    rig_check(rig, &drawn);
}

/* Thousands of updates, nearly all on one element. */
DEVICE_TEST(scatter_with_repeated_indices)
{
    static const struct {
        scalar_id combine;
        weft_dtype dtype;
    } ways[] = {{SCALAR_CAST, WEFT_FLOAT32}, {SCALAR_ADD, WEFT_INT8}, {SCALAR_MAX, WEFT_FLOAT32}};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        kernel_case drawn;
        case_start(&drawn, PRIMITIVE_SCATTER, ways[i].dtype, SHAPE(3));
        drawn.step.outer = 0;
        drawn.step.combine = ways[i].combine;
        drawn.index_limit = 1;
        case_add(&drawn, ways[i].dtype, SHAPE(3), VALUES_TAME);
        case_add(&drawn, WEFT_INT64, SHAPE(20000), VALUES_INDEX);
        case_add(&drawn, ways[i].dtype, SHAPE(20000), VALUES_TAME);
        rig_check(rig, &drawn);
    }
}

/* The case indexes an axis of length 3 with the two elements of its operand 2. */
static void check_indices(const device_rig *rig, kernel_case *drawn)
{
    static const struct {
        int64_t index;
        const char *text;
    } faults[] = {
        {3, "index 3 is out of range for an axis of length 3"},
        {-4, "index -4 is out"},
        {INT64_C(1) << 32, "index 4294967296 is out"},
        {INT64_MIN, "index -9223372036854775808 is out"},
    };
    drawn->index_limit = 3;
    case_fill(drawn);
    int64_t *indices = drawn->data[2];
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        float result[3];
        indices[1] = faults[i].index;
        ASSERT_FAILS(rig_launch(rig, drawn, 0, result), faults[i].text);
        indices[1] = -3;
        rig_compare(rig, drawn);
    }
    case_free(drawn);
}

DEVICE_TEST(an_index_out_of_range_is_an_error)
{
    kernel_case drawn;
    case_start(&drawn, PRIMITIVE_GATHER, WEFT_FLOAT32, SHAPE(2));
    case_add(&drawn, WEFT_FLOAT32, SHAPE(2, 3), VALUES_TAME);
    case_add(&drawn, WEFT_INT64, SHAPE(2), VALUES_INDEX);
    check_indices(rig, &drawn);

    for (int replaces = 0; replaces < 2; replaces++) {
        case_start(&drawn, PRIMITIVE_SCATTER, WEFT_FLOAT32, SHAPE(3));
        drawn.step.outer = 0;
        drawn.step.combine = replaces ? SCALAR_CAST : SCALAR_MAX;
        case_add(&drawn, WEFT_FLOAT32, SHAPE(3), VALUES_TAME);
        case_add(&drawn, WEFT_INT64, SHAPE(2), VALUES_INDEX);
        case_add(&drawn, WEFT_FLOAT32, SHAPE(2), VALUES_TAME);
        check_indices(rig, &drawn);
    }
}

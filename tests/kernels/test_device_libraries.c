/* Steps that are large enough for a vendor's library, against the reference. */
#include <math.h>

#include "base/memory.h"
#include "tests/cuda-stand-in/counts.h"
#include "tests/kernels/device_runner.h"

#define CUDA_TEST(name)                                                                            \
    static void check_##name(const device_rig *rig);                                               \
    TEST_ALONE(cuda, name)                                                                         \
    {                                                                                              \
        rig_run(DEVICE_CUDA, check_##name);                                                        \
    }                                                                                              \
    static void check_##name(const device_rig *rig)

static int64_t launch_count(void)
{
    return stand_in_total ? stand_in_total(ALL_DEVICES, EVENT_LAUNCH).count : 0;
}

/* On the stand-in, a filled case must take so many launches once its plan is known. */
static void expect_launches(const device_rig *rig, const kernel_case *drawn, int64_t count)
{
    device_rig aligned = *rig;
    aligned.is_aligned = true;
    rig_compare(&aligned, drawn);
    int64_t before = launch_count();
    rig_compare(&aligned, drawn);
    if (stand_in_total && launch_count() - before != count)
        FAIL("%s of %s took %d launches, not %d", primitive_names[drawn->step.primitive],
             weft_dtype_name(step_dtype(&drawn->step)), (int)(launch_count() - before), (int)count);
}

static void add_epilogue(kernel_case *drawn)
{
    const operand *result = &drawn->operands[0];
    int64_t columns = result->shape.dims[result->shape.rank - 1];
    drawn->step.epilogue = (epilogue){3, 4, true};
    case_add(drawn, result->dtype, SHAPE(columns), VALUES_TAME);
    case_add(drawn, result->dtype, &result->shape, VALUES_TAME);
}

/* Bits 0 and 1 of `layout` store a and b by columns. Bit 2 gives the whole stack the same b. */
static void check_matmul(const device_rig *rig, weft_dtype dtype, const weft_shape *sizes,
                         int layout)
{
    int64_t stack = sizes->dims[0], m = sizes->dims[1], n = sizes->dims[2], k = sizes->dims[3];
    kernel_case drawn;
    case_start(&drawn, PRIMITIVE_MATMUL, dtype, SHAPE(stack, m, n));
    drawn.step.outer = 2;
    drawn.scale = 1;
    operand *a = case_add(&drawn, dtype, SHAPE(stack, m, k), VALUES_TAME);
    operand *b = case_add(&drawn, dtype, SHAPE(stack, k, n), VALUES_TAME);
    if (layout & 1)
        store_by_columns(a);
    if (layout & 2)
        store_by_columns(b);
    if (layout & 4)
        b->strides[0] = 0;
    if (layout & 2)
        add_epilogue(&drawn);
    rig_check(rig, &drawn);
}

DEVICE_TEST(products_of_few_long_sums)
{
    for (int layout = 0; layout < 4; layout++) {
        check_matmul(rig, WEFT_FLOAT32, SHAPE(1, 1, 1, 50000), layout);
        check_matmul(rig, WEFT_FLOAT32, SHAPE(2, 9, 8, 5000), layout);
    }
    check_matmul(rig, WEFT_FLOAT16, SHAPE(2, 9, 8, 5000), 2);
}

/* A square image, a square window with half its size as padding, and weights as ONNX has them. */
static void check_conv(const device_rig *rig, weft_dtype dtype, int64_t side, int64_t size,
                       int64_t stride, int64_t channels, int64_t filters)
{
    int64_t positions = divide_up(side, stride);
    kernel_case drawn;
    case_start(&drawn, PRIMITIVE_CONV, dtype, SHAPE(2, positions, positions, filters));
    drawn.step.outer = 1;
    drawn.step.groups = 1;
    drawn.step.window = (window){2, {size, size}, {stride, stride}, {1, 1}, {size / 2, size / 2}};
    drawn.scale = 1;
    case_add(&drawn, dtype, SHAPE(2, side, side, channels), VALUES_TAME);
    operand *w = case_add(&drawn, dtype, SHAPE(filters, size, size, channels), VALUES_TAME);
    w->strides[1] = size;
    w->strides[2] = 1;
    w->strides[3] = size * size;
    add_epilogue(&drawn);
    rig_check(rig, &drawn);
}

DEVICE_TEST(products_for_the_library)
{
    /* CLBlast compiles for a long while for each type. */
    FOR_DTYPES (dtype,
                rig_types(rig, rig_is_thorough(rig) ? DTYPES_REAL : DTYPE_BIT(WEFT_FLOAT32))) {
        for (int layout = 0; layout < 6; layout++)
            check_matmul(rig, dtype, SHAPE(layout < 3 ? 1 : 2, 259, 251, 263), layout);
        check_conv(rig, dtype, 23, 3, 1, 31, 65);
        check_conv(rig, dtype, 23, 1, 1, 130, 131);
        check_conv(rig, dtype, 45, 1, 2, 130, 131);
    }
}

DEVICE_TEST(a_library_keeps_within_any_workspace)
{
    static const size_t sizes[] = {0, 300 << 10};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        device_rig tight = *rig;
        tight.most_workspace = sizes[i];
        check_matmul(&tight, WEFT_FLOAT32, SHAPE(1, 259, 251, 263), 2);
        check_conv(&tight, WEFT_FLOAT32, 23, 3, 1, 31, 65);
    }
}

/* A product or a convolution of 3 x 3, whose bias holds a NaN. The bits of `parts` choose a bias, a
 * residual and a ReLU. */
static void fill_fused(kernel_case *drawn, primitive primitive, weft_dtype dtype, int parts)
{
    enum { SIDE = 12, CHANNELS = 32 };
    bool is_conv = primitive == PRIMITIVE_CONV;
    const weft_shape *shape = is_conv ? SHAPE(1, SIDE, SIDE, CHANNELS) : SHAPE(2, 90, 80);
    case_start(drawn, primitive, dtype, shape);
    drawn->step.outer = is_conv ? 1 : 2;
    drawn->step.groups = 1;
    drawn->step.window = is_conv ? (window){2, {3, 3}, {1, 1}, {1, 1}, {1, 1}} : (window){0};
    drawn->scale = 1;
    case_add(drawn, dtype, shape, VALUES_TAME);
    case_add(drawn, dtype, is_conv ? SHAPE(CHANNELS, 3, 3, CHANNELS) : SHAPE(2, 80, 80),
             VALUES_TAME);
    add_epilogue(drawn);
    drawn->step.epilogue = (epilogue){parts & 1 ? 3 : 0, parts & 2 ? 4 : 0, parts & 4};
    if (parts & 8)
        case_widen_result(drawn);
    case_fill(drawn);
    element_set_real(drawn->operands[3].dtype, drawn->data[3], 1, NAN);
}

CUDA_TEST(every_epilogue_is_right_through_the_libraries)
{
    FOR_DTYPES (dtype, DTYPES_REAL_OR_HALF)
        for (int parts = 0; parts < (dtype == WEFT_FLOAT16 ? 16 : 8); parts++)
            for (int is_conv = 0; is_conv < 2; is_conv++) {
                kernel_case drawn;
                fill_fused(&drawn, is_conv ? PRIMITIVE_CONV : PRIMITIVE_MATMUL, dtype, parts);
                rig_compare(rig, &drawn);
                case_free(&drawn);
            }
}

/* The stand-in's ReLU loses a NaN in bfloat16, and it has no epilogues in float64. */
CUDA_TEST(an_epilogue_is_fused_where_the_library_keeps_a_nan)
{
    if (!stand_in_total)
        SKIP("only the stand-in counts launches");
    FOR_DTYPES (dtype, DTYPES_REAL_OR_HALF)
        for (int is_conv = 0; is_conv < 2; is_conv++) {
            kernel_case drawn;
            fill_fused(&drawn, is_conv ? PRIMITIVE_CONV : PRIMITIVE_MATMUL, dtype, 7);
            expect_launches(rig, &drawn, dtype == WEFT_FLOAT16 || dtype == WEFT_FLOAT32 ? 1 : 2);
            case_free(&drawn);
        }
}

CUDA_TEST(halves_go_through_the_libraries_in_any_layout)
{
    device_rig tight = *rig;
    tight.most_workspace = 0;
    for (int layout = 0; layout < 8; layout++)
        check_matmul(layout % 2 ? rig : &tight, layout < 4 ? WEFT_FLOAT16 : WEFT_BFLOAT16,
                     SHAPE(2, 91, 83, 77), layout);
    check_conv(rig, WEFT_FLOAT16, 23, 3, 2, 31, 33);
    check_conv(&tight, WEFT_BFLOAT16, 23, 1, 1, 40, 33);
}

/* Without a workspace cuDNN has no engine, and with a small one each image is a share. */
CUDA_TEST(adjoints_need_no_library)
{
    device_rig tight = *rig;
    tight.most_workspace = 64;
    FOR_DTYPES (dtype, DTYPE_BIT(WEFT_FLOAT16) | DTYPE_BIT(WEFT_FLOAT32)) {
        rig_check_drawn(&tight, PRIMITIVE_CONV_INPUT, dtype, 10);
        rig_check_drawn(&tight, PRIMITIVE_CONV_WEIGHTS, dtype, 10);
    }
}

/* One query sees no key, another only keys with a vast finite mask, and one key is NaN. The library
 * rounds the weights to a half, which moves a result by up to half a unit of the largest value, 1.
 */
static void fill_attention(kernel_case *drawn, weft_dtype dtype, int variant)
{
    enum { BATCH = 2, QUERIES = 40, KEYS = 48, HEADS = 3, DEPTH = 32 };
    case_start(drawn, PRIMITIVE_ATTENTION, dtype, SHAPE(BATCH, QUERIES, HEADS, DEPTH));
    drawn->step.outer = 2;
    drawn->step.scale = 0.2;
    drawn->step.clears_nan = variant & 1;
    drawn->step.hides = variant & 2;
    drawn->scale = 1;
    drawn->slack = dtype == WEFT_FLOAT16 ? 0x1p-11 : 0x1p-8;
    for (int i = 0; i < 3; i++)
        case_add(drawn, dtype, SHAPE(BATCH, i ? KEYS : QUERIES, HEADS, DEPTH), VALUES_TAME);
    operand *mask = case_add(drawn, variant & 2 ? WEFT_FLOAT32 : dtype,
                             SHAPE(BATCH, QUERIES, HEADS, KEYS), VALUES_MASK);
    mask->strides[2] = 0;
    mask->strides[1] *= variant != 4;
    drawn->step.operand_count -= variant == 5;
    case_fill(drawn);
    for (int key = 0; key < KEYS && variant != 5; key++)
        element_set_real(mask->dtype, drawn->data[4], key, -INFINITY);
    for (int key = 0; key < KEYS && variant < 4; key++)
        element_set_real(mask->dtype, drawn->data[4], mask->strides[1] + key, -1e25);
    element_set_real(dtype, drawn->data[2], shape_count(&drawn->operands[2].shape) - 1, NAN);
}

CUDA_TEST(fused_attention_keeps_the_rules_for_masks_and_nan)
{
    FOR_DTYPES (dtype, DTYPES_HALF)
        for (int variant = 0; variant < 6; variant++) {
            kernel_case drawn;
            fill_attention(&drawn, dtype, variant);
            expect_launches(rig, &drawn, 2);
            rig_compare(rig, &drawn);
            case_free(&drawn);
        }
}

enum { ORDER = 40, TALL = 70, FIRST_PIVOT = 100 };

/* Two matrices. The bits of `variant` choose a solve's side, triangle and diagonal. */
static void fill_panel(kernel_case *drawn, primitive primitive, weft_dtype dtype, int variant)
{
    bool solves = primitive == PRIMITIVE_SUBSTITUTE, from_right = solves && (variant & 1);
    bool is_square = solves || primitive == PRIMITIVE_CHOLESKY;
    int64_t rows = primitive == PRIMITIVE_REFLECT ? TALL + 2 * ORDER
                   : is_square && !from_right     ? ORDER
                                                  : TALL;
    int64_t columns = primitive == PRIMITIVE_LU ? ORDER + 2 : solves && !from_right ? TALL : ORDER;
    case_start(drawn, primitive, dtype, SHAPE(2, rows, columns));
    drawn->step.outer = 1;
    drawn->step.panel.first_pivot = FIRST_PIVOT;
    drawn->step.from_right = from_right;
    drawn->step.upper = variant & 2;
    drawn->step.unit = variant & 4;
    drawn->scale = 1;
    case_add(drawn, dtype, SHAPE(2, is_square ? ORDER : TALL, ORDER),
             is_square ? VALUES_DOMINANT : VALUES_TAME);
    if (solves)
        case_add(drawn, dtype, SHAPE(2, rows, columns), VALUES_TAME);
    case_fill(drawn);
}

/* Beside a call of the library for each matrix, there are weft's checks and copies. */
CUDA_TEST(panels_go_through_the_libraries)
{
    static const int64_t launches[] = {[PRIMITIVE_CHOLESKY] = 4,
                                       [PRIMITIVE_SUBSTITUTE] = 4,
                                       [PRIMITIVE_LU] = 4,
                                       [PRIMITIVE_REFLECT] = 7};
    device_rig tight = *rig;
    tight.most_workspace = 0;
    FOR_DTYPES (dtype, DTYPES_REAL)
        for (primitive primitive = PRIMITIVE_CHOLESKY; primitive <= PRIMITIVE_REFLECT;
             primitive++) {
            /* A unit triangle of this order is too ill-conditioned for float32. */
            int variants = primitive != PRIMITIVE_SUBSTITUTE ? 1 : dtype == WEFT_FLOAT64 ? 8 : 4;
            for (int variant = 0; variant < variants; variant++) {
                kernel_case drawn;
                fill_panel(&drawn, primitive, dtype, variant);
                expect_launches(rig, &drawn, launches[primitive] - drawn.step.unit);
                rig_compare(&tight, &drawn);
                case_free(&drawn);
            }
        }
}

/* Two pivots of the second matrix are spoilt. The error must be the CPU's, word for word. */
static void check_failure(const device_rig *rig, primitive primitive, int variant, double value)
{
    kernel_case drawn;
    fill_panel(&drawn, primitive, WEFT_FLOAT32, variant);
    float *second = (float *)drawn.data[1] + drawn.operands[1].strides[0],
          result[2 * (TALL + 2 * ORDER) * ORDER];
    second[7 * ORDER + 7] = second[30 * ORDER + 30] = (float)value;
    weft_error *wanted = run_case(reference_for(&drawn.step), &drawn, result);
    CU_ASSERT_PTR_NOT_NULL_FATAL(wanted);
    ASSERT_FAILS(rig_launch(rig, &drawn, 0, result), weft_error_text(wanted));
    weft_error_free(wanted);
    case_free(&drawn);
}

CUDA_TEST(a_panel_fails_as_it_does_on_the_cpu)
{
    device_rig rigs[] = {*rig, *rig};
    rigs[1].most_workspace = 0;
    for (int i = 0; i < 2; i++) {
        for (primitive primitive = PRIMITIVE_CHOLESKY; primitive <= PRIMITIVE_REFLECT;
             primitive++) {
            check_failure(&rigs[i], primitive, i, INFINITY);
            check_failure(&rigs[i], primitive, 3 * i, NAN);
        }
        check_failure(&rigs[i], PRIMITIVE_CHOLESKY, 0, -1);
        check_failure(&rigs[i], PRIMITIVE_SUBSTITUTE, i, 0);
    }
}

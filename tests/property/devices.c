/* The rows' trials on accelerators, with the CPU excluded. Each new fused map costs a CPU's OpenCL
 * compiler most of a second, so there the rows are a sample that holds every primitive. */

#include "tests/property/check.h"
#include "tests/support/harness.h"

static const char *const sample[] = {
    "Add",    "Transpose", "Concat",  "Pad",           "ReduceSum",       "ReduceMax",
    "ArgMax", "CumSum",    "TopK",    "Gather",        "ScatterElements", "MatMul",
    "Gemm",   "Conv",      "MaxPool", "ConvTranspose", "Softmax",         "LayerNormalization"};

/* Their gradients hold the primitives that few ops lower to: embed, unfold and fold. */
static const char *const gradient_sample[] = {"Slice", "Conv"};

static void check_row(const char *kind, const test_row *row, int order, int trial_count)
{
    static const weft_dtype dtypes[] = {WEFT_FLOAT32, WEFT_FLOAT64};
    if (order) {
        check_property(&(property){build_alone, row, order, kind}, trial_count);
        return;
    }
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
        test_row narrowed = *row;
        narrowed.types &= DTYPE_BIT(dtypes[i]);
        if (narrowed.types)
            check_property(&(property){build_alone, &narrowed, 0, kind}, trial_count);
    }
}

static void check_sample(const char *kind, const char *const *ops, size_t count, int order)
{
    for (size_t i = 0; i < count; i++) {
        const test_row *row = row_find(ops[i]);
        CU_ASSERT_PTR_NOT_NULL_FATAL(row);
        check_row(kind, row, order, 2 + 2 * order);
    }
}

TEST_ALONE(devices, opencl_rows)
{
    if (test_quick())
        SKIP("it compiles many kernels");
    test_hold_device("opencl");
    check_sample("opencl", sample, sizeof sample / sizeof *sample, 0);
    check_sample("opencl", gradient_sample, sizeof gradient_sample / sizeof *gradient_sample, 1);
}

TEST_ALONE(devices, cuda_rows)
{
    test_hold_device("cuda");
    const test_row *row = NULL;
    for (size_t i = 0; (row = row_at(i)); i++) {
        check_row("cuda", row, 0, 2);
        if (!(row->traits & NO_GRADIENT) && (row->types & DTYPES_REAL))
            check_row("cuda", row, 1, 2);
    }
}

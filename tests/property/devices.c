/* The cases on accelerators, with the CPU excluded. Each new fused map costs a CPU's OpenCL
 * compiler most of a second, so OpenCL gets a sample of the cases that holds every primitive. */

#include "tests/property/check.h"
#include "tests/support/harness.h"

static const char *const sample[] = {
    "Add",    "Transpose", "Concat",  "Pad",           "ReduceSum",       "ReduceMax",
    "ArgMax", "CumSum",    "TopK",    "Gather",        "ScatterElements", "MatMul",
    "Gemm",   "Conv",      "MaxPool", "ConvTranspose", "Softmax",         "LayerNormalization"};

/* The gradients of these ops hold the primitives that few ops lower to: embed, unfold and fold. */
static const char *const gradient_sample[] = {"Slice", "Conv"};

static void check_case(const char *kind, const op_case *test, int order, int trial_count)
{
    static const weft_dtype dtypes[] = {WEFT_FLOAT32, WEFT_FLOAT64};
    if (order) {
        check_property(&(property){build_alone, test, order, kind}, trial_count);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        op_case narrowed = *test;
        narrowed.types &= DTYPE_BIT(dtypes[i]);
        if (narrowed.types)
            check_property(&(property){build_alone, &narrowed, 0, kind}, trial_count);
    }
}

static void check_sample(const char *kind, const char *const *ops, size_t count, int order)
{
    for (size_t i = 0; i < count; i++) {
        const op_case *test = op_case_find(ops[i]);
        CU_ASSERT_PTR_NOT_NULL_FATAL(test);
        check_case(kind, test, order, 2 + 2 * order);
    }
}

TEST_ALONE(devices, opencl_cases)
{
    if (test_quick())
        SKIP("it compiles many kernels");
    test_hold_device("opencl");
    check_sample("opencl", sample, COUNT_OF(sample), 0);
    check_sample("opencl", gradient_sample, COUNT_OF(gradient_sample), 1);
}

TEST_ALONE(devices, cuda_cases)
{
    test_hold_device("cuda");
    const op_case *test = NULL;
    for (size_t i = 0; (test = op_case_at(i)); i++) {
        check_case("cuda", test, 0, 2);
        if (op_case_has_gradient(test))
            check_case("cuda", test, 1, 2);
    }
}

/* Allocating and converting tensors. */
#include <math.h>

#include "base/memory.h"
#include "tests/support/harness.h"

TEST(tensor, allocates_aligned_memory_even_when_empty)
{
    weft_tensor tensor = {WEFT_FLOAT32, {2, {3, 0}}};
    ASSERT_OK(weft_tensor_allocate(&tensor));
    CU_ASSERT(tensor.data && (uintptr_t)tensor.data % MEMORY_ALIGNMENT == 0);
    CU_ASSERT_EQUAL(weft_tensor_count(&tensor), 0);
    weft_tensor_free(&tensor);
    CU_ASSERT_PTR_NULL(tensor.data);
}

TEST(tensor, refuses_what_cannot_exist)
{
    weft_tensor huge = {WEFT_FLOAT32, {2, {1 << 24, 1 << 24}}};
    weft_tensor overflowing = {WEFT_FLOAT32, {2, {INT64_MAX, 4}}};
    weft_tensor negative = {WEFT_FLOAT32, {1, {-1}}};
    weft_tensor untyped = {WEFT_UNDEFINED};
    ASSERT_FAILS(weft_tensor_allocate(&huge), "needs 1.0 PiB, more than this machine's memory");
    ASSERT_FAILS(weft_tensor_allocate(&overflowing), "larger than any memory");
    ASSERT_FAILS(weft_tensor_allocate(&negative), "negative");
    ASSERT_FAILS(weft_tensor_allocate(&untyped), "type undefined");
}

TEST(tensor, converts_reals)
{
    weft_tensor wide = {WEFT_FLOAT64, {1, {3}}, (double[]){0.1, -INFINITY, NAN}};
    weft_tensor narrow;
    ASSERT_OK(weft_tensor_convert(&wide, WEFT_FLOAT32, &narrow));
    const float *values = narrow.data;
    CU_ASSERT(values[0] == 0.1F && values[1] == -INFINITY && isnan(values[2]));
    weft_tensor_free(&narrow);
    ASSERT_FAILS(weft_tensor_convert(&wide, WEFT_INT64, &narrow), "another kind");
    weft_tensor_set(&wide, 1, -1e300);
    ASSERT_FAILS(weft_tensor_convert(&wide, WEFT_FLOAT32, &narrow), "-1e+300, which does not fit");
}

TEST(tensor, converts_integers_that_fit)
{
    weft_tensor wide = {WEFT_INT64, {1, {2}}, (int64_t[]){INT32_MIN, INT32_MAX}};
    weft_tensor narrow;
    ASSERT_OK(weft_tensor_convert(&wide, WEFT_INT32, &narrow));
    CU_ASSERT(weft_tensor_get(&narrow, 0) == INT32_MIN && weft_tensor_get(&narrow, 1) == INT32_MAX);
    weft_tensor_free(&narrow);

    weft_tensor large = {WEFT_INT64, {1, {2}}, (int64_t[]){255, 256}};
    weft_tensor negative = {WEFT_INT64, {0}, (int64_t[]){-1}};
    weft_tensor highest = {WEFT_UINT64, {0}, (uint64_t[]){UINT64_MAX}};
    ASSERT_FAILS(weft_tensor_convert(&large, WEFT_UINT8, &narrow),
                 "element 1 is 256, which does not fit uint8");
    ASSERT_FAILS(weft_tensor_convert(&negative, WEFT_UINT64, &narrow), "is -1,");
    ASSERT_FAILS(weft_tensor_convert(&highest, WEFT_INT8, &narrow), "is 18446744073709551615,");
}

/* The base layer: tables, memory, shapes, elements and errors. */
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "base/memory.h"
#include "base/step.h"
#include "base/table.h"
#include "tests/support/harness.h"

TEST(table, agrees_with_an_array_under_collisions)
{
    enum { KEYS = 200 };
    static char values[KEYS];
    void *expected[KEYS] = {0};
    size_t count = 0;
    table table = {0};
    for (int round = 0; round < 20000; round++) {
        int64_t index = test_random_int(0, KEYS - 1);
        /* Few home slots, all at the table's end, so that runs are long and wrap around. */
        digest key = {UINT64_MAX - (uint64_t)index % 7, (uint64_t)index};
        CU_ASSERT_PTR_EQUAL(table_get(&table, key), expected[index]);
        count -= expected[index] != NULL;
        if (test_random() % 2) {
            expected[index] = &values[test_random_int(0, KEYS - 1)];
            CU_ASSERT(table_put(&table, key, expected[index]));
            count++;
        } else {
            CU_ASSERT_PTR_EQUAL(table_remove(&table, key), expected[index]);
            expected[index] = NULL;
        }
        CU_ASSERT_EQUAL(table.count, count);
    }
    table_free(&table);
    CU_ASSERT_PTR_NULL(table_get(&table, digest_of_text("")));
}

TEST(table, digests_follow_contents_and_order)
{
    digest a = digest_of_text("a");
    digest b = digest_of_text("b");
    CU_ASSERT(digest_equal(a, digest_of("ab", 1)));
    CU_ASSERT(!digest_equal(a, b));
    CU_ASSERT(!digest_equal(digest_join(a, b), digest_join(b, a)));
    CU_ASSERT(!digest_equal(digest_add(a, "", 0), a));
    CU_ASSERT(!digest_equal(digest_unique(), digest_unique()));
}

static bool is_filled(const unsigned char *bytes, size_t size, int value)
{
    for (size_t i = 0; i < size; i++)
        if (bytes[i] != value)
            return false;
    return true;
}

TEST(memory, arena_pieces_are_zeroed_aligned_and_apart)
{
    enum { PIECES = 250 };
    unsigned char *pieces[PIECES];
    size_t sizes[PIECES];
    arena arena = {0};
    for (int i = 0; i < PIECES; i++) {
        sizes[i] = (size_t)test_random_int(0, i % 50 ? 300 : 400000);
        pieces[i] = arena_alloc(&arena, sizes[i], 1);
        CU_ASSERT_FATAL(pieces[i] && (uintptr_t)pieces[i] % _Alignof(max_align_t) == 0);
        CU_ASSERT(is_filled(pieces[i], sizes[i], 0));
        memset(pieces[i], i + 1, sizes[i]);
    }
    for (int i = 0; i < PIECES; i++)
        CU_ASSERT(is_filled(pieces[i], sizes[i], i + 1));
    CU_ASSERT_STRING_EQUAL(arena_string(&arena, "name"), "name");
    arena_free(&arena);
    CU_ASSERT_EQUAL(arena.total, 0);
}

TEST(memory, growing_keeps_the_items)
{
    arena arena = {0};
    int *on_heap = NULL, *in_arena = NULL;
    size_t heap_capacity = 0, arena_capacity = 0;
    for (int i = 0; i < 1000; i++) {
        CU_ASSERT_FATAL(memory_reserve(&on_heap, &heap_capacity, i + 1, sizeof(int)));
        CU_ASSERT_FATAL(arena_reserve(&arena, &in_arena, &arena_capacity, i + 1, sizeof(int)));
        CU_ASSERT(on_heap[i] == 0 && in_arena[i] == 0);
        on_heap[i] = in_arena[i] = i;
    }
    CU_ASSERT(!memory_reserve(&on_heap, &heap_capacity, SIZE_MAX / 2, sizeof(int)));
    for (int i = 0; i < 1000; i++)
        CU_ASSERT(on_heap[i] == i && in_arena[i] == i);
    memory_free(on_heap);
    arena_free(&arena);
}

TEST(memory, empty_requests_succeed_and_overflowing_ones_fail)
{
    void *empty = memory_aligned(0);
    CU_ASSERT(empty && (uintptr_t)empty % MEMORY_ALIGNMENT == 0);
    memory_free(empty);
    arena arena = {0};
    CU_ASSERT_PTR_NULL(memory_zeroed(SIZE_MAX / 2 + 2, 2));
    CU_ASSERT_PTR_NULL(arena_alloc(&arena, SIZE_MAX / 2 + 2, 2));
    CU_ASSERT_PTR_NULL(arena_alloc(&arena, 1, SIZE_MAX));
}

TEST(shape, check_bounds_the_rank_and_the_size)
{
    ASSERT_OK(shape_check(SCALAR_SHAPE));
    ASSERT_OK(shape_check(SHAPE(0, MAX_ELEMENTS)));
    ASSERT_FAILS(shape_check(&(weft_shape){MAX_RANK + 1}), "rank 13");
    ASSERT_FAILS(shape_check(SHAPE(2, -1)), "[2,-1] has a negative");
    ASSERT_FAILS(shape_check(SHAPE(0, MAX_ELEMENTS, 2)), "larger than any memory");
    ASSERT_FAILS(shape_check(SHAPE(INT64_C(1) << 32, INT64_C(1) << 32)), "larger than any memory");
}

TEST(shape, sizes)
{
    CU_ASSERT_EQUAL(shape_count(SCALAR_SHAPE), 1);
    CU_ASSERT_EQUAL(shape_count(SHAPE(3, 0)), 0);
    CU_ASSERT_EQUAL(shape_span(SHAPE(2, 3, 5, 7), 1, 3), 15);
    CU_ASSERT_EQUAL(shape_bytes(SHAPE(2, 3), WEFT_FLOAT64), 48);
    CU_ASSERT_EQUAL(divide_up(INT64_MAX, 2), INT64_C(1) << 62);
}

TEST(shape, broadcasting)
{
    weft_shape result = *SHAPE(4, 1);
    CU_ASSERT(shape_broadcast(&result, SHAPE(2, 1, 3), &result));
    CU_ASSERT(shape_equal(&result, SHAPE(2, 4, 3)));
    CU_ASSERT(shape_broadcast(SHAPE(1), SHAPE(0), &result) && shape_equal(&result, SHAPE(0)));
    CU_ASSERT(shape_broadcast(SHAPE(5), SCALAR_SHAPE, &result) && shape_equal(&result, SHAPE(5)));
    CU_ASSERT(!shape_broadcast(SHAPE(2), SHAPE(0), &result));
    CU_ASSERT(!shape_broadcast(SHAPE(2, 3), SHAPE(2), &result));
}

TEST(shape, texts)
{
    CU_ASSERT_STRING_EQUAL(shape_text(SCALAR_SHAPE).text, "[]");
    CU_ASSERT_STRING_EQUAL(shape_text(SHAPE(8, 3)).text, "[8,3]");
    weft_shape longest = {MAX_RANK};
    for (int axis = 0; axis < MAX_RANK; axis++)
        longest.dims[axis] = INT64_MIN;
    CU_ASSERT_EQUAL(strlen(shape_text(&longest).text), MAX_RANK * 21 + 1);
    CU_ASSERT_STRING_EQUAL(bytes_text(1023).text, "1023 bytes");
    CU_ASSERT_STRING_EQUAL(bytes_text(1.5 * (1 << 30)).text, "1.5 GiB");
}

TEST(shape, density_ignores_axes_of_one)
{
    operand operand = {.shape = *SHAPE(2, 1, 3)};
    operand_make_dense(&operand);
    CU_ASSERT(operand.strides[0] == 3 && operand.strides[2] == 1);
    operand.strides[1] = -99;
    CU_ASSERT(operand_is_dense(&operand));
    operand.strides[0] = 4;
    CU_ASSERT(!operand_is_dense(&operand));
}

/* These two store a value at an odd address, and read it back. */
static int64_t stored_real(weft_dtype dtype, double value)
{
    _Alignas(8) char bytes[17] = {0};
    element_set_real(dtype, bytes + 1, 1, value);
    return element_integer(dtype, bytes + 1, 1);
}

static double stored_integer(weft_dtype dtype, int64_t value)
{
    _Alignas(8) char bytes[17] = {0};
    element_set_integer(dtype, bytes + 1, 1, value);
    return element_real(dtype, bytes + 1, 1);
}

TEST(element, reals_are_cut_and_held_to_the_range)
{
    CU_ASSERT_EQUAL(stored_real(WEFT_INT32, -2.9), -2);
    CU_ASSERT_EQUAL(stored_real(WEFT_INT32, NAN), 0);
    CU_ASSERT_EQUAL(stored_real(WEFT_INT8, 1000), 127);
    CU_ASSERT_EQUAL(stored_real(WEFT_UINT8, -5), 0);
    CU_ASSERT_EQUAL(stored_real(WEFT_INT64, 0x1p63), INT64_MAX);
    CU_ASSERT_EQUAL(stored_real(WEFT_INT64, -INFINITY), INT64_MIN);
    CU_ASSERT_EQUAL((uint64_t)stored_real(WEFT_UINT64, 0x1p64), UINT64_MAX);
    CU_ASSERT_EQUAL(stored_real(WEFT_FLOAT32, INFINITY), INT64_MAX);
    CU_ASSERT_EQUAL(stored_real(WEFT_BOOL, 0.1), 1);
}

TEST(element, integers_wrap)
{
    CU_ASSERT_EQUAL(stored_integer(WEFT_INT8, 200), -56);
    CU_ASSERT_EQUAL(stored_integer(WEFT_UINT16, -1), 65535);
    CU_ASSERT_EQUAL(stored_integer(WEFT_UINT64, -1), 0x1p64);
    CU_ASSERT_EQUAL(stored_integer(WEFT_BOOL, 256), 1);
    CU_ASSERT_EQUAL(stored_integer(WEFT_FLOAT32, (1 << 24) + 1), 1 << 24);
}

TEST(element, any_number_is_safe_as_a_type)
{
    CU_ASSERT_STRING_EQUAL(weft_dtype_name(WEFT_FLOAT64), "float64");
    CU_ASSERT_STRING_EQUAL(weft_dtype_name((weft_dtype)-1), "unknown");
    CU_ASSERT_EQUAL(weft_dtype_size(WEFT_INT16), 2);
    CU_ASSERT_EQUAL(weft_dtype_size((weft_dtype)1000), 0);
    CU_ASSERT(!dtype_in((weft_dtype)(DTYPE_LIMIT + WEFT_FLOAT32), DTYPES_ANY));
}

TEST(error, gains_context_and_keeps_its_code)
{
    weft_error *error = error_context(error_new(WEFT_IO, "got %d%%", 3), "node '%s'", "fc1");
    error = error_context(error, "model.onnx");
    CU_ASSERT_EQUAL(weft_error_code(error), WEFT_IO);
    CU_ASSERT_STRING_EQUAL(weft_error_text(error), "model.onnx: node 'fc1': got 3%");
    weft_error_free(error);
    CU_ASSERT_PTR_NULL(error_context(NULL, "unused"));
    CU_ASSERT_EQUAL(weft_error_code(NULL), WEFT_OK);
    ASSERT_FAILS(error_context(error_no_memory(), "loading"), "loading: out of memory");
    ASSERT_FAILS(error_no_memory(), "out of memory");
}

TEST(error, hides_control_characters)
{
    ASSERT_FAILS(error_new(WEFT_INVALID, "name '%s'", "a\033[2J\nb"), "name 'a?[2J?b'");
}

/* .npy files that are mapped, or written in place. */
#include <string.h>
#include <unistd.h>

#include "base/shape.h"
#include "tests/support/harness.h"

TEST(mapped_file, two_writers_and_a_reader)
{
    const char *path = test_path("y.npy");
    weft_file *first = NULL, *second = NULL;
    weft_tensor mapped, read;
    ASSERT_OK(weft_file_create(path, WEFT_INT32, SHAPE(3, 2), &first));
    ASSERT_OK(weft_file_open(path, &second));
    ASSERT_OK(weft_file_map(first, &mapped));
    weft_tensor_set(&mapped, 1, 7);
    weft_tensor_evict(&mapped);
    ASSERT_OK(weft_file_write(second, 4, &(weft_tensor){WEFT_INT32, *SHAPE(2), (int32_t[]){8, 9}}));
    ASSERT_OK(weft_file_sync(first));
    weft_file_close(first);
    weft_file_close(second);

    ASSERT_OK(weft_tensor_map(path, NULL, &read));
    CU_ASSERT(shape_equal(&read.shape, SHAPE(3, 2)));
    CU_ASSERT(!memcmp(read.data, (int32_t[]){0, 7, 0, 0, 8, 9}, 6 * sizeof(int32_t)));
    weft_tensor last = weft_tensor_rows(&read, 2, 1);
    CU_ASSERT(shape_equal(&last.shape, SHAPE(1, 2)));
    CU_ASSERT_EQUAL(weft_tensor_get(&last, 1), 9);
    weft_tensor_free(&read);
}

TEST(mapped_file, refusals_leave_the_disk_as_it_was)
{
    const char *path = test_path("y.npy");
    weft_file *file = NULL, *other = NULL;
    ASSERT_FAILS(weft_file_create(path, WEFT_STRING, SHAPE(2), &file), "string cannot be written");
    ASSERT_FAILS(weft_file_create(path, WEFT_UINT8, SHAPE(INT64_C(1) << 47), &file),
                 "cannot reserve 128.0 TiB");
    CU_ASSERT(access(path, F_OK));
    ASSERT_FAILS(weft_file_open(path, &file), "No such file");

    ASSERT_OK(weft_file_create(path, WEFT_INT32, SHAPE(2), &file));
    ASSERT_FAILS(weft_file_create(path, WEFT_INT32, SHAPE(2), &other), "File exists");
    weft_tensor part = {WEFT_INT32, *SHAPE(2), (int32_t[]){8, 9}};
    ASSERT_FAILS(weft_file_write(file, 1, &part), "from element 1 do not fit int32 [2]");
    weft_file_close(file);

    CU_ASSERT_FALSE(truncate(path, 132));
    ASSERT_FAILS(weft_tensor_map(path, NULL, &part), "cut short");
}

TEST(mapped_file, bools_are_zero_or_one)
{
    const char *path = test_path("mask.npy");
    weft_tensor mask = {WEFT_BOOL, *SHAPE(3), (uint8_t[]){0, 1, 255}};
    ASSERT_OK(weft_tensor_save(path, &mask));
    ASSERT_OK(weft_tensor_map(path, NULL, &mask));
    CU_ASSERT(!memcmp(mask.data, (uint8_t[]){0, 1, 1}, 3));
    weft_tensor_evict(&mask);
    CU_ASSERT_EQUAL(weft_tensor_get(&mask, 2), 1);
    weft_tensor_free(&mask);
}

TEST(mapped_file, a_file_that_shrinks_under_its_reader_is_an_error)
{
    enum { COUNT = 1 << 16 };
    const char *path = test_path("x.npy");
    weft_tensor saved = {WEFT_INT32, *SHAPE(COUNT)}, mapped, converted;
    ASSERT_OK(weft_tensor_allocate(&saved));
    memset(saved.data, 1, COUNT * sizeof(int32_t));
    ASSERT_OK(weft_tensor_save(path, &saved));
    ASSERT_OK(weft_tensor_map(path, NULL, &mapped));
    ASSERT_OK(weft_tensor_check_file(&mapped));
    CU_ASSERT_FALSE(truncate(path, 0));
    CU_ASSERT_EQUAL(weft_tensor_get(&mapped, COUNT - 1), 0);
    weft_tensor last_row = weft_tensor_rows(&mapped, COUNT - 1, 1);
    ASSERT_FAILS(weft_tensor_check_file(&last_row), "x.npy: the file was changed");
    ASSERT_FAILS(weft_tensor_convert(&mapped, WEFT_INT64, &converted), "the file was changed");
    ASSERT_FAILS(weft_tensor_save(test_path("copy.npy"), &mapped), "the file was changed");
    weft_tensor_free(&mapped);
    weft_tensor_free(&saved);
}

/* .npy files, written here byte by byte. The command's tests read and write them with NumPy. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/dtype.h"
#include "base/memory.h"
#include "base/shape.h"
#include "tests/support/harness.h"

#define HEADER(type, order, shape)                                                                 \
    "{'descr': '" type "', 'fortran_order': " order ", 'shape': " shape ", }\n"

static const char *npy_file(int version, const char *header, const void *data, size_t size)
{
    const char *path = test_path("made.npy");
    FILE *file = fopen(path, "wbe");
    CU_ASSERT_FATAL(file != NULL);
    (void)fprintf(file, "\x93NUMPY%c%c", version, 0);
    for (int byte = 0; byte < (version == 1 ? 2 : 4); byte++)
        (void)fputc((int)(strlen(header) >> (8 * byte) & 0xff), file);
    (void)fputs(header, file);
    CU_ASSERT_EQUAL(fwrite(data, 1, size, file), size);
    CU_ASSERT_EQUAL(fclose(file), 0);
    return path;
}

static void expect_file(const char *path, weft_dtype dtype, const weft_shape *shape,
                        const void *data)
{
    weft_tensor tensor;
    ASSERT_OK(weft_tensor_load(path, &tensor));
    CU_ASSERT_FATAL(tensor.dtype == dtype && shape_equal(&tensor.shape, shape));
    CU_ASSERT_EQUAL(memcmp(tensor.data, data, shape_bytes(shape, dtype)), 0);
    weft_tensor_free(&tensor);
}

TEST(npy, every_type_and_rank_makes_the_round_trip)
{
    for (weft_dtype dtype = 0; dtype < (weft_dtype)DTYPE_LIMIT; dtype++) {
        for (int rank = 0;
             rank <= MAX_RANK && dtype_in(dtype, DTYPES_ANY | DTYPE_BIT(WEFT_FLOAT16)); rank++) {
            weft_tensor tensor = {dtype, {rank}};
            for (int axis = 0; axis < rank; axis++)
                tensor.shape.dims[axis] = test_random_int(rank == 3 ? 0 : 1, 2);
            ASSERT_OK(weft_tensor_allocate(&tensor));
            for (int64_t i = 0; i < weft_tensor_count(&tensor); i++)
                weft_tensor_set(&tensor, i, test_random_real(-100, 100));
            const char *path = test_path("saved.npy");
            ASSERT_OK(weft_tensor_save(path, &tensor));
            expect_file(path, dtype, &tensor.shape, tensor.data);
            weft_tensor_free(&tensor);
        }
    }
}

TEST(npy, reads_each_version_and_spelling)
{
    static const char *const headers[] = {
        HEADER("<i2", "False", "(1, 2)"),
        HEADER("<i2", "False", "(1L, 2L)"),
        "{\"shape\":(1,2,),\"fortran_order\":False,\"descr\":\"<i2\"}",
    };
    for (int version = 1; version <= 3; version++)
        for (size_t i = 0; i < COUNT_OF(headers); i++)
            expect_file(npy_file(version, headers[i], "\1\0\0\1", 4), WEFT_INT16, SHAPE(1, 2),
                        (int16_t[]){1, 256});
}

TEST(npy, reads_big_endian_columns)
{
    const char *path = npy_file(1, HEADER(">u2", "True", "(2, 3)"), "\0\1\0\4\0\2\0\5\0\3\1\6", 12);
    expect_file(path, WEFT_UINT16, SHAPE(2, 3), (uint16_t[]){1, 2, 3, 4, 5, 262});
    expect_file(npy_file(1, HEADER(">f4", "True", "()"), "\x3f\xc0\0\0", 4), WEFT_FLOAT32,
                SCALAR_SHAPE, (float[]){1.5F});
    expect_file(npy_file(1, HEADER(">f8", "True", "(3, 0)"), "", 0), WEFT_FLOAT64, SHAPE(3, 0), "");
}

TEST(npy, makes_every_true_byte_one)
{
    expect_file(npy_file(1, HEADER("|b1", "False", "(4,)"), "\0\1\2\xff", 4), WEFT_BOOL, SHAPE(4),
                "\0\1\1\1");
}

TEST(npy, refuses_bad_headers)
{
    static const char *const cases[][2] = {
        {HEADER("|O", "False", "(1,)"), "made.npy: pickled arrays"},
        {HEADER("<c8", "False", "(1,)"), "'<c8' is not supported"},
        {HEADER("", "False", "(1,)"), "expected a type"},
        {"{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (1,)}", "structured"},
        {HEADER("<f4", "0", "(1,)"), "True or False"},
        {HEADER("<f4", "False", "(-1,)"), "expected a shape"},
        {HEADER("<f4", "False", "(1 1)"), "expected a shape"},
        {HEADER("<f4", "False", "(1,1,1,1,1,1,1,1,1,1,1,1,1)"), "limit of 12"},
        {HEADER("<f4", "False", "(99999999999999999999,)"), "larger than any memory"},
        {HEADER("<f4", "False", "(1000000, 1000000)"), "cut short: float32 [1000000,1000000]"},
        {HEADER("<f4", "False", "(1,)") "x", "nothing after"},
        {"{'descr': '<f4', 'shape': (1,)}", "expected the keys"},
        {"{'descr': '<f4' 'shape': (1,)}", "',' or '}'"},
        {"{'descr': '<f4", "expected a type"},
        {"", "a dictionary"},
    };
    weft_tensor tensor;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        ASSERT_FAILS(weft_tensor_load(npy_file(1, cases[i][0], "12345678", 8), &tensor),
                     cases[i][1]);
    ASSERT_FAILS(weft_tensor_load(npy_file(4, "{}", "", 0), &tensor), "version 4.0");
}

TEST(npy, refuses_a_file_cut_anywhere)
{
    const char *path = npy_file(2, HEADER("<f4", "False", "(2,)"), "12345678", 8);
    struct stat status = {0};
    CU_ASSERT_FATAL(stat(path, &status) == 0);
    for (off_t size = status.st_size - 1; size >= 0; size--) {
        CU_ASSERT_FATAL(truncate(path, size) == 0);
        weft_tensor tensor;
        ASSERT_FAILS(weft_tensor_load(path, &tensor), size < 6 ? "not a .npy file" : "cut short");
        CU_ASSERT_PTR_NULL(tensor.data);
    }
}

TEST(npy, saves_all_or_none)
{
    weft_tensor one = {WEFT_INT32, {0}, (int32_t[]){1}};
    weft_binding files[] = {{test_path("first.npy"), one}, {test_path("absent/second.npy"), one}};
    ASSERT_FAILS(weft_tensors_save(files, 2), "second.npy: cannot write");
    files[1] = (weft_binding){test_path("second.npy"), {WEFT_INT32, {1, {2}}}};
    ASSERT_FAILS(weft_tensors_save(files, 2), "second.npy: the tensor has no data");
    CU_ASSERT(access(files[0].name, F_OK) != 0);
    files[1].tensor = one;
    ASSERT_OK(weft_tensors_save(files, 2));
    expect_file(files[0].name, WEFT_INT32, SCALAR_SHAPE, one.data);
    expect_file(files[1].name, WEFT_INT32, SCALAR_SHAPE, one.data);
}

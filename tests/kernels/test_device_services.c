/* What lies around the device kernels: the registry's entries, the sources and the disk cache. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "codelets/gpu/cache.h"
#include "codelets/gpu/catalogue.h"
#include "codelets/gpu/geometry.h"
#include "codelets/gpu/kernels.h"
#include "codelets/registry/registry.h"
#include "tests/kernels/device_runner.h"

TEST(device_kernels, every_primitive_has_entries_for_the_types_of_its_reference)
{
    const kernel *entry = NULL;
    for (size_t index = 0; (entry = kernel_at(index)); index++) {
        dtype_set opencl = 0, cuda = 0;
        for (int i = 0; opencl_kernels[i].launch; i++) {
            opencl |= opencl_kernels[i].primitive == entry->primitive ? opencl_kernels[i].types : 0;
            cuda |= cuda_kernels[i].primitive == entry->primitive ? cuda_kernels[i].types : 0;
        }
        if (entry->primitive <= PRIMITIVE_ATTENTION &&
            (entry->types & DTYPES_ANY & ~(opencl & cuda)))
            FAIL("%s lacks a device kernel", primitive_names[entry->primitive]);
    }
}

TEST(device_kernels, a_step_beyond_32_bit_indices_is_left_to_the_cpu)
{
    const kernel *entry = opencl_kernels;
    while (entry->primitive != PRIMITIVE_COPY)
        entry++;
    kernel_case drawn;
    case_start(&drawn, PRIMITIVE_COPY, WEFT_FLOAT32, SHAPE(2));
    operand *x = case_add(&drawn, WEFT_FLOAT32, SHAPE(2), VALUES_TAME);
    x->strides[0] = 1 - INDEX_LIMIT;
    CU_ASSERT(entry->applies(&drawn.step));
    x->strides[0] = -INDEX_LIMIT;
    CU_ASSERT_FALSE(entry->applies(&drawn.step));
}

TEST(device_kernels, division_by_multiplying_is_exact)
{
    for (int draw = 0; draw < 100000; draw++) {
        int64_t value = test_random_int(1, INT64_C(1) << test_random_int(0, 30));
        divisor by = divisor_of(value);
        /* Just below a multiple is where a multiplier that is too large shows first. */
        int64_t number = test_random_int(1, INT32_MAX / value) * value - draw % 2;
        uint32_t high = (uint32_t)((uint64_t)number * by.multiplier >> 32);
        if ((high + (uint32_t)number) >> by.shift != number / value)
            FAIL("%ld / %ld", (long)number, (long)value);
    }
}

static weft_error *note_source(const char *name, const char *source, void *context)
{
    static char present;
    CU_ASSERT_PTR_NOT_NULL(strstr(source, "\nKERNEL("));
    CU_ASSERT_PTR_NULL(table_get(context, digest_of_text(name)));
    return table_put(context, digest_of_text(name), &present) ? NULL : error_no_memory();
}

TEST(device_kernels, the_catalogue_has_each_program_once)
{
    table names = {0};
    ASSERT_OK(device_sources_visit(DEVICE_CUDA, note_source, &names));
    static const char *const some[] = {"map_bool", "copy_uint8", "conv_blocked_float64"};
    for (size_t i = 0; i < COUNT_OF(some); i++)
        CU_ASSERT_PTR_NOT_NULL(table_get(&names, digest_of_text(some[i])));
    table_free(&names);
}

/* A driver whose binary is its source. */
typedef struct mock {
    int compile_count;
    bool refuses_once;
    char loaded[32];
} mock;

static weft_error *mock_compile(void *context, const char *source, void **binary, size_t *size)
{
    ((mock *)context)->compile_count++;
    *size = strlen(source) + 1;
    *binary = memory_aligned(*size);
    if (!*binary)
        return error_no_memory();
    memcpy(*binary, source, *size);
    return NULL;
}

static weft_error *mock_load(void *context, const void *binary, size_t size, void **program)
{
    mock *self = context;
    if (self->refuses_once) {
        self->refuses_once = false;
        return error_new(WEFT_SYSTEM, "refused");
    }
    *program = memcpy(self->loaded, binary, size);
    return NULL;
}

static int compiles_needed(const char *version, const char *source, bool refuses_once)
{
    static const device_driver driver = {.compile = mock_compile, .load = mock_load};
    device_traits traits = {"mock"};
    (void)snprintf(traits.version, sizeof traits.version, "%s", version);
    mock mock = {.refuses_once = refuses_once};
    void *program = NULL;
    ASSERT_OK(cache_load(&driver, &mock, &traits, source, &program));
    CU_ASSERT_STRING_EQUAL(mock.loaded, source);
    return mock.compile_count;
}

TEST_ALONE(device_kernels, the_cache_keeps_programs_and_replaces_damaged_ones)
{
    CU_ASSERT_FATAL(!setenv("WEFT_KERNEL_CACHE", test_path("new/folder"), true));
    CU_ASSERT_EQUAL(compiles_needed("1", "first", false), 1);
    CU_ASSERT_EQUAL(compiles_needed("1", "first", false), 0);
    CU_ASSERT_EQUAL(compiles_needed("1", "first", true), 1);

    glob_t entries;
    CU_ASSERT_FATAL(!glob(test_path("new/folder/*"), 0, NULL, &entries));
    CU_ASSERT_EQUAL(entries.gl_pathc, 1);
    /* Emptied, cut short, and with a changed byte. */
    static const off_t lengths[] = {0, sizeof(digest) + 2, sizeof(digest) + sizeof "first"};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        CU_ASSERT(!truncate(entries.gl_pathv[0], sizeof(digest) + 2));
        CU_ASSERT(!truncate(entries.gl_pathv[0], lengths[i]));
        CU_ASSERT_EQUAL(compiles_needed("1", "first", false), 1);
        CU_ASSERT_EQUAL(compiles_needed("1", "first", false), 0);
    }
    globfree(&entries);

    CU_ASSERT_EQUAL(compiles_needed("1", "second", false), 1);
    CU_ASSERT_EQUAL(compiles_needed("2", "first", false), 1);
    CU_ASSERT_EQUAL(compiles_needed("1", "first", false), 0);

    test_write("file", "");
    CU_ASSERT_FATAL(!setenv("WEFT_KERNEL_CACHE", test_path("file/folder"), true));
    CU_ASSERT_EQUAL(compiles_needed("1", "first", false), 1);
    CU_ASSERT_EQUAL(compiles_needed("1", "first", false), 1);
}

DEVICE_TEST(a_box_is_copied_between_any_strides)
{
    enum { ROWS = 9, COLUMNS = 10, PITCH = 12 };
    int32_t from[ROWS * COLUMNS], to[COLUMNS * PITCH] = {0};
    for (int i = 0; i < ROWS * COLUMNS; i++)
        from[i] = i + 1;
    device_pointer source;
    ASSERT_OK(device_allocate(rig->device, sizeof from + sizeof to, &source));
    device_pointer target = device_advance(source, sizeof from);
    ASSERT_OK(device_upload(rig->device, source, from, sizeof from));
    ASSERT_OK(device_upload(rig->device, target, to, sizeof to));
    ASSERT_OK(device_copy_box(rig->device, WEFT_INT32, SHAPE(ROWS, COLUMNS), target,
                              (int64_t[]){1, PITCH}, source, (int64_t[]){COLUMNS, 1}));
    ASSERT_OK(device_download(rig->device, to, target, sizeof to));
    for (int i = 0; i < COLUMNS * PITCH; i++)
        CU_ASSERT_EQUAL(to[i], i % PITCH < ROWS ? from[i % PITCH * COLUMNS + i / PITCH] : 0);
    device_free(rig->device, source);
}

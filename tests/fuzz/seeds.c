/* A file of each op and each type goes through the fuzzers' targets, which must accept it. With
 * WEFT_TEST_KEEP set, the files stay to seed the fuzzers. */
#include <stdio.h>

#include "tests/fuzz/checkpoint.h"
#include "tests/fuzz/targets.h"
#include "tests/property/instance.h"
#include "tests/property/model.h"
#include "tests/support/harness.h"

enum { ATTEMPTS = 12, MOST_ELEMENTS = 64 };

/* False where the trial is large, or does not suit the target's made-up inputs. */
static bool try_case(const op_case *test, int order, uint64_t attempt)
{
    /* A seed that four divides makes the model declare its shapes. */
    instance *made = instance_make(&(property){build_alone, test, order},
                                   (script){4 * mix(test_seed(), attempt), order});
    trial *t = &made->trial;
    for (int i = 0; i < t->top.inputs.count; i++)
        t->top.inputs.items[i]->fed &= t->top.inputs.items[i]->seed && !t->shapes_from_data;
    char name[100];
    (void)snprintf(name, sizeof name, "%s-%d.onnx", test->op, order);
    weft_model *model = NULL;
    ASSERT_OK(model_of(t, &model));
    if (order)
        ASSERT_OK(instance_differentiate(made, model));
    ASSERT_OK(weft_model_save(model, test_path(name)));
    bool is_wanted = t->largest_count <= MOST_ELEMENTS || attempt >= ATTEMPTS / 2;
    weft_model_free(model);
    instance_free(made);
    weft_error *error = is_wanted ? fuzz_model(test_path(name)) : NULL;
    bool is_accepted = is_wanted && weft_error_code(error) == WEFT_OK;
    if (error && attempt + 1 == ATTEMPTS)
        FAIL("%s", weft_error_text(error));
    weft_error_free(error);
    return is_accepted;
}

TEST(seeds, models)
{
    const op_case *test = NULL;
    for (size_t i = 0; (test = op_case_at(i)); i++)
        for (int order = 0; order <= op_case_has_gradient(test); order++)
            for (uint64_t attempt = 0; attempt < ATTEMPTS; attempt++)
                if (try_case(test, order, attempt))
                    break;
}

static const char *path_for(weft_dtype dtype, const char *extension)
{
    char name[100];
    (void)snprintf(name, sizeof name, "%s.%s", weft_dtype_name(dtype), extension);
    return test_path(name);
}

static void try_archive(const char *extension, const weft_tensor *tensor)
{
    const char *path = path_for(tensor->dtype, extension);
    const weft_binding tensors[] = {{"first", *tensor},
                                    {"scalar", {tensor->dtype, {0}, tensor->data}},
                                    {"empty", {tensor->dtype, *SHAPE(0, 2), tensor->data}}};
    ASSERT_OK(weft_archive_save(path, tensors, COUNT_OF(tensors)));
    ASSERT_OK(fuzz_archive(path));
}

TEST(seeds, tensors)
{
    const char *texts[] = {"", "a", "warp", "\xc3\xa9", "\xf0\x9f\xa7\xb5", "weft"};
    uint64_t zeros[COUNT_OF(texts)] = {0};
    for (weft_dtype dtype = WEFT_FLOAT32; dtype <= WEFT_INT2; dtype++) {
        if (!weft_dtype_size(dtype))
            continue;
        weft_tensor tensor = {dtype, *SHAPE(2, 3), dtype == WEFT_STRING ? (void *)texts : zeros};
        ASSERT_OK(weft_tensor_save(path_for(dtype, "npy"), &tensor));
        ASSERT_OK(fuzz_tensor(path_for(dtype, "npy")));
        ASSERT_OK(weft_tensor_save(path_for(dtype, "pb"), &tensor));
        ASSERT_OK(fuzz_tensor(path_for(dtype, "pb")));
        try_archive("npz", &tensor);
        if (dtype != WEFT_STRING)
            try_archive("safetensors", &tensor);
    }
}

TEST(seeds, sparse_matrices)
{
    static const char *const names[] = {"csr.npz", "csc.npz", "coo.npz"};
    weft_tensor starts = {WEFT_INT32, *SHAPE(3), (int32_t[]){0, 2, 3}};
    weft_tensor indices = {WEFT_INT32, *SHAPE(3), (int32_t[]){0, 1, 1}};
    for (weft_sparse_format format = WEFT_CSR; format <= WEFT_COO; format++) {
        weft_sparse parts = {format, indices, format == WEFT_CSR ? starts : indices,
                             format == WEFT_CSC ? starts : indices};
        const char *path = test_path(names[format]);
        ASSERT_OK(weft_tensor_save(path, &(weft_tensor){WEFT_SPARSE, *SHAPE(2, 2), &parts}));
        ASSERT_OK(fuzz_archive(path));
    }
}

TEST(seeds, checkpoint)
{
    ASSERT_OK(fuzz_checkpoint_write(test_path("first.checkpoint")));
    ASSERT_OK(fuzz_checkpoint(test_path("first.checkpoint")));
}

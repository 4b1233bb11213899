/* Values that stay on devices between runs, and a caller's own memory on a GPU. */
#include "base/shape.h"
#include "sched/machine/drivers.h"
#include "tests/support/model_text.h"

enum { ROWS = 96, WIDTH = 500, COUNT = ROWS * WIDTH };

/* y = x + x, and z = -x. */
static weft_model *doubling_model(void)
{
    weft_model *model = text_model("", "");
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "x", WEFT_FLOAT32, NULL);
    text_nodes(graph, "y=Add(x,x) same=Add(x,x) z=Neg(x)");
    for (const char *const *name = WEFT_NAMES("y", "same", "z"); *name; name++)
        weft_graph_output(graph, *name, WEFT_FLOAT32, NULL);
    return model;
}

static weft_tensor counting(float *elements)
{
    for (int i = 0; i < COUNT; i++)
        elements[i] = (float)i;
    return (weft_tensor){WEFT_FLOAT32, *SHAPE(ROWS, WIDTH), elements};
}

static void expect_multiple(const weft_tensor *tensor, float factor)
{
    CU_ASSERT_FATAL(tensor->dtype == WEFT_FLOAT32 &&
                    shape_equal(&tensor->shape, SHAPE(ROWS, WIDTH)));
    for (int i = 0; i < COUNT; i++)
        CU_ASSERT_FATAL(((const float *)tensor->data)[i] == factor * (float)i);
}

static void expect_resident(const weft_tensor *resident, float factor)
{
    weft_tensor fetched = {0};
    ASSERT_OK(weft_tensor_fetch(resident, &fetched));
    expect_multiple(&fetched, factor);
    weft_tensor_free(&fetched);
}

static weft_tensor doubled(weft_session *session, weft_tensor x)
{
    weft_binding output = {"y", {WEFT_RESIDENT}};
    ASSERT_OK(weft_session_run(session, &(weft_binding){"x", x}, 1, &output, 1));
    return output.tensor;
}

/* Returns the bytes that moved while a value went through five runs. */
static int64_t check_chain(const weft_model *model, const char *kind, weft_tensor *last)
{
    static float x[COUNT];
    weft_session *session = test_session(model, WEFT_NAMES("devices", kind, "tile", "40"));
    *last = doubled(session, counting(x));
    int64_t before = weft_session_counter(session, "bytes_moved");
    for (int run = 0; run < 5; run++) {
        weft_tensor next = doubled(session, *last);
        weft_tensor_free(last);
        *last = next;
    }
    int64_t moved = weft_session_counter(session, "bytes_moved") - before;
    weft_session_free(session);
    return moved;
}

static void check_residents(const char *kind)
{
    weft_model *model = doubling_model();
    weft_tensor last;
    CU_ASSERT_EQUAL(check_chain(model, kind, &last), 0);
    expect_resident(&last, 64);
    for (const char *const *devices = WEFT_NAMES("cpu", kind); *devices; devices++) {
        weft_session *other = test_session(model, WEFT_NAMES("devices", *devices));
        weft_binding outputs[] = {{"y", {WEFT_RESIDENT}}, {"same", {WEFT_RESIDENT}}, {"z"}};
        ASSERT_OK(weft_session_run(other, &(weft_binding){"x", last}, 1, outputs, 3));
        weft_session_free(other);
        expect_resident(&outputs[0].tensor, 128);
        weft_tensor_free(&outputs[0].tensor);
        expect_resident(&outputs[1].tensor, 128);
        weft_tensor_free(&outputs[1].tensor);
        expect_multiple(&outputs[2].tensor, -64);
        weft_tensor_free(&outputs[2].tensor);
    }
    weft_tensor_free(&last);
    weft_model_free(model);
}

TEST(residents, pass_between_runs_on_the_cpu)
{
    check_residents("cpu");
}

TEST_ALONE(devices, opencl_keeps_residents)
{
    test_hold_device("opencl");
    check_residents("opencl");
}

TEST_ALONE(cuda, keeps_residents)
{
    test_hold_device("cuda");
    check_residents("cuda");
}

TEST(residents, misuse_is_refused)
{
    static float x[COUNT];
    weft_model *model = doubling_model();
    weft_session *session = test_session(model, WEFT_NAMES("devices", "cpu"));
    weft_session *batched = test_session(model, WEFT_NAMES("batch", "8"));
    weft_tensor plain = counting(x), y = doubled(session, plain);
    weft_binding fresh = {"y"}, input = {"x", plain};
    ASSERT_FAILS(weft_session_run(session, &input, 1, &(weft_binding){"y", y}, 1),
                 "output 'y': a resident that a run has made cannot be written again");
    ASSERT_FAILS(weft_session_run(session, &(weft_binding){"x", {WEFT_RESIDENT}}, 1, &fresh, 1),
                 "input 'x': the tensor has no data");
    ASSERT_FAILS(weft_session_run(batched, &(weft_binding){"x", y}, 1, &fresh, 1),
                 "'x' cannot be resident in a run with the option batch");
    ASSERT_FAILS(weft_tensor_fetch(&plain, &fresh.tensor), "expected a resident");
    ASSERT_FAILS(weft_tensor_fetch(&y, &(weft_tensor){WEFT_FLOAT32, *SHAPE(3), x}),
                 "expected a buffer for float32 [96,500], got float32 [3]");
    ASSERT_FAILS(weft_tensor_convert(&y, WEFT_FLOAT64, &fresh.tensor), "resident");
    expect_resident(&y, 2);
    weft_tensor_free(&y);
    weft_session_free(batched);
    weft_session_free(session);
    weft_model_free(model);
}

#if WITH_CUDA
#include <cuda_runtime_api.h>
#include <pthread.h>

#include "base/dtype.h"
#include "tests/cuda-stand-in/counts.h"

/* A resident over new memory of the current device, which `*memory` gets. */
static weft_tensor on_gpu(void **memory)
{
    weft_tensor resident = {0};
    CU_ASSERT_FATAL(cudaMalloc(memory, COUNT * sizeof(float)) == cudaSuccess);
    ASSERT_OK(
        weft_tensor_on_cuda(&(weft_tensor){WEFT_FLOAT32, *SHAPE(ROWS, WIDTH), *memory}, &resident));
    return resident;
}

static void *wrap_memory(void *memory)
{
    weft_tensor resident = {0};
    weft_error *error =
        weft_tensor_on_cuda(&(weft_tensor){WEFT_UINT8, *SHAPE(1), memory}, &resident);
    weft_tensor_free(&resident);
    return error;
}

/* A new thread's current device is 0. */
TEST_ALONE(cuda, looks_up_an_address_without_opening_a_context)
{
    if (!stand_in_total || cudaSetDevice(1) != cudaSuccess)
        SKIP("it needs the stand-in, with two devices");
    void *memory = NULL, *error = NULL;
    pthread_t thread;
    CU_ASSERT_FATAL(cudaMalloc(&memory, 1) == cudaSuccess);
    CU_ASSERT_FATAL(pthread_create(&thread, NULL, wrap_memory, memory) == 0);
    pthread_join(thread, &error);
    ASSERT_OK(error);
    CU_ASSERT_EQUAL(stand_in_total(0, EVENT_CONTEXT).count, 0);
    CU_ASSERT(cudaFree(memory) == cudaSuccess);
}

/* The task reads a few columns, which are copied together as a rectangle. */
TEST_ALONE(cuda, reads_a_callers_halves_at_any_element)
{
    enum { KEPT = 8 };
    static uint16_t halves[COUNT];
    test_hold_device("cuda");
    weft_model *model = text_model("", "");
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "x", WEFT_FLOAT16, NULL);
    const char *const *names = WEFT_NAMES("first", "end", "axis");
    int64_t bounds[] = {0, KEPT, 1};
    for (size_t i = 0; i < COUNT_OF(bounds); i++)
        weft_graph_constant(graph, names[i], &(weft_tensor){WEFT_INT64, *SHAPE(1), &bounds[i]});
    text_nodes(graph, "part=Slice(x,first,end,axis) y=Add(part,part)");
    weft_graph_output(graph, "y", WEFT_FLOAT16, NULL);
    for (int i = 0; i < COUNT; i++)
        element_set_real(WEFT_FLOAT16, halves, i, i % 999);
    void *memory = NULL;
    CU_ASSERT_FATAL(cudaMalloc(&memory, sizeof halves + sizeof *halves) == cudaSuccess);
    weft_tensor x = {WEFT_FLOAT16, *SHAPE(ROWS, WIDTH), (uint16_t *)memory + 1};
    CU_ASSERT(cudaMemcpy(x.data, halves, sizeof halves, cudaMemcpyHostToDevice) == cudaSuccess);
    CU_ASSERT(cudaDeviceSynchronize() == cudaSuccess);
    weft_binding input = {"x"};
    ASSERT_OK(weft_tensor_on_cuda(&x, &input.tensor));
    weft_session *session = test_session(model, WEFT_NAMES("devices", "cuda"));
    weft_binding output = {"y"};
    ASSERT_OK(weft_session_run(session, &input, 1, &output, 1));
    for (int i = 0; i < ROWS * KEPT; i++)
        CU_ASSERT_FATAL(weft_tensor_get(&output.tensor, i) ==
                        2 * ((i / KEPT * WIDTH + i % KEPT) % 999));
    weft_tensor_free(&output.tensor);
    weft_session_free(session);
    weft_tensor_free(&input.tensor);
    CU_ASSERT(cudaFree(memory) == cudaSuccess);
    weft_model_free(model);
}

TEST_ALONE(cuda, reads_and_writes_a_callers_memory)
{
    static float x[COUNT];
    test_hold_device("cuda");
    weft_model *model = doubling_model();
    weft_tensor host = counting(x), unused;
    ASSERT_FAILS(weft_tensor_on_cuda(&host, &unused), "got the host's");
    void *from = NULL, *to = NULL;
    weft_binding input = {"x", on_gpu(&from)}, output = {"y", on_gpu(&to)};
    const char *const *settings[] = {WEFT_NAMES("devices", "cuda", "tile", "40"),
                                     WEFT_NAMES("devices", "cpu,cuda")};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        weft_session *session = test_session(model, settings[i]);
        CU_ASSERT(cudaMemcpy(from, counting(x).data, sizeof x, cudaMemcpyHostToDevice) ==
                  cudaSuccess);
        /* The second run must not find a copy of the first one's input. */
        for (int run = 1; run <= 2; run++) {
            CU_ASSERT(cudaDeviceSynchronize() == cudaSuccess);
            ASSERT_OK(weft_session_run(session, &input, 1, &output, 1));
            CU_ASSERT(cudaMemcpy(x, to, sizeof x, cudaMemcpyDeviceToHost) == cudaSuccess);
            expect_multiple(&host, 2 * (float)run);
            CU_ASSERT(cudaMemcpy(from, x, sizeof x, cudaMemcpyHostToDevice) == cudaSuccess);
        }
        weft_session_free(session);
    }
    weft_session *session = test_session(model, WEFT_NAMES("devices", "cpu"));
    ASSERT_FAILS(weft_session_run(session, &input, 1, &output, 1), "the session does not use");
    weft_session_free(session);
    session = test_session(model, settings[0]);
    ASSERT_FAILS(weft_session_run(session, &input, 1, &(weft_binding){"y", input.tensor}, 1),
                 "output 'y' overlaps input 'x'");
    weft_session_free(session);
    weft_tensor_free(&input.tensor);
    weft_tensor_free(&output.tensor);
    CU_ASSERT(cudaFree(from) == cudaSuccess && cudaFree(to) == cudaSuccess);
    weft_model_free(model);
}
#endif

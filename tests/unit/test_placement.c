/* Sessions on several kinds of worker, what the recorder says of them, and measured times. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "sched/engine/perfmodel.h"
#include "sched/machine/cost.h"
#include "tests/support/model_text.h"

enum { ROWS = 6, WIDTH = 1000 };

typedef struct recorded_rig {
    weft_model *model;
    weft_recorder *recorder;
    weft_session *session;
} recorded_rig;

/* y = x + w, where w[j] = j. */
static weft_model *shift_model(void)
{
    float w[WIDTH];
    for (int i = 0; i < WIDTH; i++)
        w[i] = (float)i;
    weft_model *model = text_model("", "");
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "x", WEFT_FLOAT32, NULL);
    weft_graph_constant(graph, "w", &(weft_tensor){WEFT_FLOAT32, *SHAPE(WIDTH), w});
    text_nodes(graph, "y=Add(x,w)");
    weft_graph_output(graph, "y", WEFT_FLOAT32, NULL);
    return model;
}

static weft_error *rig_open(recorded_rig *rig, weft_model *model, const char *devices)
{
    *rig = (recorded_rig){model};
    weft_options options = options_default();
    options.tile = 2;
    ASSERT_OK(weft_options_set(&options, "devices", devices));
    ASSERT_OK(weft_recorder_create(NULL, &rig->recorder));
    weft_options_record(&options, rig->recorder);
    return weft_session_create(model, &options, &rig->session);
}

static void rig_close(recorded_rig *rig)
{
    weft_session_free(rig->session);
    weft_recorder_free(rig->recorder);
    weft_model_free(rig->model);
}

static void run_shift(const recorded_rig *rig, int64_t rows)
{
    static float x[ROWS * WIDTH], y[ROWS * WIDTH];
    for (size_t i = 0; i < COUNT_OF(x); i++)
        x[i] = (float)test_random_int(0, 99);
    weft_binding input = {"x", {WEFT_FLOAT32, *SHAPE(rows, WIDTH), x}};
    weft_binding output = {"y", {WEFT_FLOAT32, *SHAPE(rows, WIDTH), y}};
    ASSERT_OK(weft_session_run(rig->session, &input, 1, &output, 1));
    for (int64_t i = 0; i < rows * WIDTH; i++)
        CU_ASSERT_FATAL(y[i] == x[i] + (float)(i % WIDTH));
}

static int64_t tasks_of(const recorded_rig *rig, const char *kind)
{
    int64_t tasks = 0;
    weft_worker_time worker;
    for (size_t i = 0; weft_recorder_worker_at(rig->recorder, i, &worker); i++)
        tasks += strcmp(worker.kind, kind) ? 0 : worker.tasks;
    return tasks;
}

static void check_weights_stay(const char *kind)
{
    recorded_rig rig;
    ASSERT_OK(rig_open(&rig, shift_model(), kind));
    int64_t row_bytes = WIDTH * sizeof(float), rows = 0;
    for (int64_t run = 0; run < 4; run++) {
        rows += ROWS - run % 2;
        run_shift(&rig, ROWS - run % 2);
    }
    CU_ASSERT_EQUAL(weft_session_counter(rig.session, "plans"), 2);
    CU_ASSERT_EQUAL(tasks_of(&rig, "cpu"), 0);
    /* Each row goes out and comes back, and w goes once for both plans. More devices need more. */
    weft_worker_time second;
    int64_t moved = weft_session_counter(rig.session, "bytes_moved");
    int64_t least = (2 * rows + 1) * row_bytes;
    CU_ASSERT(weft_recorder_worker_at(rig.recorder, 1, &second) ? moved >= least : moved == least);
    CU_ASSERT_EQUAL(weft_recorder_totals(rig.recorder).bytes_moved, moved);
    rig_close(&rig);
}

static void check_cpu_session_keeps_off(void)
{
    recorded_rig rig;
    ASSERT_OK(rig_open(&rig, shift_model(), "cpu"));
    run_shift(&rig, ROWS);
    CU_ASSERT_EQUAL(tasks_of(&rig, "cpu"), weft_session_counter(rig.session, "tasks"));
    CU_ASSERT_EQUAL(weft_session_counter(rig.session, "bytes_moved"), 0);
    rig_close(&rig);
}

static void check_errors_come_back(const char *kind)
{
    weft_model *model = text_model("", "");
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "x", WEFT_FLOAT32, "3");
    weft_graph_input(graph, "at", WEFT_INT64, "4");
    weft_node_set_name(text_nodes(graph, "y=Gather(x,at)"), "lookup");
    weft_graph_output(graph, "y", WEFT_FLOAT32, "4");
    recorded_rig rig;
    ASSERT_OK(rig_open(&rig, model, kind));
    float x[] = {10, 20, 30}, y[4];
    int64_t at[] = {2, 0, 1, 3};
    weft_binding inputs[] = {{"x", {WEFT_FLOAT32, *SHAPE(3), x}},
                             {"at", {WEFT_INT64, *SHAPE(4), at}}};
    weft_binding output = {"y", {WEFT_FLOAT32, *SHAPE(4), y}};
    ASSERT_FAILS(weft_session_run(rig.session, inputs, 2, &output, 1),
                 "node 'lookup' (Gather): index 3");
    at[3] = -1;
    ASSERT_OK(weft_session_run(rig.session, inputs, 2, &output, 1));
    CU_ASSERT(y[0] == 30 && y[1] == 10 && y[2] == 20 && y[3] == 30);
    CU_ASSERT_EQUAL(tasks_of(&rig, "cpu"), 0);
    rig_close(&rig);
}

static void check_sessions(const char *kind)
{
    test_hold_device(kind);
    check_weights_stay(kind);
    check_cpu_session_keeps_off();
    check_errors_come_back(kind);
}

TEST_ALONE(devices, opencl_sessions)
{
    check_sessions("opencl");
}

TEST_ALONE(devices, cuda_sessions)
{
    check_sessions("cuda");
}

static accelerator *opencl_device(void)
{
    const accelerator *device = accelerator_at(DEVICE_OPENCL, 0);
    if (!device)
        SKIP("there is no OpenCL device");
    return (accelerator *)device;
}

TEST_ALONE(devices, a_missing_type_goes_to_the_cpu_or_is_named)
{
    opencl_device()->types &= ~DTYPE_BIT(WEFT_FLOAT32);
    recorded_rig rig;
    ASSERT_OK(rig_open(&rig, shift_model(), "opencl"));
    weft_binding input = {"x", {WEFT_FLOAT32, *SHAPE(ROWS, WIDTH)}};
    ASSERT_FAILS(weft_session_prepare(rig.session, &input, 1),
                 "node 'y' (Add): no kernel runs map on float32 on opencl");
    rig_close(&rig);
    ASSERT_OK(rig_open(&rig, shift_model(), "cpu,opencl"));
    run_shift(&rig, ROWS);
    CU_ASSERT_EQUAL(tasks_of(&rig, "opencl"), 0);
    rig_close(&rig);
}

TEST_ALONE(devices, the_caller_stands_in_for_missing_cpu_workers)
{
    (void)opencl_device();
    recorded_rig first, second;
    ASSERT_OK(rig_open(&first, shift_model(), "opencl"));
    run_shift(&first, ROWS);
    ASSERT_OK(rig_open(&second, shift_model(), "cpu"));
    run_shift(&second, ROWS);
    CU_ASSERT(tasks_of(&second, "cpu") > 0 && tasks_of(&second, "opencl") == 0);
    rig_close(&first);
    rig_close(&second);
    /* StarPU has stopped, and starts again with the workers that are now wanted. */
    ASSERT_OK(rig_open(&first, shift_model(), "cpu,opencl"));
    run_shift(&first, ROWS);
    CU_ASSERT(weft_session_counter(first.session, "tasks") > 0 && tasks_of(&first, "opencl") > 0);
    rig_close(&first);
}

TEST_ALONE(devices, a_late_wish_for_opencl_is_explained)
{
    if (!device_kind_is_usable(DEVICE_OPENCL))
        SKIP("this build has no OpenCL");
    test_hold_device("cpu");
    recorded_rig rig;
    weft_error *error = rig_open(&rig, shift_model(), "opencl");
    rig_close(&rig);
    if (!error)
        SKIP("the user's settings keep OpenCL's drivers in sight");
    ASSERT_FAILS(error, "name opencl in the first session");
}

TEST(devices, a_gpu_is_expected_to_be_faster_and_an_emulated_device_slower)
{
    load product = {.product_flops = 2e10, .bytes = 5e7, .calls = 1};
    accelerator device = {DEVICE_CUDA, .unit_count = 100, .gigahertz = 1.5, .float64_slowdown = 2};
    double on_gpu = load_time_on(product, &device, 1);
    CU_ASSERT(on_gpu < load_work(product) / 50);
    load tiny = {.other_flops = 100, .bytes = 400, .calls = 1};
    CU_ASSERT(load_time_on(tiny, &device, 1) > load_work(tiny));
    device = (accelerator){DEVICE_OPENCL, .is_cpu = true, .unit_count = 1, .gigahertz = 3};
    CU_ASSERT(load_time_on(product, &device, 1) > 5 * load_work(product));
}

/* Reopens the performance model, and gives what it then knows of the key. */
static double stored_ratio(const char *path, digest key)
{
    perfmodel_open(path);
    double ratio = perfmodel_ratio(key);
    perfmodel_close();
    return ratio;
}

TEST_ALONE(perfmodel, is_kept_and_survives_damage)
{
    const char *path = test_path("times");
    digest key = digest_of_text("task");
    perfmodel_open(path);
    CU_ASSERT_EQUAL(perfmodel_ratio(key), 0);
    perfmodel_add(key, 100, 300);
    perfmodel_close();
    CU_ASSERT_EQUAL(stored_ratio(path, key), 3);
    CU_ASSERT_EQUAL(stored_ratio(path, digest_of_text("other")), 0);

    FILE *file = fopen(path, "r+e");
    CU_ASSERT_FATAL(file && !fseek(file, sizeof key + 1, SEEK_SET) && fputc(1, file) == 1);
    CU_ASSERT_EQUAL(fclose(file), 0);
    CU_ASSERT_EQUAL(stored_ratio(path, key), 0);
    for (off_t size = 40; size >= 0; size -= 8) {
        CU_ASSERT_EQUAL(truncate(path, size), 0);
        CU_ASSERT_EQUAL(stored_ratio(path, key), 0);
    }
}

TEST_ALONE(perfmodel, follows_measurements_but_not_one_outlier)
{
    digest key = digest_of_text("task");
    perfmodel_open(test_path("no/such/folder"));
    perfmodel_add(key, 100, 100);
    perfmodel_add(key, 100, 1e9);
    CU_ASSERT(perfmodel_ratio(key) < 3);
    for (int i = 0; i < 30; i++)
        perfmodel_add(key, 100, 50);
    CU_ASSERT(fabs(perfmodel_ratio(key) - 0.5) < 0.01);
    perfmodel_close();
}

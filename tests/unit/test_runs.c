/* Runs that overlap, that go on in the background, that are cancelled, or use a host's handles. */
#include <math.h>
#include <pthread.h>
#include <starpu.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/shape.h"
#include "tests/support/model_text.h"

/* Only a test that has hung waits this long. */
enum { HANG_SECONDS = 240, LENGTH = 64, CALLERS = 4 };

/* The counting model gives y = x + n, in n iterations. With this n, only a cancellation ends it. */
#define ENDLESS INT64_MAX

static weft_model *counting_model(void)
{
    weft_model *model = text_model("", "");
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "x", WEFT_FLOAT32, NULL);
    weft_graph_input(graph, "n", WEFT_INT64, "");
    weft_graph_output(graph, "y", WEFT_FLOAT32, NULL);
    text_constant(graph, "one", 1);
    weft_node *loop = weft_graph_node(graph, "Loop", WEFT_NAMES("n", "", "x"), WEFT_NAMES("y"));
    text_nodes(text_body(loop, "body", "i,go,old", "go,new"), "new=Add(old,one)");
    return model;
}

typedef struct run_rig {
    weft_model *model;
    weft_session *session;
} run_rig;

/* With a tile, every step is a task. */
static run_rig rig_of(weft_model *model, const char *concurrent_runs, const char *tile)
{
    (void)alarm(HANG_SECONDS);
    return (run_rig){
        model, test_session(model, WEFT_NAMES("concurrent-runs", concurrent_runs, "tile", tile))};
}

static void rig_free(run_rig rig)
{
    weft_session_free(rig.session);
    weft_model_free(rig.model);
    (void)alarm(0);
}

/* One run of the counting model, from zeros. */
typedef struct count {
    float x[LENGTH], y[LENGTH];
    int64_t n;
    weft_binding inputs[2], output;
    weft_run *run;
    atomic_int end_count;
    weft_code end_code;
} count;

static void note_end(const weft_error *error, void *context)
{
    count *count = context;
    count->end_code = weft_error_code(error);
    count->end_count++;
}

static weft_request count_request(count *count, int64_t n)
{
    *count = (struct count){.n = n,
                            .inputs = {{"x", {WEFT_FLOAT32, *SHAPE(LENGTH), count->x}},
                                       {"n", {WEFT_INT64, {0}, &count->n}}},
                            .output = {"y", {WEFT_FLOAT32, *SHAPE(LENGTH), count->y}}};
    return (weft_request){count->inputs, 2, &count->output, 1, .on_end = note_end, count};
}

static void count_start(run_rig rig, count *count, int64_t n)
{
    weft_request request = count_request(count, n);
    ASSERT_OK(weft_session_start(rig.session, &request, &count->run));
}

static void expect_end(count *count, weft_code code)
{
    weft_error *error = weft_run_finish(count->run);
    CU_ASSERT_EQUAL(weft_error_code(error), code);
    CU_ASSERT(count->end_count == 1 && count->end_code == code);
    CU_ASSERT(error || count->y[LENGTH - 1] == (float)count->n);
    weft_error_free(error);
}

TEST(runs, many_are_started_and_finished_in_any_order)
{
    run_rig rig = rig_of(counting_model(), "3", "32");
    static count counts[12];
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        count_start(rig, &counts[i], (int64_t)i);
    for (size_t i = COUNT_OF(counts); i-- > 0;)
        expect_end(&counts[i], WEFT_OK);
    CU_ASSERT_EQUAL(weft_session_counter(rig.session, "tasks"), 2 * 66);

    weft_request request = count_request(counts, 1);
    counts->inputs[1].name = "m";
    ASSERT_OK(weft_session_start(rig.session, &request, &counts->run));
    expect_end(counts, WEFT_INVALID);
    request.reserved[0] = 1;
    ASSERT_FAILS(weft_session_start(rig.session, &request, &counts->run), "later weft");
    rig_free(rig);
}

TEST(runs, one_passes_an_endless_one_which_is_then_cancelled)
{
    static const char *const tiles[] = {NULL, "32"};
    for (size_t i = 0; i < COUNT_OF(tiles); i++) {
        run_rig rig = rig_of(counting_model(), "2", tiles[i]);
        count endless, brief;
        count_start(rig, &endless, ENDLESS);
        count_start(rig, &brief, 3);
        expect_end(&brief, WEFT_OK);
        CU_ASSERT(!weft_run_wait(endless.run, 0.01));
        weft_run_cancel(endless.run);
        expect_end(&endless, WEFT_CANCELLED);
        count_start(rig, &brief, 4);
        CU_ASSERT(weft_run_wait(brief.run, INFINITY));
        weft_run_cancel(brief.run);
        expect_end(&brief, WEFT_OK);
        rig_free(rig);
    }
}

TEST(runs, a_waiting_one_is_cancelled_alone_and_the_rest_with_their_session)
{
    run_rig rig = rig_of(counting_model(), "1", NULL);
    count counts[3];
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        count_start(rig, &counts[i], ENDLESS);
    weft_run_cancel(counts[1].run);
    expect_end(&counts[1], WEFT_CANCELLED);
    CU_ASSERT(!weft_run_wait(counts[0].run, 0));
    rig_free(rig);
    expect_end(&counts[0], WEFT_CANCELLED);
    expect_end(&counts[2], WEFT_CANCELLED);
}

TEST(runs, a_cancellation_at_any_moment_spares_the_next_run)
{
    run_rig rig = rig_of(counting_model(), "1", NULL);
    for (int i = 0; i < 200; i++) {
        count first, second;
        count_start(rig, &first, 20);
        count_start(rig, &second, 2);
        weft_run_wait(first.run, test_random_real(0, 2e-4));
        weft_run_cancel(first.run);
        weft_run_wait(first.run, INFINITY);
        CU_ASSERT(first.end_code == WEFT_OK || first.end_code == WEFT_CANCELLED);
        expect_end(&first, first.end_code);
        expect_end(&second, WEFT_OK);
    }
    rig_free(rig);
}

typedef struct caller_thread {
    weft_session *session;
    pthread_t thread;
    int64_t number;
    weft_error *error;
    int wrong_count;
    atomic_bool has_returned;
} caller_thread;

static void *count_without_end(void *argument)
{
    caller_thread *caller = argument;
    count count;
    count_request(&count, ENDLESS);
    count.output.tensor.data = NULL;
    caller->error = weft_session_run(caller->session, count.inputs, 2, &count.output, 1);
    caller->wrong_count = count.output.tensor.data != NULL;
    caller->has_returned = true;
    return NULL;
}

TEST(runs, another_thread_cancels_a_caller_that_waits)
{
    run_rig rig = rig_of(counting_model(), "1", NULL);
    caller_thread caller = {rig.session};
    CU_ASSERT_FATAL(!pthread_create(&caller.thread, NULL, count_without_end, &caller));
    while (!caller.has_returned) {
        (void)usleep(2000);
        weft_session_cancel(rig.session);
    }
    pthread_join(caller.thread, NULL);
    ASSERT_FAILS(caller.error, "the run was cancelled");
    CU_ASSERT_EQUAL(caller.wrong_count, 0);
    rig_free(rig);
}

/* y = x w, where w is all ones. */
static weft_model *product_model(void)
{
    static float ones[LENGTH * LENGTH];
    for (size_t i = 0; i < COUNT_OF(ones); i++)
        ones[i] = 1;
    weft_model *model = text_model("", "");
    weft_graph *graph = weft_model_graph(model);
    weft_graph_input(graph, "x", WEFT_FLOAT32, "n,64");
    weft_graph_output(graph, "y", WEFT_FLOAT32, "n,64");
    weft_graph_constant(graph, "ones", &(weft_tensor){WEFT_FLOAT32, *SHAPE(LENGTH, LENGTH), ones});
    text_nodes(graph, "w=Abs(ones) y=MatMul(x,w)");
    return model;
}

static void *multiply_often(void *argument)
{
    caller_thread *caller = argument;
    float x[4 * LENGTH], y[4 * LENGTH];
    for (size_t i = 0; i < COUNT_OF(x); i++)
        x[i] = (float)caller->number;
    for (int64_t i = 0; i < 12 && !caller->error; i++) {
        weft_shape shape = *SHAPE(2 + 2 * (i % 2), LENGTH);
        y[LENGTH] = -1;
        caller->error =
            weft_session_run(caller->session, &(weft_binding){"x", {WEFT_FLOAT32, shape, x}}, 1,
                             &(weft_binding){"y", {WEFT_FLOAT32, shape, y}}, 1);
        caller->wrong_count += y[LENGTH] != LENGTH * x[0];
    }
    return NULL;
}

TEST(runs, callers_share_a_session_and_one_copy_of_its_weights)
{
    int64_t weight_bytes[2] = {0};
    for (size_t overlaps = 0; overlaps < 2; overlaps++) {
        run_rig rig = rig_of(product_model(), overlaps ? "3" : "1", "2");
        caller_thread callers[CALLERS];
        for (int i = 0; i < CALLERS; i++) {
            callers[i] = (caller_thread){rig.session, .number = i + 1};
            CU_ASSERT_FATAL(!pthread_create(&callers[i].thread, NULL, multiply_often, &callers[i]));
        }
        for (int i = 0; i < CALLERS; i++)
            pthread_join(callers[i].thread, NULL);
        for (int i = 0; i < CALLERS; i++) {
            ASSERT_OK(callers[i].error);
            CU_ASSERT_EQUAL(callers[i].wrong_count, 0);
        }
        weight_bytes[overlaps] = weft_session_counter(rig.session, "weight_bytes");
        rig_free(rig);
    }
    CU_ASSERT(weight_bytes[0] > 0 && weight_bytes[1] == weight_bytes[0]);
}

TEST(runs, random_numbers_follow_the_order_of_starting)
{
    enum { RUNS = 8 };
    float drawn[2][RUNS];
    for (size_t overlaps = 0; overlaps < 2; overlaps++) {
        weft_model *model = text_model("x", "y");
        weft_node_set_float(text_nodes(weft_model_graph(model), "y=RandomUniformLike(x)"), "seed",
                            1);
        run_rig rig = rig_of(model, overlaps ? "4" : "1", NULL);
        weft_binding x = {"x", {WEFT_FLOAT32, {0}, &(float){0}}}, y[RUNS];
        weft_run *runs[RUNS];
        for (int i = 0; i < RUNS; i++) {
            y[i] = (weft_binding){"y", {WEFT_FLOAT32, {0}, &drawn[overlaps][i]}};
            ASSERT_OK(weft_session_start(rig.session, &(weft_request){&x, 1, &y[i], 1}, &runs[i]));
        }
        for (int i = 0; i < RUNS; i++)
            ASSERT_OK(weft_run_finish(runs[i]));
        rig_free(rig);
    }
    for (int i = 1; i < RUNS; i++)
        CU_ASSERT(drawn[0][i] == drawn[1][i] && drawn[0][i] != drawn[0][i - 1]);
}

/* A host program's handles */

static bool is_host;

/* StarPU 1.3.10 loses 48 bytes for each handle that a task has had to wait for someone to release,
 * with or without weft. NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__attribute__((visibility("default"))) int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void)
{
    return is_host;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void start_as_host(void)
{
    const char *const settings[][2] = {{"STARPU_SILENT", "1"},
                                       {"STARPU_NCPU", "2"},
                                       {"STARPU_NCUDA", "0"},
                                       {"STARPU_WORKERS_NOBIND", "1"},
                                       {"STARPU_SCHED", "dmda"},
                                       {"STARPU_PERF_MODEL_DIR", test_folder()},
                                       {"OCL_ICD_VENDORS", test_folder()},
                                       {"HWLOC_PLUGINS_PATH", ""}};
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        (void)setenv(settings[i][0], settings[i][1], true);
    is_host = true;
    CU_ASSERT_FATAL(starpu_init(NULL) == 0);
}

static void double_elements(void *buffers[], void *unused)
{
    (void)unused;
    float *x = (float *)STARPU_VECTOR_GET_PTR(buffers[0]); /* NOLINT(performance-no-int-to-ptr) */
    for (size_t i = 0; i < STARPU_VECTOR_GET_NX(buffers[0]); i++)
        x[i] *= 2;
}

static void submit_doubling(starpu_data_handle_t handle)
{
    static struct starpu_codelet codelet = {
        .cpu_funcs = {double_elements}, .nbuffers = 1, .modes = {STARPU_RW}};
    CU_ASSERT_FATAL(!starpu_task_insert(&codelet, STARPU_RW, handle, 0));
}

static starpu_data_handle_t vector_handle(float *elements, uint32_t count)
{
    starpu_data_handle_t handle = NULL;
    starpu_vector_data_register(&handle, elements ? STARPU_MAIN_RAM : -1, (uintptr_t)elements,
                                count, sizeof *elements);
    return handle;
}

/* `handles` has x, NULL for n, and y. */
static weft_error *start_on(run_rig rig, count *count, int64_t n, void *const *handles)
{
    weft_request request = count_request(count, n);
    count->inputs[0].tensor.data = NULL;
    request.input_handles = handles;
    request.output_handles = handles + 2;
    return weft_session_start(rig.session, &request, &count->run);
}

TEST_ALONE(runs, take_their_turn_among_the_tasks_of_a_host)
{
    run_rig rig = rig_of(counting_model(), "1", "32");
    float x[LENGTH] = {[LENGTH - 1] = 1};
    start_as_host();
    starpu_data_handle_t first = vector_handle(x, LENGTH), second = vector_handle(NULL, LENGTH);
    count there, back, plain;
    /* Nothing below can begin, and so nothing below may wait, until this is released. */
    CU_ASSERT_FATAL(!starpu_data_acquire(first, STARPU_RW));
    submit_doubling(first);
    ASSERT_OK(start_on(rig, &there, 3, (void *[]){first, NULL, second}));
    submit_doubling(second);
    submit_doubling(first);
    ASSERT_OK(start_on(rig, &back, 4, (void *[]){second, NULL, first}));
    submit_doubling(first);
    count_start(rig, &plain, 2);
    expect_end(&plain, WEFT_OK);
    CU_ASSERT(!weft_run_wait(there.run, 0));

    starpu_data_release(first);
    starpu_data_unregister(first);
    starpu_data_unregister(second);
    CU_ASSERT_EQUAL(x[LENGTH - 1], ((1 * 2 + 3) * 2 + 4) * 2);
    ASSERT_OK(weft_run_finish(there.run));
    ASSERT_OK(weft_run_finish(back.run));
    rig_free(rig);
    starpu_shutdown();
}

TEST_ALONE(runs, wrong_handles_are_refused_and_a_failed_run_releases_its_own)
{
    run_rig rig = rig_of(counting_model(), "1", NULL);
    float x[2 * LENGTH] = {0};
    start_as_host();
    starpu_data_handle_t good = vector_handle(x, LENGTH), small = vector_handle(NULL, 3), gapped;
    starpu_matrix_data_register(&gapped, STARPU_MAIN_RAM, (uintptr_t)x, 16, 8, 8, sizeof *x);
    count count;
    ASSERT_FAILS(start_on(rig, &count, 1, (void *[]){good, NULL, small}),
                 "output 'y': expected a handle of 256 bytes for float32 [64], got one of 12");
    ASSERT_FAILS(start_on(rig, &count, 1, (void *[]){good, NULL, good}), "another input or output");
    ASSERT_OK(start_on(rig, &count, 1, (void *[]){gapped, NULL, NULL}));
    ASSERT_FAILS(weft_run_finish(count.run), "input 'x': its handle has gaps");
    ASSERT_OK(start_on(rig, &count, ENDLESS, (void *[]){good, NULL, NULL}));
    weft_run_cancel(count.run);
    expect_end(&count, WEFT_CANCELLED);
    ASSERT_OK(start_on(rig, &count, 5, (void *[]){good, NULL, NULL}));
    expect_end(&count, WEFT_OK);

    starpu_data_partition(good, &(struct starpu_data_filter){starpu_vector_filter_block, 2});
    ASSERT_FAILS(start_on(rig, &count, 1, (void *[]){good, NULL, NULL}), "partitioned");
    starpu_data_unpartition(good, STARPU_MAIN_RAM);
    starpu_data_unregister(good);
    starpu_data_unregister(small);
    starpu_data_unregister(gapped);
    rig_free(rig);
    starpu_shutdown();
}

/* Batch jobs and outputs in files, as a C caller sees them. */
#include <sys/stat.h>
#include <unistd.h>

#include "src/batch/pipeline.h"
#include "tests/support/model_text.h"

enum { ROWS = 100, BATCH = 7 };

static weft_model *negating_model(void)
{
    weft_model *model = text_model("", "y");
    weft_graph_input(weft_model_graph(model), "x", WEFT_FLOAT32, "n");
    text_nodes(weft_model_graph(model), "y=Neg(x)");
    return model;
}

static weft_binding counting_input(weft_dtype dtype, int64_t rows)
{
    weft_binding x = {"x", {dtype, *SHAPE(rows)}};
    ASSERT_OK(weft_tensor_allocate(&x.tensor));
    for (int64_t i = 0; i < rows; i++)
        weft_tensor_set(&x.tensor, i, (double)i);
    return x;
}

static void expect_negated(const char *path, int64_t rows)
{
    weft_tensor y;
    ASSERT_OK(weft_tensor_load(path, &y));
    CU_ASSERT_FATAL(y.dtype == WEFT_FLOAT32 && shape_equal(&y.shape, SHAPE(rows)));
    int64_t wrong = 0;
    for (int64_t i = 0; i < rows; i++)
        wrong += weft_tensor_get(&y, i) != (double)-i;
    CU_ASSERT_EQUAL(wrong, 0);
    weft_tensor_free(&y);
}

static bool allow_batches(const weft_batch_progress *progress, void *left)
{
    return progress->is_checking || (*(int *)left)-- > 0;
}

TEST(batch, the_option_streams_a_run_in_memory)
{
    weft_model *model = negating_model();
    text_nodes(weft_model_graph(model), "total=Size(x)");
    weft_graph_output(weft_model_graph(model), "total", WEFT_UNDEFINED, NULL);
    weft_session *session = test_session(model, WEFT_NAMES("batch", "7"));
    weft_binding x = counting_input(WEFT_FLOAT32, ROWS);
    float y[ROWS];
    weft_binding outputs[] = {{"total"}, {"y", {WEFT_FLOAT32, *SHAPE(ROWS - 1), y}}};
    ASSERT_FAILS(weft_session_run(session, &x, 1, outputs, 2), "a buffer for float32 [100]");
    CU_ASSERT_PTR_NULL(outputs[0].tensor.data);

    outputs[1].tensor.shape.dims[0] = ROWS;
    ASSERT_OK(weft_session_run(session, &x, 1, outputs, 2));
    for (int i = 0; i < ROWS; i++)
        CU_ASSERT_EQUAL(y[i], (float)-i);
    CU_ASSERT_FATAL(shape_equal(&outputs[0].tensor.shape, SHAPE(ROWS / BATCH + 1)));
    for (int i = 0; i <= ROWS / BATCH; i++)
        CU_ASSERT_EQUAL(weft_tensor_get(&outputs[0].tensor, i),
                        i < ROWS / BATCH ? BATCH : ROWS % BATCH);
    weft_tensor_free(&outputs[0].tensor);
    weft_tensor_free(&x.tensor);
    weft_session_free(session);
    weft_model_free(model);
}

TEST(batch, a_job_that_is_stopped_again_and_again_ends_right)
{
    weft_model *model = negating_model();
    weft_binding x = counting_input(WEFT_FLOAT64, ROWS);
    const char *path = test_path("y.npy");
    int left = 0;
    weft_batch_job job = {BATCH,         &x,   1, WEFT_NAMES("y"), &path, 1, test_path("job"),
                          allow_batches, &left};
    weft_batch_progress reached = {0};
    for (int64_t batches = 4; !reached.is_complete; batches += 3) {
        int64_t before = reached.done;
        CU_ASSERT(access(path, F_OK));
        left = 3;
        ASSERT_OK(weft_batch_run(model, NULL, &job, &reached));
        CU_ASSERT_EQUAL(reached.resumed, before);
        CU_ASSERT_EQUAL_FATAL(reached.done, min_int(batches * BATCH, ROWS));
    }
    expect_negated(path, ROWS);
    CU_ASSERT(access(job.state, F_OK));
    weft_tensor_free(&x.tensor);
    weft_model_free(model);
}

TEST(batch, outputs_that_cannot_take_their_names_are_kept)
{
    weft_model *model = negating_model();
    weft_binding x = counting_input(WEFT_FLOAT32, ROWS);
    const char *paths[] = {test_path("y.npy"), test_path("later/y.npy")};
    weft_batch_job job = {BATCH, &x, 1, WEFT_NAMES("y", "y"), paths, 2, test_path("job")};
    weft_batch_progress reached;
    ASSERT_FAILS(weft_batch_run(model, NULL, &job, &reached), "later/y.npy: cannot write");
    CU_ASSERT(access(paths[0], F_OK));
    CU_ASSERT_FALSE(mkdir(test_path("later"), 0777));
    ASSERT_OK(weft_batch_run(model, NULL, &job, &reached));
    CU_ASSERT_EQUAL(reached.resumed, ROWS);
    expect_negated(paths[0], ROWS);
    expect_negated(paths[1], ROWS);
    weft_tensor_free(&x.tensor);
    weft_model_free(model);
}

TEST(batch, a_job_from_a_later_header_is_refused)
{
    weft_model *model = negating_model();
    weft_binding x = counting_input(WEFT_FLOAT32, ROWS);
    const char *path = test_path("y.npy");
    weft_batch_job job = {BATCH, &x, 1, WEFT_NAMES("y"), &path, 1, test_path("job")};
    weft_batch_progress reached;
    job.reserved[0] = 1;
    ASSERT_FAILS(weft_batch_run(model, NULL, &job, &reached), "later weft");
    CU_ASSERT(access(job.state, F_OK));
    weft_tensor_free(&x.tensor);
    weft_model_free(model);
}

TEST(batch, a_large_output_is_a_file_that_can_be_saved_twice)
{
    enum { LENGTH = 1 << 18 };
    weft_model *model = negating_model();
    weft_session *session =
        test_session(model, WEFT_NAMES("memory-limit", "512K", "output-folder", test_folder()));
    weft_binding x = counting_input(WEFT_FLOAT32, LENGTH), y = {"y"};
    ASSERT_OK(weft_session_run(session, &x, 1, &y, 1));
    weft_session_free(session);
    ASSERT_OK(weft_tensor_save(test_path("named.npy"), &y.tensor));
    ASSERT_OK(weft_tensor_save(test_path("copied.npy"), &y.tensor));
    weft_tensor_free(&y.tensor);
    expect_negated(test_path("named.npy"), LENGTH);
    expect_negated(test_path("copied.npy"), LENGTH);
    weft_tensor_free(&x.tensor);
    weft_model_free(model);
}

/* Each step checks that the item in its place is the next, and that the step before has had it. */
typedef struct relay {
    int items[PIPELINE_DEPTH], counts[PIPELINE_DEPTH];
    int failing_step, failing_item;
} relay;

static weft_error *pass(relay *relay, int step, size_t place, bool *is_over)
{
    int item = relay->counts[step];
    *is_over = item == ROWS;
    if (step == relay->failing_step && item == relay->failing_item)
        return error_new(WEFT_IO, "as planned");
    if (step != STEP_READ && relay->items[place] != PIPELINE_DEPTH * item + step - 1)
        return error_new(WEFT_INVALID, "out of order");
    relay->items[place] = PIPELINE_DEPTH * item + step;
    relay->counts[step] += !*is_over;
    return NULL;
}

static weft_error *pass_first(void *relay, size_t place, bool *is_over)
{
    return pass(relay, STEP_READ, place, is_over);
}

static weft_error *pass_second(void *relay, size_t place, bool *is_over)
{
    return pass(relay, STEP_WORK, place, is_over);
}

static weft_error *pass_third(void *relay, size_t place, bool *is_over)
{
    return pass(relay, STEP_WRITE, place, is_over);
}

TEST(batch, a_failed_step_loses_no_earlier_item)
{
    pipeline_function *const steps[] = {pass_first, pass_second, pass_third};
    for (int round = 0; round < 30; round++) {
        relay relay = {.failing_step = round % PIPELINE_DEPTH,
                       .failing_item = round / PIPELINE_DEPTH};
        ASSERT_FAILS(pipeline_run(steps, &relay), "as planned");
        CU_ASSERT_EQUAL(relay.counts[STEP_WRITE], relay.failing_item);
    }
}

/* Many runs over shapes that keep changing, with errors among them: in turn, to look for growth,
 * and from several threads, for ThreadSanitizer. WEFT_TEST_SOAK=N makes N times as many. */
#include <inttypes.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/model_text.h"

enum { RANK = 3, LONGEST = 48, MOST_ELEMENTS = LONGEST * LONGEST * LONGEST, CALLERS = 4 };

typedef struct run_series {
    weft_session *session;
    uint64_t seed;
    int64_t runs, longest;
    int64_t errors, surprises;
} run_series;

static float ones[MOST_ELEMENTS];

/* y is the sum of x[index]², whose shape comes from the input's. */
static weft_model *model_with_gradient(void)
{
    weft_model *model = text_model("", "y");
    weft_graph_input(model->graph, "x", WEFT_FLOAT32, "a,b,c");
    weft_graph_input(model->graph, "index", WEFT_INT64, "");
    text_nodes(model->graph, "square=Mul(x,x) plane=Gather(square,index)");
    weft_node_set_int(text_nodes(model->graph, "y=ReduceSum(plane)"), "keepdims", 0);
    ASSERT_OK(weft_grad(model, "y", WEFT_NAMES("x"), NULL));
    for (size_t i = 0; i < COUNT_OF(ones); i++)
        ones[i] = 1;
    return model;
}

static weft_session *tiled_session(const weft_model *model, const char *tile)
{
    return test_session(model, WEFT_NAMES("workers", "4", "tile", tile));
}

/* One run in eight has a fault that a kernel finds, and one a fault that is found before that. */
static void run_once(run_series *series, uint64_t draw)
{
    weft_shape shape = {RANK};
    for (int axis = 0; axis < RANK; axis++, draw /= (uint64_t)series->longest)
        shape.dims[axis] = 1 + (int64_t)(draw % (uint64_t)series->longest);
    weft_code expected = draw % 8 == 0 ? WEFT_NUMERIC : draw % 8 == 1 ? WEFT_INVALID : WEFT_OK;
    int64_t index = expected == WEFT_NUMERIC ? shape.dims[0] : 0;
    weft_binding inputs[] = {{"x", {WEFT_FLOAT32, shape, ones}},
                             {"index", {WEFT_INT64, {0}, &index}}};
    weft_binding outputs[] = {{"y"}, {expected == WEFT_INVALID ? "absent" : "x_grad"}};
    weft_error *error = weft_session_run(series->session, inputs, 2, outputs, 2);
    series->errors += error != NULL;
    series->surprises += weft_error_code(error) != expected;
    if (!error)
        series->surprises +=
            weft_tensor_get(&outputs[0].tensor, 0) != (double)shape_span(&shape, 1, RANK) ||
            weft_tensor_get(&outputs[1].tensor, 0) != 2;
    weft_error_free(error);
    weft_tensor_free(&outputs[0].tensor);
    weft_tensor_free(&outputs[1].tensor);
}

static void *call(void *context)
{
    run_series *series = context;
    for (int64_t run = 0; run < series->runs; run++)
        run_once(series, digest_add((digest){series->seed}, &run, sizeof run).low);
    return NULL;
}

static int64_t scaled(int64_t runs)
{
    const char *soak = getenv("WEFT_TEST_SOAK");
    return runs / (test_quick() ? 4 : 1) * (soak ? max_int(strtol(soak, NULL, 10), 1) : 1);
}

size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

/* The bytes of the process's heap, after runs that always leave the same plans in the cache. */
static int64_t settled_heap(run_series *series)
{
    run_series settling = {series->session, .runs = 200, .longest = LONGEST};
    call(&settling);
    if (__sanitizer_get_current_allocated_bytes)
        return (int64_t)__sanitizer_get_current_allocated_bytes();
    struct mallinfo2 heap = mallinfo2();
    return (int64_t)(heap.uordblks + heap.hblkhd);
}

TEST(endurance, memory_does_not_grow)
{
    /* The buffers that wait in the pools vary with the order in which tasks end. */
    enum { SLACK = 1 << 20 };
    weft_model *model = model_with_gradient();
    run_series series = {tiled_session(model, "1000"), test_random(), scaled(4000) / 4, LONGEST};
    int64_t heaps[4];
    for (size_t i = 0; i < COUNT_OF(heaps); i++, series.seed++) {
        call(&series);
        heaps[i] = settled_heap(&series);
        if (getenv("WEFT_TEST_SOAK"))
            printf("  %" PRId64 " runs, %" PRId64 " errors: %" PRId64 " bytes of heap\n",
                   series.runs * (int64_t)(i + 1), series.errors, heaps[i]);
    }
    CU_ASSERT(series.errors > 0);
    CU_ASSERT_EQUAL(series.surprises, 0);
    CU_ASSERT(weft_session_counter(series.session, "tasks") > 0);
    if (heaps[COUNT_OF(heaps) - 1] > heaps[0] + SLACK)
        FAIL("the heap grew by %" PRId64 " bytes", heaps[COUNT_OF(heaps) - 1] - heaps[0]);
    weft_session_free(series.session);
    weft_model_free(model);
}

/* Two callers share a session, and two have their own. All share the model and the workers. */
TEST(endurance, four_callers)
{
    weft_model *model = model_with_gradient();
    run_series callers[CALLERS];
    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        callers[i] = (run_series){i == 1 ? callers[0].session : tiled_session(model, "4"),
                                  test_random(), scaled(60), 6};
    for (int i = 0; i < CALLERS; i++)
        CU_ASSERT_FATAL(!pthread_create(&threads[i], NULL, call, &callers[i]));
    for (int i = 0; i < CALLERS; i++)
        CU_ASSERT(!pthread_join(threads[i], NULL));
    for (int i = 0; i < CALLERS; i++) {
        CU_ASSERT_EQUAL(callers[i].surprises, 0);
        CU_ASSERT(weft_session_counter(callers[i].session, "tasks") > 0);
        if (i)
            weft_session_free(callers[i].session);
    }
    weft_model_free(model);
}

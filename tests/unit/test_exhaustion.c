/* Runs out of memory at every allocation of a scenario in turn. The step that meets the failure
 * must say so, succeed when it is tried again on the same objects, and leak nothing, which the
 * sanitized build checks at exit. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/probe.h"
#include "tests/support/model_text.h"

enum { ROWS = 4, COLUMNS = 3, QUICK_STRIDE = 7 };

typedef struct scenario {
    const char *path, *tile, *batch, *matrix_path;
    weft_model *model;
    weft_options *options;
    weft_session *session;
    float gradient[ROWS * COLUMNS];
} scenario;

typedef weft_error *job_step(scenario *job);

static const float numbers[ROWS * COLUMNS] = {0.5F, -1, 2, 1, 0.25F, -2, 1.5F, 1, -0.5F, 3, 2, -1};
static const weft_binding x = {"x", {WEFT_FLOAT32, {2, {ROWS, COLUMNS}}, (void *)numbers}};

static weft_error *load(scenario *job)
{
    return weft_model_load(job->path, &job->model);
}

static weft_error *differentiate(scenario *job)
{
    return weft_grad(job->model, "y", WEFT_NAMES("x"), NULL);
}

static weft_error *open_session(scenario *job)
{
    if (!job->options)
        TRY(weft_options_create(&job->options));
    TRY(weft_options_set(job->options, "workers", "4"));
    if (job->tile)
        TRY(weft_options_set(job->options, "tile", job->tile));
    if (job->batch)
        TRY(weft_options_set(job->options, "batch", job->batch));
    return weft_session_create(job->model, job->options, &job->session);
}

static weft_error *run(scenario *job)
{
    weft_binding outputs[] = {{"y"}, {"x_grad", {x.tensor.dtype, x.tensor.shape, job->gradient}}};
    TRY(weft_session_run(job->session, &x, 1, outputs, COUNT_OF(outputs)));
    weft_tensor_free(&outputs[0].tensor);
    return NULL;
}

static weft_error *save(scenario *job)
{
    return weft_model_save(job->model, "/dev/null");
}

static weft_error *export(scenario *job)
{
    return weft_model_export(job->model, &(weft_binding){"x", {x.tensor.dtype, x.tensor.shape}}, 1,
                             "/dev/null");
}

/* Two ranks of two GPUs, so that tiles are cut into parts, copied and sent. */
static weft_error *predict(scenario *job)
{
    weft_gpus gpus;
    TRY(weft_gpus_of_kind("a100", 2, &gpus));
    if (!job->options)
        TRY(weft_options_create(&job->options));
    TRY(weft_options_set(job->options, "devices", "cuda"));
    TRY(weft_options_set(job->options, "tile", job->tile));
    weft_plan_info info;
    weft_rank_forecast ranks[2];
    double seconds = 0;
    TRY(weft_model_simulate(job->model, job->options, &x, 1,
                            &(weft_cluster){COUNT_OF(ranks), 1e11, 1e10, .gpus = &gpus}, &info,
                            ranks, &seconds));
    CU_ASSERT(ranks[1].gpu_launches > 0 && ranks[1].sent_bytes > 0);
    job->gradient[0] = (float)seconds;
    return NULL;
}

static weft_error *write_tensor(scenario *job)
{
    return weft_is_archive(job->path) ? weft_archive_save(job->path, &x, 1)
                                      : weft_tensor_save(job->path, &x.tensor);
}

static weft_error *read_tensor(scenario *job)
{
    weft_binding *archive = NULL;
    size_t count = 0;
    weft_tensor sole = {0};
    TRY(weft_is_archive(job->path) ? weft_archive_load(job->path, &archive, &count)
                                   : weft_tensor_load(job->path, &sole));
    for (int64_t i = 0; i < (int64_t)COUNT_OF(job->gradient); i++)
        job->gradient[i] = (float)weft_tensor_get(archive ? &archive->tensor : &sole, i);
    weft_archive_free(archive, count);
    weft_tensor_free(&sole);
    return NULL;
}

static weft_error *write_matrix(scenario *job)
{
    weft_sparse parts = {WEFT_COO,
                         {WEFT_FLOAT32, *SHAPE(4), (void *)numbers},
                         {WEFT_INT32, *SHAPE(4), (int32_t[]){2, 0, 2, 2}},
                         {WEFT_INT64, *SHAPE(4), (int64_t[]){1, 2, 0, 1}}};
    return weft_tensor_save(job->matrix_path,
                            &(weft_tensor){WEFT_SPARSE, *SHAPE(COLUMNS, COLUMNS), &parts});
}

static weft_error *differentiate_by_matrix(scenario *job)
{
    return weft_grad(job->model, "y", WEFT_NAMES("a"), NULL);
}

static weft_error *run_on_matrix(scenario *job)
{
    weft_binding inputs[] = {x, {"a"}}, gradient = {"a_grad"};
    weft_tensor dense = {0};
    TRY(weft_tensor_load(job->matrix_path, &inputs[1].tensor));
    weft_error *error = weft_session_run(job->session, inputs, COUNT_OF(inputs), &gradient, 1);
    if (!error)
        error = weft_tensor_densify(&gradient.tensor, &dense);
    for (int64_t i = 0; !error && i < weft_tensor_count(&dense); i++)
        job->gradient[i] = (float)weft_tensor_get(&dense, i);
    weft_tensor_free(&dense);
    weft_tensor_free(&gradient.tensor);
    weft_tensor_free(&inputs[1].tensor);
    return error;
}

/* Requests `first` to `last` fail, until a step reports it. Returns how many requests were made. */
static int64_t attempt(scenario *job, job_step *const *steps, int64_t first, int64_t last)
{
    memory_probe *probe = &the_memory_probe;
    probe->requests = 0;
    probe->first_refused = first;
    probe->last_refused = last;
    probe->is_on = true;
    weft_error *error = NULL;
    for (; *steps && !error; steps++) {
        error = (*steps)(job);
        if (weft_error_code(error) != WEFT_MEMORY)
            continue;
        weft_error_free(error);
        probe->last_refused = 0;
        error = (*steps)(job);
    }
    if (error)
        FAIL("requests %" PRId64 " to %" PRId64 ": %s", first, last, weft_error_text(error));
    weft_error_free(error);
    weft_session_free(job->session);
    weft_options_free(job->options);
    weft_model_free(job->model);
    probe->is_on = false;
    return probe->requests;
}

static void exhaust(const scenario *start, job_step *const *steps)
{
    scenario right = *start;
    int64_t count = attempt(&right, steps, 0, 0);
    CU_ASSERT(count > 1);
    if (getenv("WEFT_TEST_VERBOSE"))
        printf("  %s: %" PRId64 " requests\n", test_name(), count);
    for (int64_t first = 1; first <= count; first += test_quick() ? QUICK_STRIDE : 1) {
        /* Memory is short for a moment, or for good, which also fails the making of the message. */
        const int64_t ends[] = {first, INT64_MAX};
        for (size_t i = 0; i < COUNT_OF(ends); i++) {
            scenario job = *start;
            attempt(&job, steps, first, ends[i]);
            for (size_t at = 0; at < COUNT_OF(job.gradient); at++)
                if (job.gradient[at] != right.gradient[at])
                    FAIL("request %" PRId64 " changes element %zu", first, at);
        }
    }
}

static weft_model *start_model(void)
{
    weft_model *model = text_model("", "y");
    weft_graph_input(model->graph, "x", WEFT_FLOAT32, "n,3");
    weft_graph_constant(model->graph, "w",
                        &(weft_tensor){WEFT_FLOAT32, *SHAPE(COLUMNS, COLUMNS), (void *)numbers});
    return model;
}

static const char *layer(void)
{
    weft_model *model = start_model();
    text_nodes(model->graph, "p=MatMul(x,w) s=Softmax(p) y=Mul(s,x)");
    return save_and_free(model, "model.onnx");
}

/* A branch on a computed value inside a loop: several stages, and a tape. */
static const char *loop(void)
{
    weft_model *model = start_model();
    text_constant(model->graph, "zero", 0);
    weft_graph_constant(model->graph, "trips", &(weft_tensor){WEFT_INT64, {0}, &(int64_t){2}});
    weft_node *node = text_nodes(model->graph, "y,rows=Loop(trips,,x)");
    weft_graph *body = text_body(node, "body", "i,c,v", "c,next,sum");
    node = text_nodes(body, "sum=ReduceSum(v) up=Greater(sum,zero) next=If(up)");
    text_nodes(text_body(node, "then_branch", "", "a"), "t=Tanh(v) a=Neg(t)");
    text_nodes(text_body(node, "else_branch", "", "b"), "b=MatMul(v,w)");
    return save_and_free(model, "model.onnx");
}

/* A loop that reads one table, updates another in place, and appends to a sequence. */
static const char *indexing_loop(void)
{
    weft_model *model = start_model();
    weft_graph *graph = model->graph;
    weft_graph_constant(graph, "trips", &(weft_tensor){WEFT_INT64, {0}, &(int64_t){2}});
    weft_graph_constant(graph, "axes", &(weft_tensor){WEFT_INT64, *SHAPE(1), &(int64_t){0}});
    weft_graph_constant(graph, "times", &(weft_tensor){WEFT_INT64, *SHAPE(2), (int64_t[]){32, 1}});
    weft_node *node = text_nodes(graph, "t=Tile(x,times) e=SequenceEmpty() y,z=Loop(trips,,t,e)");
    text_nodes(text_body(node, "body", "i,c,a,l", "c,b,m"),
               "r=Gather(t,i) m=SequenceInsert(l,r) s=SequenceAt(m,i) u=Sin(s) "
               "at=Unsqueeze(i,axes) b=ScatterND(a,at,u)");
    return save_and_free(model, "model.onnx");
}

static job_step *const whole_job[] = {load, differentiate, open_session, run, NULL};

TEST(exhaustion, on_the_callers_thread)
{
    exhaust(&(scenario){layer()}, whole_job);
}

TEST(exhaustion, in_tasks)
{
    exhaust(&(scenario){layer(), "2"}, whole_job);
}

TEST(exhaustion, through_a_loop_and_a_branch)
{
    exhaust(&(scenario){loop()}, whole_job);
}

TEST(exhaustion, through_updates_in_place)
{
    exhaust(&(scenario){indexing_loop()}, whole_job);
}

TEST(exhaustion, following_the_rows_of_batches)
{
    exhaust(&(scenario){layer(), .batch = "2"}, whole_job);
}

TEST(exhaustion, writing_models)
{
    exhaust(&(scenario){layer()}, (job_step *const[]){load, differentiate, save, export, NULL});
}

TEST(exhaustion, predicting_for_gpus)
{
    weft_model *model = start_model();
    text_nodes(model->graph, "p=MatMul(x,w) t=Transpose(p) y=MatMul(p,t)");
    exhaust(&(scenario){save_and_free(model, "model.onnx"), "1"},
            (job_step *const[]){load, predict, NULL});
}

TEST(exhaustion, with_a_sparse_matrix)
{
    weft_model *model = start_model();
    weft_graph_input(model->graph, "a", WEFT_FLOAT32, "3,3");
    text_nodes(model->graph, "y=MatMul(x,a)");
    exhaust(&(scenario){save_and_free(model, "model.onnx"), .matrix_path = test_path("a.npz")},
            (job_step *const[]){write_matrix, load, differentiate_by_matrix, open_session,
                                run_on_matrix, NULL});
}

TEST(exhaustion, tensor_files)
{
    static const char *const names[] = {"a.npy", "a.pb", "a.npz", "a.safetensors"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        exhaust(&(scenario){test_path(names[i])},
                (job_step *const[]){write_tensor, read_tensor, NULL});
}

/* weft-measure WORKLOAD TYPE SIZE DEVICES WORKERS RUNS SECONDS [MODEL.onnx]
 *
 * Prints the median seconds of a run, from host memory to host memory, and then how far the result
 * is from the CPU's. DEVICES and WORKERS may be "default". It makes RUNS runs after a warm-up, or
 * fewer if SECONDS pass first. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"
#include "bench/gpu/networks.h"

enum { MAX_INPUTS = 3, MAX_RUNS = 100, WARM_UP_RUNS = 2 };
/* The items of a batch that are compared: enough to meet each GPU's part. */
enum { SAMPLED_ITEMS = 8 };

typedef struct workload {
    const char *name;
    weft_error *(*create)(weft_dtype dtype, weft_model **model);
    enum { INFERENCE, TRAINING, SQUARE } kind; /* SIZE is a batch, or a square's side */
    size_t output;
} workload;

static const workload workloads[] = {{"resnet50", resnet50_create, INFERENCE},
                                     {"minilm", minilm_create, INFERENCE},
                                     {"training", resnet50_create, TRAINING},
                                     {"stencil", stencil_create, SQUARE, 1},
                                     {"cholesky", cholesky_create, SQUARE}};

typedef struct job {
    const workload *workload;
    weft_model *model;
    int64_t size;
    weft_binding inputs[MAX_INPUTS];
    size_t input_count;
    weft_tensor labels;
} job;

/* A job on one set of devices. It has a session or a trainer. */
typedef struct attempt {
    const job *job;
    weft_session *session;
    weft_trainer *trainer;
    weft_binding output;
    int run_count;
    double losses[2]; /* before and after the first step */
} attempt;

/* Inputs */

static double draw_element(const job *job, const weft_binding *input, int64_t at, uint64_t *random)
{
    /* This matrix is positive definite, as the lower triangle gives it. */
    if (job->workload->create == cholesky_create)
        return at % (job->size + 1) ? random_real(random) / sqrt((double)job->size) : 2;
    if (input->tensor.dtype != WEFT_INT64)
        return random_real(random);
    if (strcmp(input->name, "input_ids") == 0)
        return fabs(random_real(random)) * (VOCABULARY - 1);
    return strcmp(input->name, "attention_mask") == 0;
}

static weft_error *draw_inputs(job *job)
{
    if (weft_model_input_count(job->model) > MAX_INPUTS || !weft_model_output_count(job->model))
        return error_new(WEFT_INVALID, "expected a model with 1 to %d inputs and an output",
                         MAX_INPUTS);
    uint64_t random = 1;
    while (job->input_count < weft_model_input_count(job->model)) {
        const weft_port *port = weft_model_input(job->model, job->input_count);
        weft_binding *input = &job->inputs[job->input_count++];
        *input = (weft_binding){port->name, {port->dtype, *SHAPE(job->size, TOKEN_COUNT)}};
        if (job->workload->kind == SQUARE)
            input->tensor.shape = *SHAPE(job->size, job->size);
        else if (port->dtype != WEFT_INT64)
            input->tensor.shape = *SHAPE(job->size, 3, IMAGE_SIDE, IMAGE_SIDE);
        TRY(weft_tensor_allocate(&input->tensor));
        for (int64_t i = 0, count = weft_tensor_count(&input->tensor); i < count; i++)
            weft_tensor_set(&input->tensor, i, draw_element(job, input, i, &random));
    }
    job->labels = (weft_tensor){WEFT_INT64, *SHAPE(job->size)};
    TRY(weft_tensor_allocate(&job->labels));
    for (int64_t i = 0; i < job->size; i++)
        weft_tensor_set(&job->labels, i, fabs(random_real(&random)) * (CLASS_COUNT - 1));
    return NULL;
}

/* Keeps a few items of a batch, from its first to its last. */
static void keep_sample(weft_tensor *batch)
{
    int64_t count = batch->shape.rank ? batch->shape.dims[0] : 0;
    if (count <= SAMPLED_ITEMS)
        return;
    size_t bytes = shape_bytes(&batch->shape, batch->dtype) / count;
    char *items = batch->data;
    for (int64_t i = 1; i < SAMPLED_ITEMS; i++)
        memmove(items + i * bytes, items + i * (count - 1) / (SAMPLED_ITEMS - 1) * bytes, bytes);
    batch->shape.dims[0] = SAMPLED_ITEMS;
}

/* Runs */

static weft_error *open_trainer(attempt *attempt, const weft_options *options)
{
    const job *job = attempt->job;
    char batch[24];
    (void)snprintf(batch, sizeof batch, "%ld", (long)job->size);
    weft_recipe *recipe = NULL;
    weft_error *error = weft_recipe_create(&recipe);
    const char *const *setting = WEFT_NAMES("optimizer", "sgd", "lr", "1e-3", "momentum", "0.9",
                                            "shuffle", "off", "epochs", "1000", "batch", batch);
    for (; !error && *setting; setting += 2)
        error = weft_recipe_set(recipe, setting[0], setting[1]);
    weft_data data = {job->inputs, job->input_count, &job->labels};
    if (!error)
        error = weft_trainer_create(job->model, recipe, options, &data, NULL, &attempt->trainer);
    weft_recipe_free(recipe);
    return error;
}

static weft_error *attempt_open(attempt *attempt, const char *devices, const char *workers)
{
    const job *job = attempt->job;
    weft_options *options = NULL;
    weft_error *error = weft_options_create(&options);
    if (!error && strcmp(devices, "default") != 0)
        error = weft_options_set(options, "devices", devices);
    if (!error && strcmp(workers, "default") != 0)
        error = weft_options_set(options, "workers", workers);
    if (!error)
        error = job->workload->kind == TRAINING
                    ? open_trainer(attempt, options)
                    : weft_session_create(job->model, options, &attempt->session);
    weft_options_free(options);
    attempt->output.name = weft_model_output(job->model, job->workload->output)->name;
    return error;
}

/* Lets StarPU stop, so that the next attempt gets its own workers. The results stay. */
static void attempt_close(attempt *attempt)
{
    weft_session_free(attempt->session);
    weft_trainer_free(attempt->trainer);
}

static weft_error *run_once(attempt *attempt)
{
    const job *job = attempt->job;
    size_t number = attempt->run_count++;
    if (attempt->session)
        return weft_session_run(attempt->session, job->inputs, job->input_count, &attempt->output,
                                1);
    TRY(weft_trainer_step(attempt->trainer));
    if (number < COUNT_OF(attempt->losses))
        attempt->losses[number] = weft_trainer_progress(attempt->trainer).loss;
    return NULL;
}

static int compare_reals(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* A second warm-up run is made only if there is time for it, and more than one run is wanted. */
static weft_error *time_runs(attempt *attempt, int most_runs, double seconds, double *median)
{
    double deadline = clock_nanoseconds() + seconds * 1e9;
    do
        TRY(run_once(attempt));
    while (attempt->run_count < min_int(WARM_UP_RUNS, most_runs) && clock_nanoseconds() < deadline);
    double times[MAX_RUNS];
    int count = 0;
    do {
        double start = clock_nanoseconds();
        TRY(run_once(attempt));
        times[count++] = (clock_nanoseconds() - start) / 1e9;
    } while (count < most_runs && clock_nanoseconds() < deadline);
    qsort(times, count, sizeof *times, compare_reals);
    *median = times[count / 2];
    return NULL;
}

/* The comparison */

/* The largest error, relative to the largest element. */
static double distance(const weft_tensor *got, const weft_tensor *expected)
{
    if (!shape_equal(&got->shape, &expected->shape))
        return INFINITY;
    double largest = 0;
    double worst = 0;
    for (int64_t i = 0, count = weft_tensor_count(expected); i < count; i++) {
        double wanted = weft_tensor_get(expected, i);
        double gap = fabs(weft_tensor_get(got, i) - wanted);
        worst = fmax(worst, isnan(gap) ? INFINITY : gap);
        largest = fmax(largest, fabs(wanted));
    }
    return worst / largest;
}

/* Training is judged by how far its first step lowers the loss, which all the gradients decide. */
static weft_error *compare_with_cpu(job *job, attempt *timed, double *difference)
{
    if (job->workload->kind == INFERENCE) {
        keep_sample(&timed->output.tensor);
        for (size_t i = 0; i < job->input_count; i++)
            keep_sample(&job->inputs[i].tensor);
    }
    attempt cpu = {job};
    bool trains = job->workload->kind == TRAINING;
    weft_error *error = attempt_open(&cpu, "cpu", "default");
    while (!error && cpu.run_count < 1 + trains)
        error = run_once(&cpu);
    attempt_close(&cpu);
    double fall = cpu.losses[0] - cpu.losses[1];
    if (!error)
        *difference = trains ? fabs((timed->losses[0] - timed->losses[1]) / fall - 1)
                             : distance(&timed->output.tensor, &cpu.output.tensor);
    weft_tensor_free(&cpu.output.tensor);
    return error;
}

/* The command */

enum { WORKLOAD = 1, TYPE, SIZE, DEVICES, WORKERS, RUNS, SECONDS, MODEL };

static weft_error *measure(job *job, char **arguments)
{
    weft_dtype dtype = strcmp(arguments[TYPE], "float16") == 0 ? WEFT_FLOAT16 : WEFT_FLOAT32;
    TRY(arguments[MODEL] ? weft_model_load(arguments[MODEL], &job->model)
                         : job->workload->create(dtype, &job->model));
    TRY(draw_inputs(job));
    int runs = (int)clamp_int(strtol(arguments[RUNS], NULL, 10), 1, MAX_RUNS);
    double median = 0;
    double difference = 0;
    attempt timed = {job};
    weft_error *error = attempt_open(&timed, arguments[DEVICES], arguments[WORKERS]);
    error = error ? error : time_runs(&timed, runs, strtod(arguments[SECONDS], NULL), &median);
    attempt_close(&timed);
    error = error ? error : compare_with_cpu(job, &timed, &difference);
    weft_tensor_free(&timed.output.tensor);
    if (!error)
        printf("%.6f %.1e\n", median, difference);
    return error;
}

int main(int count, char **arguments)
{
    bool has_all = count == MODEL || count == MODEL + 1;
    job job = {.size = has_all ? strtol(arguments[SIZE], NULL, 10) : 0};
    for (size_t i = 0; has_all && i < COUNT_OF(workloads); i++)
        if (strcmp(workloads[i].name, arguments[WORKLOAD]) == 0)
            job.workload = &workloads[i];
    if (!job.workload || job.size < 1) {
        (void)fputs("usage: weft-measure resnet50|minilm|training|stencil|cholesky float32|float16 "
                    "SIZE DEVICES WORKERS RUNS SECONDS [MODEL.onnx]\n",
                    stderr);
        return 2;
    }
    weft_error *error = measure(&job, arguments);
    int status = error != NULL;
    if (error)
        (void)fprintf(stderr, "weft-measure: %s\n", weft_error_text(error));
    weft_error_free(error);
    for (size_t i = 0; i < job.input_count; i++)
        weft_tensor_free(&job.inputs[i].tensor);
    weft_tensor_free(&job.labels);
    weft_model_free(job.model);
    return status;
}

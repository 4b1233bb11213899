/* weft-measure resnet50|minilm BATCH RUNS DEVICES [MODEL.onnx]
 *
 * Prints the median seconds of a run on these devices, from host memory to host memory. Then prints
 * how far the batch's last item is from the CPU's result, relative to the largest element. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/error.h"
#include "base/shape.h"
#include "bench/gpu/networks.h"

enum { MAX_INPUTS = 3, MAX_RUNS = 100, WARM_UP_RUNS = 2 };

typedef struct job {
    weft_model *model;
    int64_t batch;
    int run_count;
    weft_binding inputs[MAX_INPUTS];
    size_t input_count;
    weft_binding output, expected;
} job;

static double draw_element(const weft_binding *input, uint64_t *random)
{
    if (input->tensor.dtype == WEFT_FLOAT32)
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
        *input = (weft_binding){port->name, {port->dtype, *SHAPE(job->batch, TOKEN_COUNT)}};
        if (port->dtype == WEFT_FLOAT32)
            input->tensor.shape = *SHAPE(job->batch, 3, IMAGE_SIDE, IMAGE_SIDE);
        TRY(weft_tensor_allocate(&input->tensor));
        int64_t count = weft_tensor_count(&input->tensor);
        for (int64_t i = 0; i < count; i++)
            weft_tensor_set(&input->tensor, i, draw_element(input, &random));
    }
    job->output.name = job->expected.name = weft_model_output(job->model, 0)->name;
    return NULL;
}

static weft_error *open_session(const job *job, const char *devices, weft_session **session)
{
    weft_options *options = NULL;
    TRY(weft_options_create(&options));
    weft_error *error = weft_options_set(options, "devices", devices);
    if (!error)
        error = weft_session_create(job->model, options, session);
    weft_options_free(options);
    return error;
}

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static int compare_reals(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static weft_error *time_runs(job *job, const char *devices, double *median)
{
    weft_session *session = NULL;
    TRY(open_session(job, devices, &session));
    weft_error *error = NULL;
    double times[WARM_UP_RUNS + MAX_RUNS] = {0};
    for (int run = 0; !error && run < WARM_UP_RUNS + job->run_count; run++) {
        double start = seconds_now();
        error = weft_session_run(session, job->inputs, job->input_count, &job->output, 1);
        times[run] = seconds_now() - start;
    }
    weft_session_free(session);
    qsort(times + WARM_UP_RUNS, job->run_count, sizeof *times, compare_reals);
    *median = times[WARM_UP_RUNS + job->run_count / 2];
    return error;
}

static weft_tensor last_item(weft_tensor batch)
{
    int64_t skipped = batch.shape.dims[0] - 1;
    batch.shape.dims[0] = 1;
    batch.data = (char *)batch.data + skipped * shape_bytes(&batch.shape, batch.dtype);
    return batch;
}

static weft_error *compare_with_cpu(job *job, double *difference)
{
    weft_binding inputs[MAX_INPUTS];
    for (size_t i = 0; i < job->input_count; i++)
        inputs[i] = (weft_binding){job->inputs[i].name, last_item(job->inputs[i].tensor)};
    weft_session *session = NULL;
    TRY(open_session(job, "cpu", &session));
    weft_error *error = weft_session_run(session, inputs, job->input_count, &job->expected, 1);
    weft_session_free(session);
    TRY(error);

    const weft_tensor *expected = &job->expected.tensor;
    weft_tensor got = last_item(job->output.tensor);
    if (got.shape.rank == 0 || !shape_equal(&got.shape, &expected->shape))
        return error_new(WEFT_INVALID, "the first axis of '%s' is not the batch", job->output.name);
    double largest = 0;
    double worst = 0;
    for (int64_t i = 0; i < weft_tensor_count(expected); i++) {
        double gap = fabs(weft_tensor_get(&got, i) - weft_tensor_get(expected, i));
        worst = fmax(worst, isnan(gap) ? INFINITY : gap);
        largest = fmax(largest, fabs(weft_tensor_get(expected, i)));
    }
    *difference = worst / largest;
    return NULL;
}

static weft_error *measure(job *job, const char *network, const char *devices, const char *path)
{
    if (path)
        TRY(weft_model_load(path, &job->model));
    else if (strcmp(network, "resnet50") == 0)
        TRY(resnet50_create(&job->model));
    else if (strcmp(network, "minilm") == 0)
        TRY(minilm_create(&job->model));
    else
        return error_new(WEFT_INVALID, "expected resnet50 or minilm, got '%s'", network);
    double median = 0;
    double difference = 0;
    TRY(draw_inputs(job));
    TRY(time_runs(job, devices, &median));
    TRY(compare_with_cpu(job, &difference));
    printf("%.6f %.1e\n", median, difference);
    return NULL;
}

int main(int count, char **arguments)
{
    long batch = count == 5 || count == 6 ? strtol(arguments[2], NULL, 10) : 0;
    long run_count = batch > 0 ? strtol(arguments[3], NULL, 10) : 0;
    if (run_count < 1 || run_count > MAX_RUNS) {
        (void)fputs("usage: weft-measure resnet50|minilm BATCH RUNS DEVICES [MODEL.onnx]\n",
                    stderr);
        return 2;
    }
    job job = {.batch = batch, .run_count = (int)run_count};
    weft_error *error = measure(&job, arguments[1], arguments[4], arguments[5]);
    int status = error != NULL;
    if (error)
        (void)fprintf(stderr, "weft-measure: %s\n", weft_error_text(error));
    weft_error_free(error);
    for (size_t i = 0; i < job.input_count; i++)
        weft_tensor_free(&job.inputs[i].tensor);
    weft_tensor_free(&job.output.tensor);
    weft_tensor_free(&job.expected.tensor);
    weft_model_free(job.model);
    return status;
}

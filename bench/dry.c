/* Looks into dry plans, for the benchmarks that need more of them than `weft plan` prints.
 *
 *   weft-dry planning MODEL RANKS WORKERS
 *       prints the CPU seconds in which the first or the last rank lowers and plans its part,
 *       whichever is more
 *   weft-dry tasks MODEL BATCH WORKERS FIGURE...
 *       lists the tasks of a node with GPUs, for bench/replay.c, as with --prefer cuda. The
 *       figures are those of `gpus` in the JSON of `weft plan`, in their order.
 *
 * Every free dimension of an input has the length BATCH. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/memory.h"
#include "sched/predict/prediction.h"
#include "src/session/session.h"

enum { MOST_ROUNDS = 9, GPU_FIGURES = 11 };

/* A rank is timed again only until its rounds have taken so many seconds. */
static const double timing_seconds = 0.3;

/* A model, and inputs for it that have shapes but no elements. */
typedef struct subject {
    weft_model *model;
    weft_binding *inputs;
    size_t input_count;
} subject;

static weft_error *subject_load(const char *path, int64_t batch, subject *subject)
{
    TRY(weft_model_load(path, &subject->model));
    size_t count = weft_model_input_count(subject->model);
    subject->inputs = memory_zeroed(count, sizeof(weft_binding));
    if (!subject->inputs)
        return error_no_memory();
    for (size_t i = 0; i < count; i++) {
        const weft_port *port = weft_model_input(subject->model, i);
        weft_shape shape = port->shape;
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = shape.dims[axis] < 0 ? batch : shape.dims[axis];
        if (!port->has_default)
            subject->inputs[subject->input_count++] =
                (weft_binding){port->name, {port->dtype, shape}};
    }
    return NULL;
}

static weft_options dry_options(int workers)
{
    weft_options options = options_default();
    options.is_dry_plan = true;
    options.workers = workers;
    options.planned_memory = options.memory_limit = (size_t)MAX_ELEMENTS;
    return options;
}

static double cpu_seconds(void)
{
    struct timespec time = {0};
    (void)clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* The least of several rounds, since other processes can only add to a time. */
static weft_error *time_rank(const subject *subject, const weft_options *options, double *least)
{
    *least = INFINITY;
    double end = cpu_seconds() + timing_seconds;
    for (int round = 0; round < MOST_ROUNDS && cpu_seconds() < end; round++) {
        weft_session *session = NULL;
        TRY(weft_session_create(subject->model, options, &session));
        double start = cpu_seconds();
        weft_error *error = weft_session_prepare(session, subject->inputs, subject->input_count);
        *least = fmin(*least, cpu_seconds() - start);
        weft_session_free(session);
        TRY(error);
    }
    return NULL;
}

static weft_error *print_planning(const subject *subject, int rank_count, int workers)
{
    weft_options options = dry_options(workers);
    options.devices = KIND_BIT(DEVICE_CPU);
    options.rank_count = rank_count;
    const int ranks[] = {0, rank_count - 1};
    double most = 0;
    for (size_t i = 0; i < COUNT_OF(ranks); i++) {
        double seconds = 0;
        options.rank = ranks[i];
        TRY(time_rank(subject, &options, &seconds));
        most = fmax(most, seconds);
    }
    printf("%g\n", most);
    return NULL;
}

/* A line has a word and numbers. bench/replay.c gives their meanings. */
static void print_task(void *context, const activity *task, const handle_use *uses, size_t count)
{
    (void)context;
    printf("task %d %d %d %.0f %.0f %zu\n", task->device, task->priority, task->is_planned,
           task->duration, task->submission, count);
    for (const handle_use *use = uses; use < uses + count; use++)
        printf("%s %lld %.0f\n",
               use->mode == HANDLE_WRITTEN   ? "writes"
               : use->mode == HANDLE_SCRATCH ? "scratch"
               : use->handle->is_weight      ? "weight"
                                             : "reads",
               (long long)use->handle->number, use->handle->bytes);
}

static void print_caller(void *context, double time, const simulated_handle *awaited)
{
    (void)context;
    if (awaited)
        printf("await %lld\n", (long long)awaited->number);
    printf("work %.0f\n", time);
}

static void print_wanted(void *context, const simulated_handle *handle)
{
    (void)context;
    printf("deliver %lld\n", (long long)handle->number);
}

static void print_freed(void *context, const simulated_handle *handle)
{
    (void)context;
    if (!handle->is_weight)
        printf("free %lld\n", (long long)handle->number);
}

static weft_error *observe(const subject *subject, const weft_cluster *cluster,
                           weft_session *session, runtime *runtime)
{
    static const residency_observer printer = {print_task, print_caller, print_wanted, print_freed};
    weft_error *error =
        prediction_create(cluster, &runtime->options, runtime_store(runtime), &runtime->prediction);
    if (!error) {
        prediction_observe(runtime->prediction, &printer);
        error = session_run_dry(session, runtime, subject->inputs, subject->input_count);
    }
    prediction_free(runtime->prediction);
    runtime->prediction = NULL;
    return error;
}

static weft_gpus gpus_from(char *const *words)
{
    double x[GPU_FIGURES];
    for (int i = 0; i < GPU_FIGURES; i++)
        x[i] = strtod(words[i], NULL);
    return (weft_gpus){(int)x[0],   (int)x[1], 1e9 * x[2], 1e12 * x[3], 1e12 * x[4], 1e12 * x[5],
                       1e12 * x[6], x[7],      1e9 * x[8], 1e9 * x[9],  1e9 * x[10]};
}

static weft_error *print_tasks(const subject *subject, int workers, weft_gpus gpus)
{
    weft_cluster cluster = {1, 1e9 * nominal_core.product_flops, 1, .gpus = &gpus};
    weft_options options = dry_options(workers);
    options.prefer = KIND_BIT(DEVICE_CUDA);
    described_gpus described;
    weft_session *session = NULL;
    TRY(prediction_set_options(&cluster, &options, &described));
    TRY(weft_session_create(subject->model, &options, &session));
    run_token token;
    runtime *runtime = NULL;
    run_token_issue(&session->pool, &token, false);
    weft_error *error = run_token_acquire(&token, &runtime);
    if (!error)
        error = observe(subject, &cluster, session, runtime);
    run_token_release(&token);
    weft_session_free(session);
    return error;
}

static int count_from(const char *word)
{
    return (int)clamp_int(strtol(word, NULL, 10), 1, INT_MAX);
}

int main(int count, char **words)
{
    bool times_planning = count == 5 && !strcmp(words[1], "planning");
    if (!times_planning && (count != 5 + GPU_FIGURES || strcmp(words[1], "tasks") != 0)) {
        (void)fputs("usage: weft-dry planning MODEL RANKS WORKERS\n"
                    "       weft-dry tasks MODEL BATCH WORKERS FIGURE...\n",
                    stderr);
        return 2;
    }
    subject subject = {0};
    int workers = count_from(words[4]);
    weft_error *error = subject_load(words[2], times_planning ? 1 : count_from(words[3]), &subject);
    if (!error)
        error = times_planning ? print_planning(&subject, count_from(words[3]), workers)
                               : print_tasks(&subject, workers, gpus_from(words + 5));
    int status = error != NULL;
    if (error)
        (void)fprintf(stderr, "weft-dry: %s\n", weft_error_text(error));
    weft_error_free(error);
    memory_free(subject.inputs);
    weft_model_free(subject.model);
    return status;
}

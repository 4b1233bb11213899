#include "src/batch/pipeline.h"

#include <pthread.h>

typedef struct pipeline {
    pipeline_function *const *steps;
    void *context;
    weft_error *errors[PIPELINE_DEPTH];

    pthread_mutex_t mutex; /* guards the fields below */
    pthread_cond_t change;
    size_t passed[PIPELINE_DEPTH];
    bool has_ended[PIPELINE_DEPTH];
} pipeline;

static bool has_item(const pipeline *pipeline, pipeline_step step)
{
    const size_t *passed = pipeline->passed;
    return passed[step] <
           (step == STEP_READ ? passed[STEP_WRITE] + PIPELINE_DEPTH : passed[step - 1]);
}

static bool is_cut_off(const pipeline *pipeline, pipeline_step step)
{
    if (step != STEP_WRITE && pipeline->has_ended[step + 1])
        return true;
    return step != STEP_READ && pipeline->has_ended[step - 1] && !has_item(pipeline, step);
}

/* Records how many items the step has passed on. Waits for another, and returns whether it came. */
static bool take_turn(pipeline *pipeline, pipeline_step step, size_t passed, bool is_over)
{
    pthread_mutex_lock(&pipeline->mutex);
    pipeline->passed[step] = passed;
    pthread_cond_broadcast(&pipeline->change);
    while (!is_over && !is_cut_off(pipeline, step) && !has_item(pipeline, step))
        pthread_cond_wait(&pipeline->change, &pipeline->mutex);
    is_over = pipeline->has_ended[step] = is_over || is_cut_off(pipeline, step);
    if (is_over)
        pthread_cond_broadcast(&pipeline->change);
    pthread_mutex_unlock(&pipeline->mutex);
    return !is_over;
}

static void *run_step(pipeline *pipeline, pipeline_step step)
{
    bool is_over = false;
    for (size_t item = 0; take_turn(pipeline, step, item, is_over); item += !is_over) {
        pipeline->errors[step] =
            pipeline->steps[step](pipeline->context, item % PIPELINE_DEPTH, &is_over);
        is_over |= pipeline->errors[step] != NULL;
    }
    return NULL;
}

static void *run_reader(void *pipeline)
{
    return run_step(pipeline, STEP_READ);
}

static void *run_writer(void *pipeline)
{
    return run_step(pipeline, STEP_WRITE);
}

weft_error *pipeline_run(pipeline_function *const steps[PIPELINE_DEPTH], void *context)
{
    pipeline pipeline = {steps, context, .mutex = PTHREAD_MUTEX_INITIALIZER,
                         .change = PTHREAD_COND_INITIALIZER};
    pthread_t reader, writer;
    if (pthread_create(&writer, NULL, run_writer, &pipeline))
        return error_no_memory();
    if (pthread_create(&reader, NULL, run_reader, &pipeline)) {
        pipeline.errors[STEP_READ] = error_no_memory();
        (void)take_turn(&pipeline, STEP_WORK, 0, true);
    } else {
        (void)run_step(&pipeline, STEP_WORK);
        (void)pthread_join(reader, NULL);
    }
    (void)pthread_join(writer, NULL);
    pthread_cond_destroy(&pipeline.change);
    pthread_mutex_destroy(&pipeline.mutex);

    weft_error *error = NULL;
    for (int step = STEP_READ; step < PIPELINE_DEPTH; step++) {
        if (!pipeline.errors[step])
            continue;
        weft_error_free(error);
        error = pipeline.errors[step];
    }
    return error;
}

/* Looks into dry plans, for the benchmarks that need more of them than `weft plan` prints.
 *
 *   weft-dry planning MODEL RANKS WORKERS   the CPU seconds that the first or the last rank takes
 * to lower and plan its part, whichever is more
 *
 * A model's inputs must have fixed shapes. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/memory.h"
#include "src/session/session.h"

enum { MOST_ROUNDS = 9 };

/* A rank is timed again only until its rounds have taken so many seconds. */
static const double timing_seconds = 0.3;

/* A model, and inputs for it that have shapes but no elements. */
typedef struct subject {
    weft_model *model;
    weft_binding *inputs;
    size_t input_count;
} subject;

static weft_error *subject_load(const char *path, subject *subject)
{
    TRY(weft_model_load(path, &subject->model));
    size_t count = weft_model_input_count(subject->model);
    subject->inputs = memory_zeroed(count, sizeof(weft_binding));
    if (!subject->inputs)
        return error_no_memory();
    for (size_t i = 0; i < count; i++) {
        const weft_port *port = weft_model_input(subject->model, i);
        if (!port->has_default)
            subject->inputs[subject->input_count++] =
                (weft_binding){port->name, {port->dtype, port->shape}};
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

static int count_from(const char *word)
{
    return (int)clamp_int(strtol(word, NULL, 10), 1, INT_MAX);
}

int main(int count, char **words)
{
    if (count != 5 || strcmp(words[1], "planning") != 0) {
        (void)fputs("usage: weft-dry planning MODEL RANKS WORKERS\n", stderr);
        return 2;
    }
    subject subject = {0};
    weft_error *error = subject_load(words[2], &subject);
    if (!error)
        error = print_planning(&subject, count_from(words[3]), count_from(words[4]));
    int status = error != NULL;
    if (error)
        (void)fprintf(stderr, "weft-dry: %s\n", weft_error_text(error));
    weft_error_free(error);
    memory_free(subject.inputs);
    weft_model_free(subject.model);
    return status;
}

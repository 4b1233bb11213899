/* Batches: a data set goes through a model some rows at a time.
 *
 * This file is weft_batch_run, which starts or resumes a job that writes files. in_memory.h is the
 * option "batch", for outputs in memory. Both read batches through source.h, and choose the inputs
 * to cut with cuts.h. That stands on cut_check.h, which traces the model (probe.h) and follows its
 * rows (follow.h, indices.h). A job overlaps reading, running and writing (pipeline.h), and keeps
 * what it needs to resume in a folder (state.h, manifest.h).
 *
 * Ranks take the batches in turn, on sessions of their own, and meet only at the start and the end.
 * Rank 0 owns the folder. */
#include <inttypes.h>

#include "sched/mpi/ranks.h"
#include "src/batch/cuts.h"
#include "src/batch/manifest.h"
#include "src/batch/pipeline.h"
#include "src/batch/state.h"
#include "src/io/npy_header.h"
#include "src/io/tensor.h"
#include "src/session/agreement.h"
#include "src/session/options.h"
#include "src/session/session.h"

typedef struct job_runner {
    const weft_batch_job *job;
    const weft_model *model;
    weft_ranks *ranks;
    weft_options options; /* of this rank's own session */
    bool has_own_seed;    /* the caller chose the seed */
    weft_session *session;
    batch_source source;
    batch_state state;
    bool *is_due; /* by batch: it is this rank's, and was not done at the start */

    batch batches[PIPELINE_DEPTH];
    int64_t next_index;           /* only the reading thread uses it */
    int64_t due_count;            /* the writing thread changes it */
    _Atomic int64_t written_rows; /* the writing thread changes it */

    weft_batch_progress progress;
    bool is_stopped;
    bool widens_outputs;
} job_runner;

static bool is_owner(const job_runner *runner)
{
    return weft_ranks_own(runner->ranks) == 0;
}

static weft_error *sum_over_ranks(const job_runner *runner, int64_t own, int64_t *sum)
{
    int count = weft_ranks_count(runner->ranks);
    int64_t *values = memory_zeroed((size_t)count, sizeof *values);
    if (!values)
        return weft_ranks_agree(runner->ranks, error_no_memory());
    values[weft_ranks_own(runner->ranks)] = own;
    weft_error *error = weft_ranks_largest(runner->ranks, values, count);
    *sum = 0;
    for (int rank = 0; rank < count; rank++)
        *sum += values[rank];
    memory_free(values);
    return error;
}

/* Takes the error, or NULL, from reading the saved state, and adds what the user can do. */
static weft_error *refuse_to_resume(const job_runner *runner, weft_error *error)
{
    if (!error || weft_error_code(error) == WEFT_MEMORY)
        return error;
    weft_error *refusal =
        error_new(weft_error_code(error),
                  "cannot resume the job in %s: %s; remove that folder to start again",
                  runner->job->state, weft_error_text(error));
    weft_error_free(error);
    return refusal;
}

/* Returns whether to go on. */
static bool report_progress(job_runner *runner)
{
    const weft_batch_job *job = runner->job;
    weft_batch_progress *progress = &runner->progress;
    int64_t written = runner->written_rows * weft_ranks_count(runner->ranks);
    progress->done = progress->is_complete ? progress->rows
                                           : min_int(progress->resumed + written, progress->rows);
    runner->is_stopped |= job->watch && !job->watch(progress, job->context);
    runner->is_stopped |= runner->ranks && ranks_peer_has_failed(runner->ranks);
    return !runner->is_stopped;
}

/* Drops the padding rows, and converts the output to a type that .npy has. */
static weft_error *trim_output(job_runner *runner, const batch *batch, weft_tensor *output)
{
    TRY(source_trim(&runner->source, batch, output));
    if (npy_has_type(output->dtype))
        return NULL;
    runner->widens_outputs = true;
    weft_tensor wide;
    TRY(weft_tensor_convert(output, weft_dtype_wide(output->dtype), &wide));
    weft_tensor_free(output);
    *output = wide;
    return NULL;
}

static weft_error *compute(job_runner *runner, batch *batch)
{
    const weft_batch_job *job = runner->job;
    TRY(batch_name_outputs(batch, job));
    /* The memory of an earlier batch's outputs is kept, where these will have the same form. */
    for (size_t i = 0; i < batch->output_count; i++)
        if (runner->widens_outputs || batch->rows < job->batch)
            weft_tensor_free(&batch->outputs[i].tensor);
    /* Random ops hash the run's number, so a batch draws the same on whichever rank computes it. */
    runner->session->pool.run_count = batch->index;
    TRY(weft_session_run(runner->session, batch->inputs, runner->source.count, batch->outputs,
                         batch->output_count));
    for (size_t i = 0; i < batch->output_count; i++)
        TRY(error_context(trim_output(runner, batch, &batch->outputs[i].tensor), "output '%s'",
                          job->outputs[i]));
    return NULL;
}

/* Takes the error or NULL, and replaces it if an input's file has changed. */
static weft_error *check_inputs(const job_runner *runner, weft_error *error)
{
    return files_check(NULL, runner->job->inputs, runner->job->input_count, error);
}

/* A file that was saved again since it was mapped may have given other rows, or zeros. */
static weft_error *read_batch(const job_runner *runner, int64_t index, batch *batch)
{
    TRY(check_inputs(runner, NULL));
    return check_inputs(runner, batch_context(source_read(&runner->source, index, batch), batch));
}

static weft_error *read_step(void *context, size_t place, bool *is_over)
{
    job_runner *runner = context;
    while (runner->next_index < runner->source.batch_count && !runner->is_due[runner->next_index])
        runner->next_index++;
    *is_over = runner->next_index == runner->source.batch_count;
    return *is_over ? NULL : read_batch(runner, runner->next_index++, &runner->batches[place]);
}

static weft_error *work_step(void *context, size_t place, bool *is_over)
{
    job_runner *runner = context;
    batch *batch = &runner->batches[place];
    *is_over = !report_progress(runner);
    return *is_over ? NULL : check_inputs(runner, batch_context(compute(runner, batch), batch));
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the type is the pipeline's */
static weft_error *write_step(void *context, size_t place, bool *is_over)
{
    (void)is_over;
    job_runner *runner = context;
    batch *batch = &runner->batches[place];
    TRY(batch_context(state_write(&runner->state, batch), batch));
    runner->written_rows += batch->rows;
    runner->due_count--;
    return NULL;
}

/* The outputs' shapes are known only once a batch has run. */
static weft_error *start_afresh(job_runner *runner, const json_t *manifest)
{
    batch *first = &runner->batches[0];
    TRY(read_batch(runner, 0, first));
    TRY(check_inputs(runner, batch_context(compute(runner, first), first)));
    TRY(state_create(&runner->state, first));
    TRY(state_open(&runner->state));
    TRY(write_step(runner, 0, NULL));
    runner->is_due[0] = false;
    return manifest_save(manifest, runner->state.manifest_path);
}

/* A job keeps the seed that it began with. If the caller asks for another and the model draws
 * random numbers, the saved rows are not the ones wanted. */
static weft_error *take_saved_seed(job_runner *runner, int64_t saved)
{
    if (runner->has_own_seed && runner->session->program->run_key && saved != runner->options.seed)
        return error_new(WEFT_INVALID, "the seed has changed from %" PRId64 " to %" PRId64, saved,
                         runner->options.seed);
    runner->options.seed = saved;
    return NULL;
}

/* On the owner: locks the folder, and starts the job unless there is one to resume. */
static weft_error *claim_state(job_runner *runner, bool *resumes)
{
    TRY(state_lock(&runner->state));
    json_t *manifest = NULL;
    int64_t seed = runner->options.seed;
    weft_error *error = check_inputs(
        runner, manifest_create(runner->model, runner->job, &runner->source, seed, &manifest));
    if (!error)
        error = refuse_to_resume(runner, manifest_check(manifest, &runner->source,
                                                        runner->state.manifest_path, &seed,
                                                        &runner->progress.modified_input));
    *resumes = state_exists(&runner->state);
    if (!error)
        error = *resumes ? refuse_to_resume(runner, take_saved_seed(runner, seed))
                         : start_afresh(runner, manifest);
    json_decref(manifest);
    return error;
}

static weft_error *find_done(job_runner *runner, int64_t *done_rows)
{
    TRY(state_open(&runner->state));
    for (int64_t i = 0; i < runner->source.batch_count; i++) {
        int64_t rows = -1;
        if (runner->is_due[i] && report_progress(runner))
            TRY(state_check(&runner->state, i, &rows));
        runner->is_due[i] &= rows < 0;
        runner->due_count -= rows >= 0;
        *done_rows += max_int(rows, 0);
    }
    return NULL;
}

static weft_error *open_session(job_runner *runner)
{
    weft_session_free(runner->session);
    return weft_session_create(runner->model, &runner->options, &runner->session);
}

static weft_error *resume(job_runner *runner)
{
    int64_t done_rows = 0;
    TRY(weft_ranks_broadcast(runner->ranks, 0, &runner->options.seed, sizeof(int64_t)));
    TRY(weft_ranks_agree(runner->ranks, open_session(runner)));
    runner->progress.is_checking = true;
    weft_error *error = refuse_to_resume(runner, find_done(runner, &done_rows));
    TRY(weft_ranks_agree(runner->ranks, check_inputs(runner, error)));
    runner->progress.is_checking = runner->is_stopped;
    return sum_over_ranks(runner, done_rows, &runner->progress.resumed);
}

static weft_error *open_source(job_runner *runner)
{
    TRY(source_list(&runner->source, runner->model, runner->job));
    TRY(cuts_choose(&runner->source, runner->model, &runner->options, runner->job));
    return source_open(&runner->source);
}

static weft_error *set_up(job_runner *runner)
{
    runner->has_own_seed = runner->options.seed != NO_SEED;
    TRY(options_choose_seed(&runner->options));
    TRY(CHECK_RESERVED(runner->job));
    weft_options_spread(&runner->options, NULL);
    runner->options.batch = 0;
    TRY(open_session(runner));
    TRY(check_inputs(runner, model_context(open_source(runner), runner->model)));
    runner->source.takes_fingerprints = true;
    runner->progress.rows = runner->source.rows;
    runner->is_due = memory_zeroed((size_t)runner->source.batch_count, sizeof(bool));
    if (!runner->is_due)
        return error_no_memory();
    for (int64_t i = weft_ranks_own(runner->ranks); i < runner->source.batch_count;
         i += weft_ranks_count(runner->ranks), runner->due_count++)
        runner->is_due[i] = true;
    return state_init(&runner->state, runner->job, &runner->source);
}

static weft_error *agree_on_job(const job_runner *runner)
{
    const weft_batch_job *job = runner->job;
    if (!runner->ranks)
        return NULL;
    digest outputs = digest_of_text(job->state);
    for (size_t i = 0; i < job->output_count; i++)
        outputs = digest_join(digest_join(outputs, digest_of_text(job->outputs[i])),
                              digest_of_text(job->paths[i]));
    TRY(agree_on_model(runner->ranks, runner->model, &runner->options));
    TRY(agree_on_inputs(runner->ranks, job->inputs, job->input_count));
    TRY(ranks_expect_same(runner->ranks, (digest){(uint64_t)job->batch}, "the batch"));
    return ranks_expect_same(runner->ranks, outputs, "the list of outputs and their paths");
}

static weft_error *start(job_runner *runner)
{
    bool resumes = false;
    TRY(weft_ranks_agree(runner->ranks, set_up(runner)));
    TRY(agree_on_job(runner));
    TRY(weft_ranks_agree(runner->ranks, is_owner(runner) ? claim_state(runner, &resumes) : NULL));
    TRY(weft_ranks_broadcast(runner->ranks, 0, &resumes, sizeof resumes));
    return resumes ? resume(runner) : NULL;
}

static weft_error *run_due_batches(job_runner *runner)
{
    static pipeline_function *const steps[] = {read_step, work_step, write_step};
    /* Opening again forgets the pages that were read, which other ranks may now write. */
    TRY(state_open(&runner->state));
    if (!runner->is_stopped)
        TRY(pipeline_run(steps, runner));
    return state_sync(&runner->state);
}

/* Takes the error, or NULL, of this rank's batches. */
static weft_error *finish(job_runner *runner, weft_error *error)
{
    weft_batch_progress *progress = &runner->progress;
    int64_t written = 0, due_count = 0;
    error = weft_ranks_agree(runner->ranks, check_inputs(runner, error));
    weft_error_free(sum_over_ranks(runner, runner->written_rows, &written));
    progress->done = progress->resumed + written;
    TRY(error);
    TRY(sum_over_ranks(runner, runner->due_count, &due_count));
    if (due_count)
        return NULL;
    TRY(weft_ranks_agree(runner->ranks, is_owner(runner) ? state_publish(&runner->state) : NULL));
    progress->is_complete = true;
    (void)report_progress(runner);
    return NULL;
}

weft_error *weft_batch_run(const weft_model *model, const weft_options *options,
                           const weft_batch_job *job, weft_batch_progress *reached)
{
    job_runner runner = {job, model, options ? options->ranks : NULL,
                         options ? *options : options_default(), .state.lock = -1};
    weft_error *error = start(&runner);
    if (!error)
        error = finish(&runner, run_due_batches(&runner));
    *reached = runner.progress;
    for (size_t i = 0; i < PIPELINE_DEPTH; i++)
        batch_free(&runner.source, &runner.batches[i]);
    memory_free(runner.is_due);
    state_close(&runner.state);
    source_close(&runner.source);
    weft_session_free(runner.session);
    return error;
}

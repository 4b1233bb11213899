/* weft train: drives a trainer, with progress, a log, checkpoints and a stop on a signal. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "src/cli/commands/commands.h"
#include "src/cli/commands/train_folder.h"
#include "src/cli/commands/train_log.h"
#include "src/cli/common/bindings.h"
#include "src/cli/common/overwrite.h"
#include "src/cli/common/ranks.h"
#include "src/cli/terminal/progress.h"
#include "src/cli/terminal/signals.h"
#include "src/cli/terminal/table.h"
#include "src/cli/terminal/timing.h"

/* By default a checkpoint is saved at each epoch's end and each minute, but never so often that
 * saving takes more than a twentieth of the time. */
static const double usual_interval = 60, most_checkpoint_share = 0.05;

typedef struct interval {
    int64_t steps;
    double seconds;
} interval;

typedef struct data_files {
    bindings inputs;
    weft_tensor target;
} data_files;

typedef struct train_command {
    const arguments *arguments;
    weft_model *model;
    weft_recipe *recipe;
    data_files training, validation;
    weft_trainer *trainer;
    train_log log;
    progress progress;

    char *folder;           /* of checkpoints */
    bool keeps_checkpoints; /* it saves as it goes, and not only when it is stopped */
    bool has_begun;         /* the folder had checkpoints at the start */
    interval interval;      /* zeros for the default */
    int64_t saved_step;
    double saved_time, saving_seconds;
    double loss_sum; /* since the last line about an epoch */
    int64_t loss_count;
} train_command;

/* Reading the command line */

static status read_recipe(train_command *job)
{
    if (report(weft_recipe_create(&job->recipe)))
        return STATUS_FAILED;
    for (flag_id id = FLAG_LOSS; id <= FLAG_FREEZE; id++) {
        const word_list *given = &job->arguments->flags[id];
        for (size_t i = 0; i < given->count; i++)
            if (flag_refuse(weft_recipe_set(job->recipe, flag_name(id), given->words[i])))
                return STATUS_USAGE;
    }
    return STATUS_OK;
}

/* A job that has checkpoints has accepted its export, so that is not checked again. */
static status find_checkpoints(train_command *job)
{
    int64_t has_any = is_first_rank(job->arguments) && train_folder_has_checkpoints(job->folder);
    if (report(weft_ranks_largest(job->arguments->ranks, &has_any, 1)))
        return STATUS_FAILED;
    job->has_begun = has_any;
    return has_any ? report(weft_recipe_set(job->recipe, "as-is", "on")) : STATUS_OK;
}

static weft_code store_interval(void *target, void *field, setting_value value)
{
    (void)target;
    static const char units[] = "smh";
    char *end = NULL;
    int64_t count = strtoll(value.text, &end, 10);
    const char *unit = *end && !end[1] ? strchr(units, *end) : NULL;
    if (!isdigit((unsigned char)*value.text) || count < 1 || (*end && !unit))
        return WEFT_INVALID;
    *(interval *)field =
        unit ? (interval){.seconds = (double)count * pow(60, (double)(unit - units))}
             : (interval){.steps = count};
    return WEFT_OK;
}

static status read_interval(train_command *job)
{
    static const setting_entry entry = {"checkpoint-every", 0, SETTING_TEXT,
                                        "a number of steps, or a time such as 30s, 10m or 2h",
                                        .store = store_interval};
    if (flag_value(job->arguments, FLAG_CHECKPOINT_EVERY) && !job->keeps_checkpoints)
        return fail(STATUS_USAGE, "--checkpoint-every needs --checkpoint DIR");
    return flags_read(job->arguments, &entry, 1, &job->interval);
}

static status check_usage(const arguments *arguments)
{
    const char *loss = flag_value(arguments, FLAG_LOSS);
    const char *weights = flag_value(arguments, FLAG_WEIGHTS);
    bool needs_target = !loss || !strcmp(loss, "cross-entropy") || !strcmp(loss, "mse");
    if (needs_target && !flag_value(arguments, FLAG_TARGET))
        return fail(STATUS_USAGE, "missing --target FILE; see 'weft train --help'");
    if (weights && !weft_is_archive(weights))
        return fail(STATUS_USAGE, "--weights: expected a .safetensors or .npz file, got '%s'",
                    weights);
    return STATUS_OK;
}

/* Whether this is the checkpoints' folder, which need not exist yet since the job will make it. */
static bool is_checkpoint_folder(const arguments *arguments, const char *folder)
{
    const char *checkpoints = flag_value(arguments, FLAG_CHECKPOINT);
    size_t length = strlen(folder);
    return checkpoints && !strncmp(checkpoints, folder, length) &&
           !checkpoints[length + strspn(checkpoints + length, "/")];
}

/* Checks an output's path early, so that no long job ends with nowhere to put its result. */
static status check_writable(const arguments *arguments, flag_id flag)
{
    const char *path = flag_value(arguments, flag);
    if (!path || !is_first_rank(arguments))
        return STATUS_OK;
    char *copy = must_have(strdup(path));
    struct stat found;
    bool exists = !stat(path, &found);
    int number = exists && S_ISDIR(found.st_mode) ? EISDIR : 0;
    const char *needed = exists && !S_ISREG(found.st_mode) ? path : dirname(copy);
    if (!number && !is_checkpoint_folder(arguments, needed) && access(needed, W_OK))
        number = errno;
    free(copy);
    return number ? fail(STATUS_FAILED, "%s: cannot write: %s", path, strerror(number)) : STATUS_OK;
}

static status read_data(const train_command *job, flag_id inputs, flag_id target, data_files *files)
{
    const char *path = flag_value(job->arguments, target);
    status status = bindings_map_rows(&files->inputs, job->arguments, inputs, job->model);
    return status || !path ? status : report(weft_tensor_map(path, NULL, &files->target));
}

static weft_data data_of(const data_files *files)
{
    return (weft_data){files->inputs.items, files->inputs.count,
                       files->target.dtype ? &files->target : NULL};
}

static bool validates(const train_command *job)
{
    return job->validation.inputs.count || job->validation.target.dtype;
}

static status create_trainer(train_command *job)
{
    const arguments *arguments = job->arguments;
    status status = overwrite_load_model(arguments, &job->model);
    if (!status)
        status = read_data(job, FLAG_INPUT, FLAG_TARGET, &job->training);
    if (!status)
        status = read_data(job, FLAG_VALIDATION, FLAG_VALIDATION_TARGET, &job->validation);
    if (status)
        return status;
    weft_data training = data_of(&job->training), validation = data_of(&job->validation);
    return report(weft_trainer_create(job->model, job->recipe, arguments->options, &training,
                                      validates(job) ? &validation : NULL, &job->trainer));
}

/* Telling the user */

static void describe_job(const train_command *job)
{
    weft_training training = weft_trainer_progress(job->trainer);
    text_table table = {2};
    weft_port port;
    bool is_statistic = false;
    size_t count = 0, statistics = 0;
    for (; weft_trainer_variable_at(job->trainer, count, &port, &is_statistic); count++) {
        statistics += is_statistic;
        if (!is_statistic)
            table_fact(&table, port.name, text_of_port(&port));
    }
    char *bytes = text_of_bytes((double)training.state_bytes);
    note("training %" PRId64 " parameters in %zu tensor%s, with %s of state:", training.parameters,
         count - statistics, count - statistics == 1 ? "" : "s", bytes);
    free(bytes);
    table_write(&table, "  ", stderr);
    if (statistics)
        note("and updating %zu running statistics", statistics);
    note("%" PRId64 " step%s of %" PRId64 " rows, %" PRId64 " to an epoch of %" PRId64
         " rows, with seed %" PRId64,
         training.steps, training.steps == 1 ? "" : "s", training.rows_per_step,
         training.steps_per_epoch, training.rows, training.seed);
    const char *warning = NULL;
    for (size_t i = 0; (warning = weft_trainer_warning_at(job->trainer, i)); i++)
        note("warning: %s", warning);
}

static void note_line(const char *text, void *context)
{
    (void)context;
    note("%s", text);
}

/* Validates, and gives the epoch its line on stdout. */
static status end_epoch(train_command *job, const weft_training *training, weft_score *score)
{
    progress_clear(&job->progress);
    if (validates(job) && report(weft_trainer_validate(job->trainer, score)))
        return STATUS_FAILED;
    char *line = text_format("epoch %" PRId64 ", step %" PRId64 ": loss %.6g",
                             (training->step - 1) / training->steps_per_epoch + 1, training->step,
                             job->loss_sum / (double)job->loss_count);
    if (validates(job))
        text_append(&line, ", validation loss %.6g", score->loss);
    if (!isnan(score->accuracy))
        text_append(&line, ", validation accuracy %.2f%%", 100 * score->accuracy);
    say("%s", line);
    (void)fflush(stdout);
    free(line);
    job->loss_sum = 0;
    job->loss_count = 0;
    return STATUS_OK;
}

/* Checkpoints */

static weft_error *save_checkpoint(train_command *job)
{
    int64_t step = weft_trainer_progress(job->trainer).step;
    if (step == job->saved_step)
        return NULL;
    double start = seconds_now();
    weft_error *error = weft_trainer_checkpoint(job->trainer, job->folder);
    job->saved_time = seconds_now();
    job->saving_seconds = job->saved_time - start;
    job->saved_step = error ? job->saved_step : step;
    return error;
}

static bool is_checkpoint_due(const train_command *job, int64_t step, bool ends_epoch)
{
    double elapsed = seconds_now() - job->saved_time;
    if (job->interval.steps)
        return step % job->interval.steps == 0;
    if (job->interval.seconds > 0)
        return elapsed >= job->interval.seconds;
    return (ends_epoch || elapsed >= usual_interval) &&
           job->saving_seconds <= most_checkpoint_share * elapsed;
}

/* Reports a failure, and tries to save the state. The trainer refuses if that is spoiled. */
static status keep_last_good_state(train_command *job, weft_error *error)
{
    progress_clear(&job->progress);
    report(error);
    if (job->keeps_checkpoints)
        weft_error_free(save_checkpoint(job));
    if (job->saved_step > 0)
        note("the last good state, after step %" PRId64 ", is in %s", job->saved_step, job->folder);
    return STATUS_FAILED;
}

static status stop(train_command *job)
{
    progress_clear(&job->progress);
    if (report(save_checkpoint(job)))
        return STATUS_FAILED;
    return fail(STATUS_STOPPED,
                "stopped after step %" PRId64
                "; the state is in %s, and the same command goes on from there",
                job->saved_step, job->folder);
}

/* The job */

/* Logs the step, and saves or stops. Ranks have their own clocks and signals, so all do what any
 * one of them asks for. */
static status close_step(train_command *job, const log_row *row, bool is_due)
{
    enum { FAILS, STOPS, SAVES, REQUEST_COUNT };
    bool is_last = row->training.step == row->training.steps;
    int64_t requests[REQUEST_COUNT] = {log_write(&job->log, row), stop_is_requested() && !is_last,
                                       is_due};
    if (report(weft_ranks_largest(job->arguments->ranks, requests, REQUEST_COUNT)))
        return STATUS_FAILED;
    if (requests[FAILS])
        return keep_last_good_state(job, NULL);
    if (requests[STOPS])
        return stop(job);
    weft_error *error = requests[SAVES] ? save_checkpoint(job) : NULL;
    return error ? keep_last_good_state(job, error) : STATUS_OK;
}

static status take_step(train_command *job)
{
    double start = seconds_now();
    weft_error *error = weft_trainer_step(job->trainer);
    if (error)
        return keep_last_good_state(job, error);
    double end = seconds_now();
    weft_training training = weft_trainer_progress(job->trainer);
    double pace = (end - job->progress.start) / (double)(training.step - job->progress.first);
    log_row row = {training, end - start, pace * (double)(training.steps - training.step),
                   (weft_score){NAN, NAN}};
    job->loss_sum += training.loss;
    job->loss_count++;
    char detail[64];
    (void)snprintf(detail, sizeof detail, "loss %.4g, lr %.3g", training.loss, training.rate);
    if (is_first_rank(job->arguments))
        progress_update(&job->progress, training.step, detail);

    bool is_last = training.step == training.steps;
    bool ends_epoch = is_last || training.step % training.steps_per_epoch == 0;
    if (ends_epoch && end_epoch(job, &training, &row.score))
        return keep_last_good_state(job, NULL);
    bool is_due = is_last || is_checkpoint_due(job, training.step, ends_epoch);
    return close_step(job, &row, job->keeps_checkpoints && is_due);
}

static status save_result(const train_command *job, flag_id flag)
{
    const char *path = flag_value(job->arguments, flag);
    status status = path ? report(weft_trainer_save(job->trainer, path)) : STATUS_OK;
    if (path && !status)
        say("%s", path);
    return status;
}

static status train(train_command *job)
{
    if ((job->keeps_checkpoints || job->has_begun) &&
        report(weft_trainer_resume(job->trainer, job->folder, note_line, NULL)))
        return STATUS_FAILED;
    if (is_first_rank(job->arguments))
        describe_job(job);
    weft_training training = weft_trainer_progress(job->trainer);
    const char *log = is_first_rank(job->arguments) ? flag_value(job->arguments, FLAG_LOG) : NULL;
    status status = log ? log_open(&job->log, log, training.step) : STATUS_OK;
    job->saved_step = training.step;
    job->saved_time = seconds_now();
    job->progress = progress_start("steps", training.step, training.steps);
    for (int64_t step = training.step; step < training.steps && !status; step++)
        status = take_step(job);
    if (!status)
        status = save_result(job, FLAG_FILE);
    if (!status)
        status = save_result(job, FLAG_WEIGHTS);
    if (!status && !job->keeps_checkpoints && job->has_begun && is_first_rank(job->arguments))
        train_folder_remove(job->folder);
    return status;
}

static void data_files_free(data_files *files)
{
    bindings_free(&files->inputs);
    weft_tensor_free(&files->target);
}

status command_train(const arguments *arguments)
{
    train_command job = {arguments, .folder = train_folder_name(arguments),
                         .keeps_checkpoints = flag_value(arguments, FLAG_CHECKPOINT) != NULL};
    stop_listen();
    status status = check_usage(arguments);
    if (!status)
        status = read_recipe(&job);
    if (!status)
        status = read_interval(&job);
    if (!status)
        status = check_writable(arguments, FLAG_FILE);
    if (!status)
        status = check_writable(arguments, FLAG_WEIGHTS);
    if (!status)
        status = find_checkpoints(&job);
    if (!status)
        status = create_trainer(&job);
    if (!status)
        status = train(&job);
    log_close(&job.log);
    weft_trainer_free(job.trainer);
    data_files_free(&job.training);
    data_files_free(&job.validation);
    weft_recipe_free(job.recipe);
    weft_model_free(job.model);
    free(job.folder);
    return status;
}

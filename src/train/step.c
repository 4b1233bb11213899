#include "src/train/step.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "sched/machine/devices.h"
#include "src/io/tensor.h"
#include "src/train/trainer.h"

/* The rows at `count` places from `first` on. */
typedef struct row_span {
    dataset *set;
    row_order order;
    int64_t first, count;
} row_span;

static weft_error *open_pass(weft_trainer *trainer, pass_kind kind)
{
    training_pass *pass = &trainer->passes[kind];
    if (!trainer->inputs) {
        size_t room = trainer->flat->graph->input_count + 2 + FACTOR_COUNT +
                      PART_COUNT * trainer->variable_count;
        trainer->outputs = arena_alloc(&trainer->arena, room, sizeof(weft_binding));
        if (trainer->outputs)
            trainer->inputs = arena_alloc(&trainer->arena, room, sizeof(weft_binding));
    }
    if (!trainer->inputs)
        return error_no_memory();
    if (pass->session)
        return NULL;
    weft_model_free(pass->model);
    TRY(pass_build(trainer, kind, &pass->model));
    return weft_session_create(pass->model, &trainer->options, &pass->session);
}

void passes_close(weft_trainer *trainer)
{
    for (training_pass *pass = trainer->passes; pass < trainer->passes + PASS_COUNT; pass++) {
        weft_session_free(pass->session);
        weft_model_free(pass->model);
        *pass = (training_pass){0};
    }
    trainer->inputs = trainer->outputs = NULL;
}

static weft_binding scalar(const char *name, double *value)
{
    return (weft_binding){name, {WEFT_FLOAT64, {0}, value}};
}

/* Shares an error that only this rank may have. The other ranks get it from their next call. */
static weft_error *tell_ranks(const weft_trainer *trainer, weft_error *error)
{
    return error ? weft_ranks_agree(trainer->options.ranks, error) : NULL;
}

/* Where a pass puts the next value of a part. Ranks exchange theirs through the host. */
static weft_tensor next_place(const weft_trainer *trainer, const variable *variable, part part)
{
    if (!trainer->options.ranks && devices_are_likely(&trainer->options))
        return (weft_tensor){WEFT_RESIDENT};
    return variable->parts[part == PART_VALUE ? PART_SPARE : part];
}

static void note_next_residents(weft_trainer *trainer, pass_kind kind, const weft_binding *output)
{
    for (size_t i = 0; i < trainer->variable_count; i++)
        for (part part = 0; part < PART_SPARE; part++) {
            variable *variable = &trainer->variables[i];
            if (!pass_writes(kind, variable, part))
                continue;
            weft_tensor_free(&variable->next_residents[part]);
            if (output->tensor.dtype == WEFT_RESIDENT)
                variable->next_residents[part] = output->tensor;
            output++;
        }
}

/* `batch` is NULL for PASS_APPLY. The caller has bound the first `own_count` outputs. */
static weft_error *run_pass(weft_trainer *trainer, pass_kind kind, const row_span *batch,
                            size_t own_count)
{
    weft_binding *input = trainer->inputs, *output = trainer->outputs + own_count;
    if (batch) {
        TRY(tell_ranks(
            trainer, dataset_gather(batch->set, batch->order, batch->first, batch->count, input)));
        input += batch->set->column_count;
    }
    for (factor factor = 0; factor < FACTOR_COUNT; factor++)
        *input++ = scalar(factor_names[factor], &trainer->factors[factor]);
    for (size_t i = 0; i < trainer->variable_count; i++) {
        const variable *variable = &trainer->variables[i];
        for (part part = 0; part < PART_SPARE; part++) {
            const weft_tensor *latest =
                variable->residents[part].data ? variable->residents : variable->parts;
            if (latest[part].data)
                *input++ = (weft_binding){variable->names[part], latest[part]};
            if (pass_writes(kind, variable, part))
                *output++ =
                    (weft_binding){variable->next_names[part], next_place(trainer, variable, part)};
        }
    }
    weft_error *error = weft_session_run(trainer->passes[kind].session, trainer->inputs,
                                         (size_t)(input - trainer->inputs), trainer->outputs,
                                         (size_t)(output - trainer->outputs));
    note_next_residents(trainer, kind, trainer->outputs + own_count);
    /* A pass reads its constants from the files of the user's model. */
    return error ? files_check(trainer->model, NULL, 0, error)
                 : tell_ranks(trainer, weft_model_check_files(trainer->model));
}

static void swap(weft_tensor *a, weft_tensor *b)
{
    weft_tensor old = *a;
    *a = *b;
    *b = old;
}

static void take_next_values(weft_trainer *trainer, pass_kind kind)
{
    for (size_t i = 0; i < trainer->variable_count; i++)
        for (part part = 0; part < PART_SPARE; part++) {
            variable *variable = &trainer->variables[i];
            if (!pass_writes(kind, variable, part))
                continue;
            if (part == PART_VALUE && !variable->next_residents[part].data)
                swap(&variable->parts[PART_VALUE], &variable->parts[PART_SPARE]);
            swap(&variable->residents[part], &variable->next_residents[part]);
            weft_tensor_free(&variable->next_residents[part]);
        }
}

weft_error *pass_probe(weft_trainer *trainer, dataset *set, int64_t rows, weft_shape *prediction)
{
    TRY(open_pass(trainer, PASS_PROBE));
    weft_binding *shape = trainer->outputs;
    *shape = (weft_binding){OWN_NAME("shape")};
    TRY(run_pass(trainer, PASS_PROBE, &(row_span){set, .count = rows}, 1));
    prediction->rank = (int)weft_tensor_count(&shape->tensor);
    memcpy(prediction->dims, shape->tensor.data, (size_t)prediction->rank * sizeof(int64_t));
    weft_tensor_free(&shape->tensor);
    return NULL;
}

/* How many terms the rows' loss is a mean of: their labels, or else the rows. At least 1. */
static double count_terms(const weft_trainer *trainer, const row_span *rows)
{
    int64_t count = rows->count;
    if (recipe_loss(&trainer->recipe) == LOSS_CROSS_ENTROPY)
        count = dataset_count_labels(rows->set, rows->order, rows->first, rows->count,
                                     trainer->recipe.ignored_label);
    return (double)max_int(count, 1);
}

/* The batch of `rows` that starts `done` rows in. Sets its factors, for a mean over `terms`. */
static row_span next_batch(weft_trainer *trainer, const row_span *rows, int64_t done, double terms)
{
    int64_t count = min_int(trainer->recipe.batch, rows->count - done);
    bool is_sum = recipe_loss(&trainer->recipe) == LOSS_CROSS_ENTROPY;
    trainer->factors[FACTOR_SHARE] = (is_sum ? 1 : (double)count) / terms;
    trainer->factors[FACTOR_CARRY] = done > 0;
    trainer->run_number = (int64_t)mix_keys(~rows->order.key, (uint64_t)(rows->first + done));
    return (row_span){rows->set, rows->order, rows->first + done, count};
}

/* Adds the batch's loss and its number of right labels, both times `weight`. */
static weft_error *add_score(weft_trainer *trainer, const row_span *batch, double weight,
                             weft_score *score)
{
    double loss = 0, right = 0;
    trainer->outputs[0] = scalar(OWN_NAME("loss"), &loss);
    trainer->outputs[1] = scalar(OWN_NAME("right"), &right);
    TRY(run_pass(trainer, PASS_EVALUATE, batch,
                 1 + (recipe_loss(&trainer->recipe) == LOSS_CROSS_ENTROPY)));
    score->loss += weight * loss;
    score->accuracy += weight * right;
    return NULL;
}

/* Scores a short batch for a model that takes only full ones. It is padded with copies of the
 * data's last row, and their share is then subtracted by scoring a batch of such copies alone. */
static weft_error *add_filled_score(weft_trainer *trainer, row_span batch, weft_score *score)
{
    double filled = (double)batch.count / (double)trainer->recipe.batch;
    if (recipe_loss(&trainer->recipe) != LOSS_CROSS_ENTROPY)
        trainer->factors[FACTOR_SHARE] /= filled;
    batch.count = trainer->recipe.batch;
    TRY(add_score(trainer, &batch, 1, score));
    batch.first = batch.set->rows;
    return add_score(trainer, &batch, filled - 1, score);
}

static weft_error *evaluate(weft_trainer *trainer, const row_span *rows, weft_score *score)
{
    double terms = count_terms(trainer, rows);
    TRY(open_pass(trainer, PASS_EVALUATE));
    *score = (weft_score){0};
    for (int64_t done = 0; done < rows->count; done += trainer->recipe.batch) {
        row_span batch = next_batch(trainer, rows, done, terms);
        TRY(trainer->has_fixed_batch && batch.count < trainer->recipe.batch
                ? add_filled_score(trainer, batch, score)
                : add_score(trainer, &batch, 1, score));
    }
    bool has_labels = recipe_loss(&trainer->recipe) == LOSS_CROSS_ENTROPY;
    score->accuracy = has_labels ? round(score->accuracy) / terms : NAN;
    return NULL;
}

weft_error *weft_trainer_validate(weft_trainer *trainer, weft_score *score)
{
    dataset *set = &trainer->validation;
    if (!set->rows)
        return error_new(WEFT_INVALID, "the trainer has no validation data");
    return evaluate(trainer, &(row_span){set, .count = set->rows}, score);
}

static row_span rows_of_step(weft_trainer *trainer, int64_t step)
{
    const weft_training *progress = &trainer->progress;
    uint64_t epoch = (uint64_t)(step / progress->steps_per_epoch);
    int64_t first = step % progress->steps_per_epoch * progress->rows_per_step;
    return (row_span){&trainer->training,
                      {trainer->recipe.shuffle, mix_keys((uint64_t)trainer->recipe.seed, epoch)},
                      first,
                      min_int(progress->rows_per_step, progress->rows - first)};
}

static void set_update_factors(weft_trainer *trainer, double rate)
{
    const weft_recipe *recipe = &trainer->recipe;
    double step_number = (double)trainer->progress.step + 1;
    double spread = sqrt(1 - pow(recipe->beta2, step_number));
    trainer->factors[FACTOR_RATE] = recipe->optimizer == OPTIMIZER_ADAMW
                                        ? rate * spread / (1 - pow(recipe->beta1, step_number))
                                        : rate;
    trainer->factors[FACTOR_EPSILON] = recipe->epsilon * spread;
    trainer->factors[FACTOR_DECAY] = 1 - rate * recipe_weight_decay(recipe);
}

static bool has_statistics(const weft_trainer *trainer)
{
    for (size_t i = 0; i < trainer->variable_count; i++)
        if (trainer->variables[i].is_statistic)
            return true;
    return false;
}

/* Makes the error for a loss that is not finite, and decides whether the state is spoiled. The step
 * has changed nothing, unless an earlier batch of it moved the running statistics. If the weights
 * give a finite loss on the previous step's rows, they are good and the fault is in the data. */
static weft_error *refuse_loss(weft_trainer *trainer, double loss, int64_t done)
{
    int64_t step = trainer->progress.step;
    weft_score score = {0};
    if (step) {
        row_span before = rows_of_step(trainer, step - 1);
        TRY(evaluate(trainer, &before, &score));
    }
    trainer->is_spoiled = !isfinite(score.loss) || (done && has_statistics(trainer));
    return error_new(WEFT_NUMERIC, "the loss is not finite (%s): %s", isnan(loss) ? "NaN" : "inf",
                     isfinite(score.loss) ? "look for a NaN or a huge value in the data"
                                          : "training has diverged; try a lower learning rate, a "
                                            "warm-up or clipping");
}

static weft_error *take_step(weft_trainer *trainer, double *step_loss)
{
    const weft_recipe *recipe = &trainer->recipe;
    int64_t step = trainer->progress.step;
    pass_kind kind = recipe->accumulate > 1 ? PASS_ACCUMULATE : PASS_STEP;
    row_span rows = rows_of_step(trainer, step);
    double terms = count_terms(trainer, &rows);
    TRY(open_pass(trainer, kind));
    trainer->is_spoiled = true;
    for (int64_t done = 0; done < rows.count; done += recipe->batch) {
        row_span batch = next_batch(trainer, &rows, done, terms);
        double loss = 0;
        trainer->outputs[0] = scalar(OWN_NAME("loss"), &loss);
        TRY(run_pass(trainer, kind, &batch, 1));
        if (!isfinite(loss))
            return refuse_loss(trainer, loss, done);
        take_next_values(trainer, kind);
        *step_loss += loss;
    }
    if (kind == PASS_ACCUMULATE) {
        TRY(open_pass(trainer, PASS_APPLY));
        TRY(run_pass(trainer, PASS_APPLY, NULL, 0));
        take_next_values(trainer, PASS_APPLY);
    }
    trainer->is_spoiled = false;
    return NULL;
}

weft_error *weft_trainer_step(weft_trainer *trainer)
{
    weft_training *progress = &trainer->progress;
    if (progress->step >= progress->steps)
        return error_new(WEFT_INVALID, "all %" PRId64 " steps are done", progress->steps);
    TRY(trainer_check_unspoiled(trainer));
    double rate = recipe_rate(&trainer->recipe, progress->step, progress->steps), loss = 0;
    set_update_factors(trainer, rate);
    TRY(error_context(take_step(trainer, &loss), "step %" PRId64, progress->step + 1));
    progress->step++;
    progress->loss = loss;
    progress->rate = rate;
    return NULL;
}

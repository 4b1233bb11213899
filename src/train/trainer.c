#include "src/train/trainer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/dtype.h"
#include "graph/program/inline.h"
#include "src/io/fingerprint.h"
#include "src/session/agreement.h"
#include "src/session/feed.h"
#include "src/session/options.h"
#include "src/train/roles.h"
#include "src/train/step.h"

enum { DEFAULT_BATCH = 32 };

static weft_error *find_prediction(weft_trainer *trainer)
{
    const weft_recipe *recipe = &trainer->recipe;
    const weft_graph *graph = trainer->flat->graph;
    bool is_own = recipe_loss(recipe) == LOSS_OWN;
    if (!graph->output_count)
        return error_new(WEFT_INVALID, "the model has no output");
    trainer->prediction = is_own               ? recipe->loss
                          : recipe->prediction ? recipe->prediction
                                               : graph->outputs[0].declared.name;
    port_index index = {0};
    size_t place = 0;
    weft_error *error = port_index_build(&index, "output", graph->outputs, graph->output_count);
    if (!error)
        error = error_context(port_index_find(&index, trainer->prediction, &place), "%s",
                              is_own ? "the loss is neither cross-entropy nor mse" : "prediction");
    table_free(&index.by_name);
    return error;
}

static weft_error *add_input(weft_trainer *trainer, dataset *set, const char *prefix,
                             const char *name, const weft_tensor *tensor)
{
    const model_port *port = name ? model_find_input(trainer->flat, name) : NULL;
    if (!port)
        return error_new(WEFT_INVALID, "no input is named '%s'", name ? name : "");
    const char *title = arena_format(&trainer->arena, "%sinput '%s'", prefix, name);
    if (!title)
        return error_no_memory();
    return dataset_add(set, port->declared.name, title, tensor, port->declared.dtype);
}

/* The first input that needs data and has none yet, or NULL. */
static const char *missing_input(const weft_trainer *trainer, const dataset *set)
{
    const weft_graph *graph = trainer->flat->graph;
    for (size_t i = 0; i < graph->input_count; i++) {
        const weft_port *port = &graph->inputs[i].declared;
        if (!port->has_default && !port->is_optional && !dataset_has(set, port->name))
            return port->name;
    }
    return NULL;
}

/* A model that computes its own loss takes the target as the one input that is left. */
static weft_error *add_target(weft_trainer *trainer, dataset *set, const char *prefix,
                              const weft_tensor *target)
{
    loss_kind kind = recipe_loss(&trainer->recipe);
    if (kind == LOSS_OWN && !target)
        return NULL;
    if (kind == LOSS_OWN && missing_input(trainer, set))
        return add_input(trainer, set, prefix, missing_input(trainer, set), target);
    if (kind == LOSS_OWN)
        return error_new(WEFT_INVALID, "the model computes its own loss, and no input is left to "
                                       "take a target");
    if (!target)
        return error_new(WEFT_INVALID, "%s needs a %starget", trainer->recipe.loss, prefix);
    const char *title = *prefix ? "the validation target" : "the target";
    if (!target->shape.rank)
        return error_new(WEFT_INVALID, "%s has no axis of rows", title);
    return dataset_add(set, OWN_NAME("target"), title, target,
                       kind == LOSS_CROSS_ENTROPY ? WEFT_INT64 : WEFT_UNDEFINED);
}

static weft_error *take_data(weft_trainer *trainer, const weft_data *data, const char *prefix,
                             dataset *set)
{
    TRY(CHECK_RESERVED(data));
    for (size_t i = 0; i < data->input_count; i++)
        TRY(add_input(trainer, set, prefix, data->inputs[i].name, &data->inputs[i].tensor));
    TRY(add_target(trainer, set, prefix, data->target));
    if (missing_input(trainer, set))
        return error_new(WEFT_INVALID, "%sinput '%s' is missing", prefix,
                         missing_input(trainer, set));
    return set->rows ? NULL : error_new(WEFT_INVALID, "the %sdata has no axis of rows", prefix);
}

/* The number of rows that the model insists on, or 0. */
static int64_t fixed_batch(const weft_trainer *trainer)
{
    for (size_t i = 0; i < trainer->training.column_count; i++) {
        const model_port *port = model_find_input(trainer->flat, trainer->training.columns[i].name);
        if (port && port->declared.shape.rank > 0 && port->declared.shape.dims[0] > 0)
            return port->declared.shape.dims[0];
    }
    return 0;
}

/* Leaves out a short last batch. It cannot be padded, since a BatchNorm would count the padding. */
static weft_error *leave_out_remainder(weft_trainer *trainer)
{
    dataset *set = &trainer->training;
    int64_t batch = trainer->recipe.batch;
    set->used_rows = set->rows / batch * batch;
    if (!set->used_rows)
        return error_new(WEFT_INVALID,
                         "the model takes %" PRId64 " rows at a time, but the data has %" PRId64,
                         batch, set->rows);
    if (set->used_rows == set->rows)
        return NULL;
    trainer->warning = arena_format(&trainer->arena,
                                    "the model takes exactly %" PRId64 " rows at a time, so each "
                                    "epoch leaves out %" PRId64,
                                    batch, set->rows - set->used_rows);
    return trainer->warning ? NULL : error_no_memory();
}

static weft_error *choose_batch(weft_trainer *trainer)
{
    weft_recipe *recipe = &trainer->recipe;
    int64_t fixed = fixed_batch(trainer);
    if (!recipe->batch)
        recipe->batch = fixed ? fixed : DEFAULT_BATCH;
    if (!fixed)
        return NULL;
    if (recipe->batch != fixed)
        return error_new(WEFT_INVALID,
                         "the model takes exactly %" PRId64 " rows at a time, not %" PRId64
                         ": export it with a free batch axis, or accumulate several batches",
                         fixed, recipe->batch);
    trainer->has_fixed_batch = true;
    return leave_out_remainder(trainer);
}

static void count_steps(weft_trainer *trainer)
{
    const weft_recipe *recipe = &trainer->recipe;
    weft_training *progress = &trainer->progress;
    progress->rows = trainer->training.used_rows;
    progress->rows_per_step = min_int(recipe->batch * recipe->accumulate, progress->rows);
    progress->steps_per_epoch = divide_up(progress->rows, recipe->batch * recipe->accumulate);
    double steps = (double)max_int(recipe->epochs, 1) * (double)progress->steps_per_epoch;
    progress->steps = (int64_t)fmin(steps, (double)MAX_ELEMENTS);
    if (recipe->steps && (!recipe->epochs || recipe->steps < progress->steps))
        progress->steps = recipe->steps;
    progress->loss = progress->rate = NAN;
}

static weft_shape without_axis(weft_shape shape, int axis)
{
    shape.rank--;
    memmove(shape.dims + axis, shape.dims + axis + 1,
            (size_t)(shape.rank - axis) * sizeof *shape.dims);
    return shape;
}

/* The classes lie along the last axis or else along the second, as in a segmentation. */
static weft_error *check_labels(weft_trainer *trainer, dataset *set, const weft_shape *logits,
                                const weft_shape *labels)
{
    int last = logits->rank - 1;
    weft_shape before_last = last > 0 ? without_axis(*logits, last) : *logits;
    weft_shape around_second = last > 0 ? without_axis(*logits, 1) : *logits;
    bool is_flat = last == 1 && shape_count(labels) == logits->dims[0];
    int axis = last < 1                                       ? 0
               : is_flat || shape_equal(labels, &before_last) ? last
               : shape_equal(labels, &around_second)          ? 1
                                                              : 0;
    if (!axis || (trainer->class_axis && axis != trainer->class_axis))
        return error_new(WEFT_INVALID,
                         "cross-entropy: expected a label for each vector of logits, but in a "
                         "batch '%s' is %s and the target %s",
                         trainer->prediction, shape_text(logits).text, shape_text(labels).text);
    trainer->class_axis = axis;
    trainer->classes = logits->dims[axis];
    trainer->has_classes_last = axis == last;
    return dataset_check_labels(set, trainer->classes, trainer->recipe.ignored_label);
}

/* Whether two shapes are equal apart from axes of length 1. */
static bool has_same_lengths(const weft_shape *a, const weft_shape *b)
{
    for (int i = 0, j = 0;; i++, j++) {
        while (i < a->rank && a->dims[i] == 1)
            i++;
        while (j < b->rank && b->dims[j] == 1)
            j++;
        if (i == a->rank || j == b->rank || a->dims[i] != b->dims[j])
            return i == a->rank && j == b->rank;
    }
}

/* Finds whatever is wrong with a data set now, rather than hours into the job. */
static weft_error *check_data(weft_trainer *trainer, dataset *set)
{
    int64_t batch = trainer->recipe.batch;
    int64_t rows = trainer->has_fixed_batch ? batch : min_int(batch, set->rows);
    weft_shape prediction = {0};
    TRY(pass_probe(trainer, set, rows, &prediction));
    weft_shape target = set->columns[set->column_count - 1].all.shape;
    target.dims[0] = rows;
    loss_kind kind = recipe_loss(&trainer->recipe);
    if (kind == LOSS_CROSS_ENTROPY)
        return check_labels(trainer, set, &prediction, &target);
    if (kind == LOSS_MSE && !has_same_lengths(&prediction, &target))
        return error_new(WEFT_INVALID, "mse: in a batch '%s' is %s, but the target is %s",
                         trainer->prediction, shape_text(&prediction).text,
                         shape_text(&target).text);
    return NULL;
}

static weft_error *set_up(weft_trainer *trainer, const weft_data *training,
                          const weft_data *validation)
{
    TRY(model_flatten(trainer->model, &trainer->flat));
    TRY(find_prediction(trainer));
    TRY(take_data(trainer, training, "", &trainer->training));
    if (validation)
        TRY(take_data(trainer, validation, "validation ", &trainer->validation));
    TRY(choose_batch(trainer));
    count_steps(trainer);
    TRY(roles_find(trainer));
    return variables_choose(trainer);
}

/* The job's seed goes into each run's number, so the passes' sessions always have the seed 0. */
static weft_error *choose_seed(weft_trainer *trainer)
{
    weft_options *options = &trainer->options;
    if (trainer->recipe.seed != NO_SEED)
        options->seed = trainer->recipe.seed;
    trainer->has_drawn_seed = options->seed == NO_SEED;
    TRY(options_choose_seed(options));
    trainer->recipe.seed = options->seed;
    options->seed = 0;
    return NULL;
}

weft_error *trainer_fingerprint(weft_trainer *trainer)
{
    if (!digest_equal(trainer->model_fingerprint, (digest){0}))
        return NULL;
    digest model = fingerprint_of_model(trainer->model),
           data = dataset_fingerprint(&trainer->training);
    TRY(weft_model_check_files(trainer->model));
    TRY(dataset_check_files(&trainer->training));
    trainer->model_fingerprint = model;
    trainer->data_fingerprint = data;
    return NULL;
}

weft_error *trainer_check_unspoiled(const weft_trainer *trainer)
{
    return trainer->is_spoiled
               ? error_new(WEFT_NUMERIC, "a step has failed, and left a state that cannot be used")
               : NULL;
}

/* Zero times a number is zero, unless the number is not finite. */
#define DEFINE_IS_FINITE(id, name, T, lowest, highest)                                             \
    static bool is_finite_##name(const T *elements, int64_t count)                                 \
    {                                                                                              \
        T sum = 0;                                                                                 \
        _Pragma("omp simd reduction(+ : sum)") for (int64_t i = 0; i < count; i++) sum +=          \
            elements[i] * 0;                                                                       \
        return sum == 0;                                                                           \
    }

REAL_DTYPES(DEFINE_IS_FINITE)

weft_error *trainer_fetch_state(const weft_trainer *trainer)
{
    TRY(trainer_check_unspoiled(trainer));
    TRY(variables_fetch(trainer));
    for (size_t i = 0; i < trainer->variable_count; i++)
        for (part part = 0; part < STATE_PARTS; part++) {
            const weft_tensor *held = &trainer->variables[i].parts[part];
            int64_t count = held->data ? weft_tensor_count(held) : 0;
            if (held->dtype == WEFT_FLOAT32 ? !is_finite_float32(held->data, count)
                                            : !is_finite_float64(held->data, count))
                return error_new(WEFT_NUMERIC, "after step %" PRId64 ", '%s' is not finite",
                                 trainer->progress.step, trainer->variables[i].initial->name);
        }
    return NULL;
}

static weft_error *agree_on_data(weft_ranks *ranks, const weft_data *data, const char *title)
{
    const weft_tensor *target = data ? data->target : NULL;
    TRY(error_context(
        agree_on_inputs(ranks, data ? data->inputs : NULL, data ? data->input_count : 0), "%s",
        title));
    return error_context(
        agree_on_inputs(ranks, &(weft_binding){"target", target ? *target : (weft_tensor){0}},
                        target != NULL),
        "%s", title);
}

/* Once the ranks have agreed on the job, its runs need not compare their inputs. */
static weft_error *agree_on_job(weft_trainer *trainer, const weft_data *training,
                                const weft_data *validation)
{
    weft_ranks *ranks = trainer->options.ranks;
    TRY(recipe_compare(&trainer->recipe, ranks));
    TRY(agree_on_model(ranks, trainer->model, &trainer->options));
    TRY(agree_on_data(ranks, training, "the data"));
    TRY(agree_on_data(ranks, validation, "the validation data"));
    trainer->options.has_compared_inputs = true;
    return NULL;
}

static weft_error *start(weft_trainer *trainer, const weft_data *training,
                         const weft_data *validation)
{
    weft_ranks *ranks = trainer->options.ranks;
    TRY(weft_ranks_agree(ranks, model_context(model_error(trainer->model), trainer->model)));
    TRY(agree_on_job(trainer, training, validation));
    TRY(choose_seed(trainer));
    TRY(weft_ranks_agree(ranks,
                         model_context(set_up(trainer, training, validation), trainer->model)));
    TRY(check_data(trainer, &trainer->training));
    if (validation)
        TRY(check_data(trainer, &trainer->validation));
    /* Checkpoints need the data's fingerprint. It is taken now, since a job that is told to stop
     * has no time to read all its data; but a job of less than an epoch may never need it. */
    const weft_training *progress = &trainer->progress;
    bool fingerprints_now = progress->steps >= progress->steps_per_epoch && !weft_ranks_own(ranks);
    return weft_ranks_agree(ranks, fingerprints_now ? trainer_fingerprint(trainer) : NULL);
}

weft_error *weft_trainer_create(const weft_model *model, const weft_recipe *recipe,
                                const weft_options *options, const weft_data *training,
                                const weft_data *validation, weft_trainer **trainer)
{
    *trainer = NULL;
    if (!model || !training)
        return error_new(WEFT_INVALID, "training needs a model and data");
    weft_trainer *made = memory_zeroed(1, sizeof *made);
    if (!made)
        return error_no_memory();
    made->model = model;
    made->options = options ? *options : options_default();
    made->options.run_number = &made->run_number;
    made->memory_limit = made->options.memory_limit;
    made->options.batch = 0; /* the recipe has its own */
    made->locked_folder = -1;
    weft_error *error = recipe_copy(recipe, &made->recipe);
    if (!error)
        error = start(made, training, validation);
    if (error)
        weft_trainer_free(made);
    else
        *trainer = made;
    return error;
}

void weft_trainer_free(weft_trainer *trainer)
{
    if (!trainer)
        return;
    passes_close(trainer);
    variables_free(trainer);
    if (trainer->locked_folder >= 0)
        (void)close(trainer->locked_folder);
    dataset_free(&trainer->training);
    dataset_free(&trainer->validation);
    weft_model_free(trainer->flat);
    table_free(&trainer->usages);
    notes_free(&trainer->notes);
    arena_free(&trainer->recipe.arena);
    arena_free(&trainer->arena);
    memory_free(trainer);
}

weft_training weft_trainer_progress(const weft_trainer *trainer)
{
    weft_training progress = trainer->progress;
    progress.seed = trainer->recipe.seed;
    return progress;
}

bool weft_trainer_variable_at(const weft_trainer *trainer, size_t index, weft_port *port,
                              bool *is_statistic)
{
    if (index >= trainer->variable_count)
        return false;
    const model_tensor *initial = trainer->variables[index].initial;
    *port = (weft_port){initial->name, initial->dtype, initial->shape};
    *is_statistic = trainer->variables[index].is_statistic;
    return true;
}

const char *weft_trainer_warning_at(const weft_trainer *trainer, size_t index)
{
    return index ? NULL : trainer->warning;
}

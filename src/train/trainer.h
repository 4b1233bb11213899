/* What the parts of a trainer share.
 *
 * usages.c finds what reads each initializer and marks.c what the exporter said of it. From those
 * roles.c tells parameters from constants, variables.c chooses what is trained, and traps.c refuses
 * an export that has become another model. passes.c writes each pass over a batch as a model of its
 * own, around a copy of the user's. step.c runs those, checkpoint.c saves and restores the state,
 * and result.c writes the trained model. */
#pragma once

#include "sched/machine/options.h"
#include "src/train/passes.h"
#include "src/train/recipe.h"
#include "src/train/usages.h"

/* The names that training adds to a model all start like this. */
#define OWN_NAME(name) "weft.train/" name

struct weft_trainer {
    arena arena;
    const weft_model *model;
    weft_model *flat; /* the model without functions, which `usages` describes */
    table usages;     /* by name */
    exporter_notes notes;
    weft_recipe recipe;
    weft_options options;
    size_t memory_limit; /* of the whole job; the options have what the state leaves */

    const char *prediction; /* the output that the loss is made from */
    int64_t classes;        /* for cross-entropy */
    int class_axis;
    bool has_classes_last;
    dataset training, validation;

    variable *variables;
    size_t variable_count;
    table variables_by_name;
    bool has_version_1_variables; /* of variables: see variables_choose_as_version_1 */
    bool has_training_batch_norm; /* as the model was exported */
    bool has_fixed_batch;
    bool has_drawn_seed; /* nobody chose the recipe's, so a checkpoint's replaces it */
    const char *warning; /* or NULL */

    training_pass passes[PASS_COUNT];
    double factors[FACTOR_COUNT];
    int64_t run_number; /* for random ops: it follows from the seed and the batch's place */
    weft_binding *inputs, *outputs; /* room for any pass's */
    weft_training progress;
    bool is_spoiled; /* a failed step has left a state that is not worth keeping */

    digest model_fingerprint, data_fingerprint; /* zeros until trainer_fingerprint */
    int locked_folder;                          /* a descriptor, or -1 */
};

/* Reads all of the model and of the training data, unless that has been done. */
weft_error *trainer_fingerprint(weft_trainer *trainer);
weft_error *trainer_check_unspoiled(const weft_trainer *trainer);
/* That too, and that all of the state is finite. */
weft_error *trainer_check_state(const weft_trainer *trainer);

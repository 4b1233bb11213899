/* Training. A trainer's struct is here, and trainer.c sets it up from a recipe (recipe.h) and data
 * (dataset.h).
 *
 * usages.h finds what reads each initializer, and exporter_notes.h what the exporter said of it.
 * From those roles.h tells parameters from constants, variables.h chooses what is trained, and
 * export_checks.h refuses an export that would train as another model. passes.h writes each pass
 * over a batch as a model of its own, around a copy of the user's, and step.h runs those.
 * checkpoint.h saves and restores the state, in the files that checkpoint_folder.c manages.
 * result.c writes the trained model. */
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
    bool has_version_1_variables; /* see variables_choose_as_version_1 */
    bool has_training_batch_norm; /* some BatchNorm was exported in training mode */
    bool has_fixed_batch;
    bool has_drawn_seed; /* the user gave no seed, so a checkpoint's replaces it */
    const char *warning; /* or NULL */

    training_pass passes[PASS_COUNT];
    double factors[FACTOR_COUNT];
    int64_t run_number; /* what random ops hash; it follows from the seed and the batch's place */
    weft_binding *inputs, *outputs; /* room for the bindings of any pass */
    weft_training progress;
    bool is_spoiled; /* a failed step has left a state that is not worth keeping */

    digest model_fingerprint, data_fingerprint; /* zeros until trainer_fingerprint */
    int locked_folder;                          /* a descriptor, or -1 */
};

/* Takes the fingerprints of the model and the training data, once. This reads all of both. */
weft_error *trainer_fingerprint(weft_trainer *trainer);
weft_error *trainer_check_unspoiled(const weft_trainer *trainer);
/* Brings the state to the host. Fails if the trainer is spoiled, or if any element is not finite.
 */
weft_error *trainer_fetch_state(const weft_trainer *trainer);

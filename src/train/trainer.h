/* What the parts of a trainer share.
 *
 * variables.c chooses what is trained, and traps.c warns of what an exporter did to it. passes.c
 * writes each pass over a batch as a model of its own, around a copy of the user's. step.c runs
 * those, checkpoint.c saves and restores the state, and result.c writes the trained model. */
#ifndef WEFT_SRC_TRAIN_TRAINER_H
#define WEFT_SRC_TRAIN_TRAINER_H

#include "graph/model.h"
#include "sched/machine.h"
#include "src/train/dataset.h"
#include "src/train/recipe.h"

/* The names that training adds to a model all start like this. */
#define OWN_NAME(name) "weft.train/" name

/* The tensors that a variable may have. The state, which checkpoints hold, comes first. */
typedef enum part {
    PART_VALUE,
    PART_MEAN,   /* of the gradient: SGD's momentum, or AdamW's first moment */
    PART_SQUARE, /* AdamW's second moment */
    PART_SUM,    /* of the gradients of a step's batches so far */
    PART_SPARE,  /* takes the next value, since the backward pass still reads this one */
    PART_COUNT,
    STATE_PARTS = PART_SUM
} part;

/* An initializer that training changes. It is held in float32 at least. */
typedef struct variable {
    const model_tensor *initial;
    bool is_statistic; /* a running mean or variance, which has no gradient */
    bool is_filter;    /* a convolution's, held with its channels last as the kernels want it */
    const char *names[PART_COUNT];      /* as a pass's inputs */
    const char *next_names[PART_COUNT]; /* as its outputs */
    weft_tensor parts[PART_COUNT];      /* with no data where it has no such part */
} variable;

/* How the nodes that the loss depends on read a value. */
typedef struct usage {
    const model_port *hint; /* what the file says of it, or NULL */
    const weft_node *producer;
    const weft_node *reader; /* the last one found */
    size_t input;            /* which of that reader's inputs it is */
    size_t read_count;
    bool is_needed;
    bool is_setting; /* some reader takes a shape or a mode from it */
    bool is_statistic;
} usage;

typedef enum pass_kind {
    PASS_PROBE,      /* gives the prediction's shape */
    PASS_EVALUATE,   /* gives the loss, and how many labels are right */
    PASS_STEP,       /* forward, backward and update */
    PASS_ACCUMULATE, /* forward and backward, adding to the sums */
    PASS_APPLY,      /* the update, from the sums */
    PASS_COUNT
} pass_kind;

typedef struct pass {
    weft_model *model;
    weft_session *session;
} pass;

/* The numbers that a pass takes besides tensors, so that one plan serves every step. */
typedef enum factor {
    FACTOR_SHARE, /* of a batch's loss in its step's */
    FACTOR_CARRY, /* 0 for a step's first batch, and then 1 */
    FACTOR_RATE,
    FACTOR_DECAY,
    FACTOR_EPSILON,
    FACTOR_COUNT
} factor;

extern const char *const factor_names[FACTOR_COUNT];

struct weft_trainer {
    arena arena;
    const weft_model *model;
    weft_model *flat; /* the model without functions, which `usages` describes */
    table usages;     /* by name */
    weft_recipe recipe;
    weft_options options;

    const char *prediction; /* the output that the loss is made from */
    int64_t classes;        /* for cross-entropy */
    int class_axis;
    bool has_classes_last;
    dataset training, validation;

    variable *variables;
    size_t variable_count, variable_capacity;
    table variables_by_name;
    const char **warnings;
    size_t warning_count, warning_capacity;

    pass passes[PASS_COUNT];
    double factors[FACTOR_COUNT];
    int64_t run_number; /* for random ops: it follows from the seed and the batch's place */
    weft_binding *inputs, *outputs; /* room for any pass's */
    weft_training progress;
    bool is_spoiled; /* a failed step has left a state that is not worth keeping */

    digest identity;   /* of the model, once a checkpoint has needed it */
    int locked_folder; /* a descriptor, or -1 */
};

/* variables.c */

/* Finds the usages, and lists and allocates the variables. */
weft_error *variables_choose(weft_trainer *trainer);
/* NULL for a name that has none. */
const usage *usage_of(const weft_trainer *trainer, const char *name);
const variable *variable_named(const weft_trainer *trainer, const char *name);
/* The value as the model has it. `elements` has room for the initializer's type and shape. */
void variable_export(const variable *variable, void *elements);
bool node_is(const weft_node *node, const char *op);

/* traps.c */

weft_error *trainer_warn(weft_trainer *trainer, const char *format, ...) PRINTF_LIKE(2);
weft_error *traps_find(weft_trainer *trainer);

/* passes.c */

/* The model may be there to free after an error. */
weft_error *pass_build(const weft_trainer *trainer, pass_kind kind, weft_model **model);
/* Whether the pass gives the next value of this part. */
bool pass_writes(pass_kind kind, const variable *variable, part part);

/* step.c */

/* The prediction's shape for the first rows of a data set. */
weft_error *pass_probe(weft_trainer *trainer, dataset *set, int64_t rows, weft_shape *prediction);

/* result.c */

weft_error *trainer_check_unspoiled(const weft_trainer *trainer);
/* That too, and that all of the state is finite. */
weft_error *trainer_check_state(const weft_trainer *trainer);

#endif

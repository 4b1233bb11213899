/* What the parts of a trainer share.
 *
 * usages.c finds what reads each initializer and marks.c what the exporter said of it. From those
 * roles.c tells parameters from constants, variables.c chooses what is trained, and traps.c refuses
 * an export that has become another model. passes.c writes each pass over a batch as a model of its
 * own, around a copy of the user's. step.c runs those, checkpoint.c saves and restores the state,
 * and result.c writes the trained model. */
#pragma once

#include "graph/model/model.h"
#include "sched/machine/options.h"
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

/* A line of the signature that PyTorch's dynamo exporter writes. */
typedef struct declaration {
    const char *symbol; /* in the traced program */
    const char *name;   /* in the module */
    bool is_parameter, is_output;
    bool is_mutated; /* a buffer that the module writes */
    bool is_intact;  /* the graph has it as it was */
    size_t copies;   /* the initializers that hold it, in any form */
} declaration;

typedef struct export_marks {
    declaration **declarations; /* none without a signature */
    size_t count, capacity;
    table by_symbol, by_name;
    bool is_optimized;   /* the graph is no longer the traced program */
    bool has_only_names; /* PyTorch wrote it, with no signature */
} export_marks;

/* What an export says of an initializer. From ORIGIN_CONSTANT on, that decides its role. */
typedef enum origin {
    ORIGIN_UNKNOWN,
    ORIGIN_STATE,  /* a parameter or a buffer */
    ORIGIN_FOLDED, /* computed from those */
    ORIGIN_LIFTED, /* probably a number in the module's code */
    ORIGIN_CONSTANT,
    ORIGIN_PARAMETER,
    ORIGIN_REARRANGED, /* the elements of parameters, in another order */
    ORIGIN_COMPUTED    /* from parameters */
} origin;

/* What a reader makes of a value. A later one is better evidence of a parameter. */
typedef enum use {
    USE_UNKNOWN,
    USE_NO_GRADIENT,
    USE_TABLE, /* of fixed numbers, such as the data's means or a window */
    USE_ARITHMETIC,
    USE_WEIGHT /* of a layer, or its bias */
} use;

/* ROLE_NONE is for what no pattern can have trained: integers, shapes, and what is not read. */
typedef enum role { ROLE_NONE, ROLE_CONSTANT, ROLE_STATISTIC, ROLE_PARAMETER } role;

typedef struct node_input {
    const weft_node *node; /* NULL for a graph's output */
    size_t index;
    const struct node_input *next;
} node_input;

/* How the nodes that the loss depends on read a value, and what it is. */
typedef struct usage {
    const char *name;
    const char *alias;          /* its name before the export, or else `name` */
    const model_port *port;     /* what the file says of it, or NULL */
    const model_tensor *tensor; /* for an initializer of the main graph */
    const weft_node *producer;
    const node_input *reads; /* the last one found comes first */
    bool is_needed;
    bool is_setting; /* some reader takes a shape or a mode from it */
    bool is_statistic;
    const declaration *declared; /* or NULL */
    origin origin;
    use use;
    role role;
    bool is_requested; /* a constant that a pattern asks for */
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
    export_marks marks;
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
    bool has_first_choice;        /* of variables: see variables_take_first_choice */
    bool has_training_batch_norm; /* as the model was exported */
    bool has_fixed_batch;
    bool has_drawn_seed; /* nobody chose the recipe's, so a checkpoint's replaces it */
    const char *warning; /* or NULL */

    pass passes[PASS_COUNT];
    double factors[FACTOR_COUNT];
    int64_t run_number; /* for random ops: it follows from the seed and the batch's place */
    weft_binding *inputs, *outputs; /* room for any pass's */
    weft_training progress;
    bool is_spoiled; /* a failed step has left a state that is not worth keeping */

    digest model_fingerprint, data_fingerprint; /* zeros until trainer_fingerprint */
    int locked_folder;                          /* a descriptor, or -1 */
};

/* trainer.c */

/* Reads all of the model and of the training data, unless that has been done. */
weft_error *trainer_fingerprint(weft_trainer *trainer);

/* usages.c */

weft_error *usages_find(weft_trainer *trainer);
/* NULL for a name that has none. */
usage *usage_of(const weft_trainer *trainer, const char *name);
/* Those of the initializers, by index from 0; NULL past the last. */
usage *usage_at(const weft_trainer *trainer, size_t index);
/* `node` may be NULL, and `ops` ends with NULL. */
bool node_is(const weft_node *node, const char *op);
bool node_is_any(const weft_node *node, const char *const *ops);

/* marks.c */

/* Sets the trainer's marks, and each initializer's origin, declaration and alias. */
weft_error *marks_read(weft_trainer *trainer);
void marks_free(export_marks *marks);
/* Whether a node has a line of the traced program; one that calls a function with this in its name;
 * one that reads this symbol. */
bool marks_has_line(const weft_node *node);
bool marks_is_from(const weft_node *node, const char *function);
bool marks_mentions(const weft_node *node, const char *symbol);
/* Whether the optimiser made a node, by a rule whose name starts like this. */
bool marks_has_rule(const weft_node *node, const char *rule);
bool marks_folds_batch_norm(const weft_node *node);
/* Whether a node applies the mask of Dropout2d or its like, which export as plain random ops. In
 * inference such a layer gives the node's first input. */
bool marks_drops_at_random(const weft_trainer *trainer, const weft_node *node);

/* roles.c */

/* Finds the usages, reads the marks, and gives each initializer its role. */
weft_error *roles_find(weft_trainer *trainer);
/* Whether it was exported in inference mode, beside others in training mode. */
bool batch_norm_is_frozen(const weft_trainer *trainer, const weft_node *node);
bool tensor_has_infinity(const model_tensor *tensor);

/* variables.c */

/* Lists and allocates the variables, unless the export is refused. */
weft_error *variables_choose(weft_trainer *trainer);
/* Jobs that began in version 1 of the checkpoints' format chose their variables by size, and go on
 * with them. This replaces the trainer's by those. It is spoiled until their state has been read.
 */
weft_error *variables_take_first_choice(weft_trainer *trainer);
/* Of the names that a choice takes. */
digest variables_digest(const weft_trainer *trainer, bool is_first_choice);
void variables_free(weft_trainer *trainer);
const variable *variable_named(const weft_trainer *trainer, const char *name);
/* The value as the model has it. `elements` has room for the initializer's type and shape. */
void variable_export(const variable *variable, void *elements);

/* traps.c */

weft_error *traps_check(const weft_trainer *trainer);

/* passes.c */

/* The model may be there to free after an error. */
weft_error *pass_build(const weft_trainer *trainer, pass_kind kind, weft_model **model);
/* Whether the pass gives the next value of this part. */
bool pass_writes(pass_kind kind, const variable *variable, part part);

/* step.c */

/* Frees the passes. Each is built again when it is next needed. */
void passes_close(weft_trainer *trainer);
/* The prediction's shape for the first rows of a data set. */
weft_error *pass_probe(weft_trainer *trainer, dataset *set, int64_t rows, weft_shape *prediction);

/* result.c */

weft_error *trainer_check_unspoiled(const weft_trainer *trainer);
/* That too, and that all of the state is finite. */
weft_error *trainer_check_state(const weft_trainer *trainer);

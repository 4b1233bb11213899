/* The subcommands, and the parsed command line that each of them receives. */
#pragma once

#include "src/cli/terminal/text.h"

typedef enum flag_id {
    FLAG_OF,
    FLAG_WRT,
    FLAG_COTANGENT,
    FLAG_CHECK,
    FLAG_INPUT,
    FLAG_SHAPE,
    FLAG_FOLDER,
    FLAG_FORMAT,
    FLAG_EXPECT,
    FLAG_RTOL,
    FLAG_ATOL,
    FLAG_TARGET,
    FLAG_VALIDATION,
    FLAG_VALIDATION_TARGET,
    /* From here to FLAG_FREEZE are a recipe's settings, under the same names. */
    FLAG_LOSS,
    FLAG_PREDICTION,
    FLAG_IGNORE_LABEL,
    FLAG_OPTIMIZER,
    FLAG_LR,
    FLAG_MOMENTUM,
    FLAG_BETA1,
    FLAG_BETA2,
    FLAG_EPSILON,
    FLAG_WEIGHT_DECAY,
    FLAG_CLIP,
    FLAG_SCHEDULE,
    FLAG_WARMUP_STEPS,
    FLAG_TRAINING_BATCH,
    FLAG_ACCUMULATE,
    FLAG_EPOCHS,
    FLAG_STEPS,
    FLAG_SHUFFLE,
    FLAG_AS_IS,
    FLAG_RESUME_ANYWAY,
    FLAG_TRAIN,
    FLAG_FREEZE,
    FLAG_CHECKPOINT,
    FLAG_CHECKPOINT_EVERY,
    FLAG_LOG,
    FLAG_WEIGHTS,
    FLAG_FILE,
    FLAG_BATCH,
    FLAG_CUT,
    FLAG_REPEAT,
    FLAG_WARMUP,
    FLAG_JSON,
    FLAG_RANKS,
    FLAG_CORE_GFLOPS,
    FLAG_NETWORK_GBITS,
    FLAG_DOT,
    FLAG_PRIMITIVES,
    FLAG_MARKDOWN,
    FLAG_BFLOAT16_BITS,
    FLAG_DATA_FOLDER,
    FLAG_OVERWRITE,
    FLAG_PLUGIN,
    FLAG_TRACE,
    FLAG_PROFILE,
    /* These are a session's options, under the same names. */
    FLAG_WORKERS,
    FLAG_DEVICES,
    FLAG_PREFER,
    FLAG_TF32,
    FLAG_BACKEND,
    FLAG_ISA,
    FLAG_TILE,
    FLAG_MEMORY_LIMIT,
    FLAG_SPILL,
    FLAG_REWRITES,
    FLAG_FAST_MATH,
    FLAG_STOP_ON_NAN,
    FLAG_REPRODUCIBLE,
    FLAG_SEED,
    FLAG_HELP,
    FLAG_COUNT
} flag_id;

typedef unsigned __int128 flag_set;

#define FLAG(name) ((flag_set)1 << FLAG_##name)
#define SESSION_FLAGS (FLAG(HELP) - FLAG(WORKERS))
#define COMMON_FLAGS (FLAG(PLUGIN) | FLAG(HELP))
#define TRAINING_FLAGS (2 * FLAG(WEIGHTS) - FLAG(TARGET))
#define RUNNING_FLAGS (SESSION_FLAGS | FLAG(TRACE) | FLAG(PROFILE) | FLAG(OVERWRITE))
#define BATCH_FLAGS (FLAG(BATCH) | FLAG(CUT))
#define READING_FLAGS (FLAG(INPUT) | FLAG(BFLOAT16_BITS) | FLAG(DATA_FOLDER))

/* A null pointer follows the words, unless there are none. */
typedef struct word_list {
    const char **words;
    size_t count;
} word_list;

/* The words are those of `argv`. A switch has the word "on". */
typedef struct arguments {
    word_list operands;
    word_list flags[FLAG_COUNT];
    weft_options *options;
    weft_ranks *ranks; /* NULL for a process on its own */
} arguments;

typedef struct command {
    const char *name;
    status (*run)(const arguments *arguments);
    const char *operand; /* what it needs one of, or NULL */
    bool many_operands;
    flag_set flags, required;
    const char *synopsis, *summary, *details;
} command;

/* `argv` starts at the command's name. Call arguments_free whatever the result. */
status arguments_parse(const command *command, int argc, char **argv, arguments *arguments);
void arguments_free(arguments *arguments);
void print_flags(flag_set set);

const char *flag_name(flag_id flag);
/* The last value given, or NULL. */
const char *flag_value(const arguments *arguments, flag_id flag);
/* Leaves `*number` alone if the flag was not given. */
status flag_number(const arguments *arguments, flag_id flag, size_t lowest, size_t *number);
/* Loads a model, whose data may lie in the folders of --data-folder. */
weft_error *model_load(const arguments *arguments, const char *path, weft_model **model);

status command_run(const arguments *arguments);
status command_bench(const arguments *arguments);
status command_check(const arguments *arguments);
status command_show(const arguments *arguments);
status command_plan(const arguments *arguments);
status command_grad(const arguments *arguments);
status command_export(const arguments *arguments);
status command_train(const arguments *arguments);
status command_ops(const arguments *arguments);
status command_devices(const arguments *arguments);

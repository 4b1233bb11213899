/* What the commands share. This file parses the command line, whose flags flags.h lists.
 *
 * bindings.h reads input files, and shapes.h makes inputs from --shape. output_folder.h names and
 * saves outputs, parts.h does so from several ranks, and overwrite.h keeps them off the files that
 * are read. compare.h checks results. ranks.h and profile.h wrap the commands that run a model. */
#pragma once

#include "src/cli/common/flags.h"
#include "src/cli/terminal/text.h"
#include "src/settings/settings.h"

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
    const char *operand; /* the name of the operand that it needs, or NULL */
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
/* Parses the flags that the table names into `target`. The fields of those not given stay. */
status flags_read(const arguments *arguments, const setting_entry *table, size_t count,
                  void *target);
/* Reports and frees the error of a setting, as wrong usage of its flag. NULL gives STATUS_OK. */
status flag_refuse(weft_error *error);
/* The type of an entry that is a count, in a table for flags_read. */
#define COUNT_FROM(least)                                                                          \
    SETTING_DIGITS, "a whole number from " #least " to 100000000", least, 100000000

/* Loads a model, whose data may lie in the folders of --data-folder. */
weft_error *model_load(const arguments *arguments, const char *path, weft_model **model);

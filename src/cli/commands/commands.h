/* The commands: `weft NAME` is command_NAME, in NAME.c. To add one, declare it here and give it an
 * entry in the table of src/cli/main.c.
 *
 * The other files each serve one command. batch.c is `run --batch`, dot.c `show --dot`, and
 * forecast.c `plan --ranks`. grad_check.c and differences.c are `grad --check`. train_folder.c and
 * train_log.c keep the checkpoints' folder and the log of `train`. */
#pragma once

#include "src/cli/common/arguments.h"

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

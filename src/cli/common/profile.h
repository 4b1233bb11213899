/* --trace and --profile, for every command that runs a model. */
#ifndef WEFT_CLI_PROFILE_H
#define WEFT_CLI_PROFILE_H

#include "src/cli/common/command.h"

/* Runs the command, under a recorder if its flags ask for one. A failed job leaves no trace. */
status profile_command(const command *command, const arguments *arguments);

#endif

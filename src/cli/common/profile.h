/* --trace and --profile, for every command that runs a model. */
#pragma once

#include "src/cli/common/arguments.h"

/* Runs the command, under a recorder if its flags ask for one. A failed job leaves no trace. */
status profile_command(const command *command, const arguments *arguments);

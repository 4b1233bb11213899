/* A command under mpirun or srun. Every rank runs it, and only rank 0 prints. */
#pragma once

#include "src/cli/common/arguments.h"

/* Starts the ranks, and silences all but the first. Gives NULL for a process on its own. */
status ranks_enter(weft_ranks **ranks);
/* Fails on every rank unless all have the same command line, and would write to the same files. */
status ranks_compare_commands(const command *command, const arguments *arguments);
/* Waits for the other ranks. Returns a failure if any has failed, and has rank 0 say why. */
status ranks_exit(weft_ranks *ranks, status own);

static inline bool is_first_rank(const arguments *arguments)
{
    return weft_ranks_own(arguments->ranks) == 0;
}

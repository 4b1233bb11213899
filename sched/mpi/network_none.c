/* Replaces sched/mpi/network.c in a build without MPI. */
#include "sched/mpi/network.h"

weft_error *network_open(const int *communicator, const network **opened)
{
    (void)communicator;
    *opened = NULL;
    return error_new(WEFT_UNSUPPORTED, "this build of weft has no MPI, so it cannot run on ranks");
}

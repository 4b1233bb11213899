/* MPI and StarPU-MPI as they are loaded at run time, and what the files of this folder share. */
#pragma once

#include <dlfcn.h>
#include <starpu_mpi.h>

#include "sched/mpi/network.h"

/* Open MPI's constants are the addresses of its variables, which would tie weft to it at link time.
 */
#ifdef OMPI_PREDEFINED_GLOBAL
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, variable) ((type)dlsym(RTLD_DEFAULT, #variable))
#endif

/* clang-format off */
#define MPI_FUNCTIONS(ROW) \
    ROW(Abort) ROW(Allgather) ROW(Comm_dup) ROW(Comm_free) ROW(Comm_rank) \
    ROW(Comm_set_errhandler) ROW(Comm_size) ROW(Comm_split_type) ROW(Finalize) ROW(Finalized) \
    ROW(Iallreduce) ROW(Ibcast) ROW(Init_thread) ROW(Initialized) ROW(Iprobe) ROW(Irecv) \
    ROW(Isend) ROW(Query_thread) ROW(Test)
#define STARPU_MPI_FUNCTIONS(ROW) \
    ROW(init_comm) ROW(irecv_detached) ROW(isend_detached_prio) ROW(shutdown)
/* clang-format on */

#define MPI_POINTER(name) __typeof__(MPI_##name) *(name);
#define STARPU_MPI_POINTER(name) __typeof__(starpu_mpi_##name) *(name);

extern struct mpi {
    MPI_FUNCTIONS(MPI_POINTER)
    STARPU_MPI_FUNCTIONS(STARPU_MPI_POINTER)
    MPI_Comm (*from_fortran)(MPI_Fint communicator);
    void (*register_communicator)(MPI_Comm communicator); /* NULL before StarPU 1.4 */
} mpi;

weft_error *mpi_load(void);

/* courier.c: the transfers of tiles, on a communicator that nothing else uses. */

weft_error *courier_start(MPI_Comm communicator, int rank);
void courier_post(const transfer *transfer);
void courier_nudge(void);
bool courier_is_running(void);
/* Waits until it has nothing in flight. */
void courier_rest(void);
/* Every process of the job calls this, or none does. */
void courier_stop(void);

/* The functions of MPI and StarPU-MPI, which mpi_load finds at run time. */
#pragma once

#include <dlfcn.h>
#include <starpu_mpi.h>

#include "base/error.h"

/* Open MPI's constants are the addresses of its variables, which would have to be linked. */
#ifdef OMPI_PREDEFINED_GLOBAL
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, variable) ((type)dlsym(RTLD_DEFAULT, #variable))
#endif

/* clang-format off */
#define MPI_FUNCTIONS(ENTRY) \
    ENTRY(Abort) ENTRY(Allgather) ENTRY(Comm_dup) ENTRY(Comm_free) ENTRY(Comm_rank) \
    ENTRY(Comm_set_errhandler) ENTRY(Comm_size) ENTRY(Comm_split_type) ENTRY(Finalize) ENTRY(Finalized) \
    ENTRY(Iallreduce) ENTRY(Ibcast) ENTRY(Init_thread) ENTRY(Initialized) ENTRY(Iprobe) ENTRY(Irecv) \
    ENTRY(Isend) ENTRY(Query_thread) ENTRY(Test)
#define STARPU_MPI_FUNCTIONS(ENTRY) \
    ENTRY(init_comm) ENTRY(irecv_detached) ENTRY(isend_detached_prio) ENTRY(shutdown)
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

#include "sched/mpi/symbols.h"

#include "base/library.h"
#include "base/memory.h"
#include "config.h"

struct mpi mpi;

#ifdef MPI_Comm_f2c
static MPI_Comm from_fortran(MPI_Fint communicator)
{
    return MPI_Comm_f2c(communicator);
}
#endif

weft_error *mpi_load(void)
{
#define MPI_ENTRY(name) {"MPI_" #name, &mpi.name},
#define STARPU_MPI_ENTRY(name) {"starpu_mpi_" #name, &mpi.name},
    static const library_function functions[] = {
#ifndef MPI_Comm_f2c
        {"MPI_Comm_f2c", &mpi.from_fortran},
#endif
        MPI_FUNCTIONS(MPI_ENTRY) STARPU_MPI_FUNCTIONS(STARPU_MPI_ENTRY)};
    static const library_function newer = {"starpu_mpi_comm_register", &mpi.register_communicator};
    /* StarPU-MPI brings the MPI that it was built with, whose plug-ins need its names global. */
    void *library = dlopen(STARPU_MPI_FOLDER "/" STARPU_MPI_SONAME, RTLD_LAZY | RTLD_GLOBAL);
    if (!library)
        library = dlopen(STARPU_MPI_SONAME, RTLD_LAZY | RTLD_GLOBAL);
    TRY(library_bind(library, "StarPU-MPI", functions, COUNT_OF(functions)));
    weft_error_free(library_bind(library, "StarPU-MPI", &newer, 1));
#ifdef MPI_Comm_f2c
    mpi.from_fortran = from_fortran;
#endif
    return NULL;
}

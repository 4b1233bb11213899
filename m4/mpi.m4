# WEFT_MPI
# Adds --without-mpi, after WEFT_STARPU. Only headers are needed to build: StarPU-MPI, and with it
# MPI, is loaded at run time. Sets MPI_CFLAGS and have_mpi.
AC_DEFUN([WEFT_MPI], [
    AC_ARG_VAR([MPI_CFLAGS], [finds the mpi.h that StarPU was built with @<:@default: from mpicc@:>@])
    WEFT_OPTIONAL([mpi], [HAVE_MPI], [running on several ranks], [
        AC_MSG_CHECKING([for StarPU-MPI])
        starpu_mpi=starpumpi-${starpu#starpu-}
        starpu_mpi_folder=$($PKG_CONFIG --variable=libdir "$starpu")
        starpu_mpi_soname=$($OBJDUMP -p "$starpu_mpi_folder/lib$starpu_mpi.so" 2>/dev/null |
                            sed -n 's/^ *SONAME *//p')
        AS_IF([test -z "$MPI_CFLAGS"],
              [MPI_CFLAGS=$(mpicc -show 2>/dev/null | tr ' ' '\n' | sed -n 's/^-I/-isystem /p' | xargs)])
        weft_saved_CPPFLAGS=$CPPFLAGS
        CPPFLAGS="$STARPU_CFLAGS $MPI_CFLAGS $CPPFLAGS"
        AS_IF([test -n "$starpu_mpi_soname"],
              [AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <starpu_mpi.h>]],
                                                  [[(void)starpu_mpi_init_comm; (void)MPI_Ibcast;]])],
                                 [have_mpi=yes])])
        CPPFLAGS=$weft_saved_CPPFLAGS
        AC_MSG_RESULT([$have_mpi])])
    AC_DEFINE_UNQUOTED([STARPU_MPI_FOLDER], ["$starpu_mpi_folder"], [Where StarPU-MPI was found.])
    AC_DEFINE_UNQUOTED([STARPU_MPI_SONAME], ["$starpu_mpi_soname"], [The name of its library.])
])

# WEFT_CUDA
# Adds --without-cuda, --without-cudnn, --without-cufft and --without-cusolver, after WEFT_STARPU.
# Sets CUDA_LIBS and cuda_summary. It sets CUDA_CFLAGS wherever there is a toolkit, so that
# scripts/lint can read the CUDA sources.
AC_DEFUN([WEFT_CUDA], [
    AC_ARG_VAR([CUDA_HOME], [the CUDA toolkit's folder; by default, that of the nvcc in PATH])
    AS_IF([test -z "$CUDA_HOME"], [
        AC_PATH_PROG([nvcc], [nvcc])
        CUDA_HOME=${nvcc%/bin/nvcc}])
    cuda_folder=
    AS_IF([test -n "$CUDA_HOME" && test "$CUDA_HOME" != /usr], [
        CUDA_CFLAGS="-isystem $CUDA_HOME/include"
        cuda_folder=$CUDA_HOME/lib64
        test -d "$cuda_folder" || cuda_folder=$CUDA_HOME/lib])
    AC_SUBST([CUDA_CFLAGS])
    weft_saved_CPPFLAGS=$CPPFLAGS
    CPPFLAGS="$CUDA_CFLAGS $CPPFLAGS"

    # The driver's own library is opened at run time, so the program starts where there is none.
    cuda_libraries="${cuda_folder:+-L$cuda_folder} -lcublas -lnvrtc -lcudart"
    AS_IF([test "$with_cuda,$starpu_has_cuda" = yes,no],
          [AC_MSG_ERROR([this StarPU has no CUDA: scripts/setup --with-cuda builds one that has])])
    WEFT_OPTIONAL([cuda], [HAVE_CUDA], [the CUDA driver], [
        AS_IF([test "$starpu_has_cuda" = yes], [
            WEFT_TRY_LIBRARY([CUDA 12 or later, with cuBLAS and NVRTC], [$cuda_libraries], [
#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>
#if CUDA_VERSION < 12000
#error unsupported version
#endif
            ], [return nvrtcVersion(0, 0) || cublasCreate(0) || cudaFree(0);],
            [have_cuda=yes CUDA_LIBS=$cuda_libraries
             LDFLAGS="$LDFLAGS ${cuda_folder:+-Wl,-rpath,$cuda_folder}"])])])
    AC_SUBST([CUDA_LIBS])
    AS_CASE([$have_cuda,$starpu_has_cuda],
            [yes,*], [cuda_summary="yes, in ${CUDA_HOME:-/usr}"],
            [no,no], [cuda_summary="no: StarPU has none"],
            [cuda_summary=no])

    # cuDNN, cuFFT and cuSOLVER are opened at run time too, so the build needs only their headers.
    WEFT_OPTIONAL([cudnn], [HAVE_CUDNN], [the convolutions and the attention that use cuDNN], [
        AS_IF([test "$have_cuda" = yes], [
            WEFT_TRY_LIBRARY([cuDNN 9 or later], [], [
#include <cudnn.h>
#if CUDNN_MAJOR < 9
#error unsupported version
#endif
            ], [], [have_cudnn=yes])])])
    WEFT_OPTIONAL([cufft], [HAVE_CUFFT], [the Fourier transforms that use cuFFT], [
        AS_IF([test "$have_cuda" = yes], [
            WEFT_TRY_LIBRARY([cuFFT], [], [#include <cufft.h>], [], [have_cufft=yes])])])
    WEFT_OPTIONAL([cusolver], [HAVE_CUSOLVER], [the factorisations that use cuSOLVER], [
        AS_IF([test "$have_cuda" = yes], [
            WEFT_TRY_LIBRARY([cuSOLVER], [], [#include <cusolverDn.h>], [], [have_cusolver=yes])])])
    CPPFLAGS=$weft_saved_CPPFLAGS
])

AC_PREREQ([2.69])
AC_INIT([weft], [0.1.0])

# The library's interface as libtool counts it, current:revision:age. It is not the release number.
AC_SUBST([LIBRARY_VERSION], [1:0:1])

AC_CONFIG_SRCDIR([include/weft.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AC_CANONICAL_HOST
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

# Tools

AC_PROG_CC
AM_PROG_AR
LT_INIT([pic-only])
AS_IF([test "$enable_shared" = no], [AC_MSG_ERROR([weft always builds its shared library])])
AC_CHECK_TOOL([OBJCOPY], [objcopy])
AS_IF([test -z "$OBJCOPY"], [enable_static=no])
AM_CONDITIONAL([BUILD_STATIC], [test "$enable_static" = yes])
AM_CONDITIONAL([CROSS_COMPILING], [test "$cross_compiling" = yes])
m4_pattern_forbid([^PKG_PROG_PKG_CONFIG], [pkg-config's macros are missing: install pkgconf])
PKG_PROG_PKG_CONFIG
AC_ARG_VAR([PROTOC_C], [the protobuf-c compiler])
AC_CHECK_PROGS([PROTOC_C], [protoc-c])
AS_IF([test -z "$PROTOC_C"],
      [AC_MSG_ERROR([protoc-c is missing (on Debian or Ubuntu: protobuf-c-compiler)])])

# Required libraries

AC_OPENMP
AS_IF([test -z "$OPENMP_CFLAGS"], [AC_MSG_ERROR([$CC does not support OpenMP])])
AC_SEARCH_LIBS([dlopen], [dl])

WEFT_STARPU
WEFT_REQUIRE([HWLOC], [hwloc >= 2.1], [libhwloc-dev])
WEFT_REQUIRE([BLAS], [openblas lapacke], [libopenblas-dev liblapacke-dev])
WEFT_REQUIRE([PROTOBUF], [libprotobuf-c], [libprotobuf-c-dev])
WEFT_REQUIRE([XXHASH], [libxxhash >= 0.8], [libxxhash-dev])
WEFT_REQUIRE([JANSSON], [jansson], [libjansson-dev])
WEFT_REQUIRE([LIBZIP], [libzip >= 1.5], [libzip-dev])
WEFT_REQUIRE([PCRE], [libpcre2-8 >= 10.30], [libpcre2-dev])

# OpenBLAS is loaded at run time, for the reason in codelets/cpu/vendor/openblas.h.
openblas_folder=$($PKG_CONFIG --variable=libdir openblas)
openblas_soname=$($OBJDUMP -p "$openblas_folder/libopenblas.so" | sed -n 's/^ *SONAME *//p')
AS_IF([test -z "$openblas_soname"], [AC_MSG_ERROR([$openblas_folder has no shared OpenBLAS])])
AC_DEFINE_UNQUOTED([OPENBLAS_FOLDER], ["$openblas_folder"], [Where OpenBLAS was found.])
AC_DEFINE_UNQUOTED([OPENBLAS_SONAME], ["$openblas_soname"], [The name of its shared library.])

# Optional libraries

AC_CHECK_DECL([__x86_64__], [x86_64=yes], [x86_64=no])
AS_IF([test "$x86_64" = yes],
      [AC_DEFINE([HAVE_X86_64], [1], [Defined to build the AVX2 and AVX-512 kernels.])
       vector_levels="baseline avx2 avx512"],
      [vector_levels=baseline])
AM_CONDITIONAL([HAVE_X86_64], [test "$x86_64" = yes])

# Two of GCC's passes get in its vectoriser's way: one turns the copy of a vector into a memcpy in
# narrower pieces, and the other turns nested choices, as in clip, into branches.
VECTORISER_CFLAGS="-fno-tree-loop-distribute-patterns -fno-tree-pre"
saved_CFLAGS=$CFLAGS
CFLAGS="$CFLAGS -Werror $VECTORISER_CFLAGS"
AC_COMPILE_IFELSE([AC_LANG_SOURCE([extern int declared;])], [], [VECTORISER_CFLAGS=])
CFLAGS=$saved_CFLAGS
AC_SUBST([VECTORISER_CFLAGS])

# A oneDNN that runs on TBB or SYCL could not be held to the one thread of a task.
WEFT_OPTIONAL([onednn], [HAVE_ONEDNN], [the kernels that use oneDNN], [
    WEFT_TRY_LIBRARY([oneDNN 2 or 3], [-ldnnl], [
#include <oneapi/dnnl/dnnl.h>
#if DNNL_VERSION_MAJOR != 2 && DNNL_VERSION_MAJOR != 3
#error unsupported version
#elif DNNL_CPU_RUNTIME != DNNL_RUNTIME_OMP && DNNL_CPU_RUNTIME != DNNL_RUNTIME_SEQ
#error unsupported threading
#endif
    ], [return !dnnl_version();], [have_onednn=yes ONEDNN_LIBS=-ldnnl])])
AC_SUBST([ONEDNN_LIBS])

# Before glibc 2.35 it has only a few of the functions, and erf is not among them.
WEFT_OPTIONAL([libmvec], [HAVE_LIBMVEC], [the kernels that use glibc's vector maths], [
    WEFT_TRY_LIBRARY([libmvec of glibc 2.35 or later], [-lmvec -lm], [char _ZGVdN8v_erff(void);],
                     [return _ZGVdN8v_erff();], [have_libmvec=yes MVEC_LIBS=-lmvec])])
AC_SUBST([MVEC_LIBS])

WEFT_OPTIONAL([opencl], [HAVE_OPENCL], [the OpenCL driver], [
    WEFT_TRY_LIBRARY([OpenCL 1.2], [-lOpenCL], [
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
    ], [return clGetPlatformIDs(0, 0, 0);], [have_opencl=yes OPENCL_LIBS=-lOpenCL])])
AC_SUBST([OPENCL_LIBS])

# Only its header is needed here: it is loaded at run time.
WEFT_OPTIONAL([clblast], [HAVE_CLBLAST], [the OpenCL products that use CLBlast], [
    AS_IF([test "$have_opencl" = yes],
          [AC_CHECK_HEADER([clblast_c.h], [have_clblast=yes], [],
                           [#define CL_TARGET_OPENCL_VERSION 120])])])

WEFT_CUDA
WEFT_MPI

WEFT_OPTIONAL([cunit], [HAVE_CUNIT], [the unit tests], [
    PKG_CHECK_MODULES([CUNIT], [cunit], [have_cunit=yes], [:])])

# For developers

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make warnings errors])],
              [], [enable_werror=no])
AS_IF([test "$enable_werror" != no], [WERROR_CFLAGS=-Werror])
AC_SUBST([WERROR_CFLAGS])

AC_ARG_ENABLE([sanitizers],
              [AS_HELP_STRING([--enable-sanitizers@<:@=LIST@:>@],
                              [build with -fsanitize=LIST @<:@address,undefined@:>@])],
              [], [enable_sanitizers=no])
AS_IF([test "$enable_sanitizers" = yes], [enable_sanitizers=address,undefined])
AS_IF([test "$enable_sanitizers" != no],
      [SANITIZER_CFLAGS="-fsanitize=$enable_sanitizers -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([SANITIZER_CFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AC_MSG_RESULT([
weft $PACKAGE_VERSION

  prefix          $prefix
  compiler        $CC $CFLAGS
  static library  $enable_static
  StarPU          $starpu_version, with at most $starpu_workers CPU workers
  OpenBLAS        $($PKG_CONFIG --modversion openblas)
  oneDNN          $have_onednn
  libmvec         $have_libmvec
  OpenCL          $have_opencl
  CLBlast         $have_clblast
  CUDA, cuBLAS    $cuda_summary
  cuDNN           $have_cudnn
  cuFFT           $have_cufft
  cuSOLVER        $have_cusolver
  MPI             $have_mpi
  vector levels   $vector_levels
  unit tests      $have_cunit
  -Werror         $enable_werror
  sanitizers      $enable_sanitizers
])

AC_INIT([weft], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall])
AM_SILENT_RULES([yes])
AC_PROG_CC
AM_PROG_AR
LT_INIT([pic-only])
AC_CANONICAL_HOST

PKG_CHECK_MODULES([STARPU], [starpu-1.4], [], [PKG_CHECK_MODULES([STARPU], [starpu-1.3])])
PKG_CHECK_MODULES([HWLOC], [hwloc])
PKG_CHECK_MODULES([BLAS], [openblas lapacke])
PKG_CHECK_MODULES([PROTOBUF], [libprotobuf-c])
PKG_CHECK_MODULES([XXHASH], [libxxhash])
PKG_CHECK_MODULES([JANSSON], [jansson])
PKG_CHECK_MODULES([CUNIT], [cunit])
AC_CHECK_PROGS([PROTOC_C], [protoc-c])
AC_SUBST([ONEDNN_LIBS], [-ldnnl])
AC_DEFINE([HAVE_ONEDNN], [1], [Whether oneDNN is used.])
AM_CONDITIONAL([HAVE_ONEDNN], [true])
AC_SUBST([MVEC_LIBS], [-lmvec])
AC_DEFINE([HAVE_LIBMVEC], [1], [Whether glibc's vector maths library is used.])
AC_DEFINE([HAVE_X86_64], [1], [Whether the AVX2 and AVX-512 kernels are built.])
AM_CONDITIONAL([HAVE_X86_64], [true])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

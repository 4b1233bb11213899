# WEFT_STARPU
# Adds --with-starpu. Sets STARPU_CFLAGS, STARPU_LIBS, starpu_version, starpu_workers and
# starpu_has_cuda.
AC_DEFUN([WEFT_STARPU], [
    AC_ARG_WITH([starpu], [AS_HELP_STRING([--with-starpu=WHICH],
        [1.3, 1.4, or the prefix of an installation @<:@default: the newest installed@:>@])])
    starpu= starpu_folder=
    AS_CASE([$with_starpu],
            [1.3|1.4], [starpu=starpu-$with_starpu],
            [yes], [],
            [/*], [for file in "$with_starpu"/lib*/pkgconfig/starpu-1.[[34]].pc; do
                       test -f "$file" && starpu_folder=$(dirname "$file") starpu=$(basename "$file" .pc)
                   done
                   AS_IF([test -z "$starpu"], [AC_MSG_ERROR([$with_starpu holds no StarPU 1.3 or 1.4])])
                   export PKG_CONFIG_PATH=$starpu_folder${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}],
            [?*], [AC_MSG_ERROR([--with-starpu takes 1.3, 1.4 or an absolute path])])
    AS_IF([test -z "$starpu"],
          [PKG_CHECK_EXISTS([starpu-1.4], [starpu=starpu-1.4], [starpu=starpu-1.3])])
    WEFT_REQUIRE([STARPU], [$starpu], [libstarpu-dev])
    AS_IF([test -n "$starpu_folder"], [LDFLAGS="$LDFLAGS -Wl,-rpath,${starpu_folder%/*}"])

    starpu_version=$($PKG_CONFIG --modversion "$starpu")
    weft_saved_CPPFLAGS=$CPPFLAGS
    CPPFLAGS="$STARPU_CFLAGS $CPPFLAGS"
    AC_COMPUTE_INT([starpu_workers], [STARPU_MAXCPUS], [[#include <starpu_config.h>]],
                   [AC_MSG_ERROR([StarPU's headers do not compile])])
    AC_CHECK_DECL([STARPU_USE_CUDA], [starpu_has_cuda=yes], [starpu_has_cuda=no],
                  [[#include <starpu_config.h>]])
    CPPFLAGS=$weft_saved_CPPFLAGS
])

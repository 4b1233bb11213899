# WEFT_REQUIRE(PREFIX, MODULES, DEBIAN-PACKAGES)
# Sets PREFIX_CFLAGS and PREFIX_LIBS through pkg-config, or stops and says what to install.
# The headers count as the system's, so that their warnings are not ours.
AC_DEFUN([WEFT_REQUIRE], [
    PKG_CHECK_MODULES([$1], [$2], [], [AC_MSG_ERROR([$$1_PKG_ERRORS

Install it (on Debian or Ubuntu: $3), or add its folder to PKG_CONFIG_PATH.])])
    $1_CFLAGS=$(echo " $$1_CFLAGS" | sed 's| -I/usr/include\(/[[^ /]]*-linux-[[^ /]]*\)\{0,1\} | |g; s| -I| -isystem |g')
])

# WEFT_OPTIONAL(NAME, MACRO, PURPOSE, TEST)
# Adds --without-NAME. TEST sets have_NAME to yes if it finds the library; MACRO is then defined in
# config.h and true in Makefile.am. Asking for a library that is missing is an error.
AC_DEFUN([WEFT_OPTIONAL], [
    AC_ARG_WITH([$1], [AS_HELP_STRING([--without-$1], [leave out $3])])
    have_$1=no
    AS_IF([test "$with_$1" != no], [$4])
    AS_IF([test "$have_$1" = yes], [AC_DEFINE([$2], [1], [Defined to build $3.])],
          [test "$with_$1" = yes], [AC_MSG_ERROR([--with-$1 was given, but $1 was not found])])
    AM_CONDITIONAL([$2], [test "$have_$1" = yes])
])

# WEFT_TRY_LIBRARY(DESCRIPTION, LIBS, PROLOGUE, BODY, IF-FOUND)
AC_DEFUN([WEFT_TRY_LIBRARY], [
    AC_MSG_CHECKING([for $1])
    weft_saved_LIBS=$LIBS
    LIBS="$2 $LIBS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[$3]], [[$4]])], [AC_MSG_RESULT([yes]); $5],
                   [AC_MSG_RESULT([no])])
    LIBS=$weft_saved_LIBS
])

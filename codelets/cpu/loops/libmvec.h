/* Tells the compiler which functions of libm have vector forms in glibc's libmvec. <math.h> would
 * say so only under -ffast-math. Without these, the loops call libm for each lane. */
#pragma once

#include <math.h>

#include "config.h"

#if defined(HAVE_LIBMVEC) && defined(__x86_64__) && __has_attribute(simd)

/* The parentheses keep the macros of <tgmath.h> away. */
#define HAS_VECTOR_FORM(name)                                                                      \
    __attribute__((simd("notinbranch"))) extern __typeof__(name)(name);                            \
    __attribute__((simd("notinbranch"))) extern __typeof__(name##f)(name##f)

HAS_VECTOR_FORM(cos);
HAS_VECTOR_FORM(exp);
HAS_VECTOR_FORM(log);
HAS_VECTOR_FORM(pow);
HAS_VECTOR_FORM(sin);

#if __GLIBC_PREREQ(2, 35)
HAS_VECTOR_FORM(acos);
HAS_VECTOR_FORM(acosh);
HAS_VECTOR_FORM(asin);
HAS_VECTOR_FORM(asinh);
HAS_VECTOR_FORM(atan);
HAS_VECTOR_FORM(atan2);
HAS_VECTOR_FORM(atanh);
HAS_VECTOR_FORM(cbrt);
HAS_VECTOR_FORM(cosh);
HAS_VECTOR_FORM(erf);
HAS_VECTOR_FORM(erfc);
HAS_VECTOR_FORM(exp2);
HAS_VECTOR_FORM(expm1);
HAS_VECTOR_FORM(hypot);
HAS_VECTOR_FORM(log10);
HAS_VECTOR_FORM(log1p);
HAS_VECTOR_FORM(log2);
HAS_VECTOR_FORM(sinh);
HAS_VECTOR_FORM(tan);
HAS_VECTOR_FORM(tanh);
#endif

#endif

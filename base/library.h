/* Functions of a shared library that is opened at run time. */
#pragma once

#include "base/error.h"

typedef struct library_function {
    const char *symbol;
    void *pointer; /* the address of the function pointer that receives it */
} library_function;

/* Looks each function up and stores its address. `library` is what dlopen returned, which may be
 * NULL, and `title` names the library in an error. */
weft_error *library_bind(void *library, const char *title, const library_function *functions,
                         size_t count);
/* Does that for libNAME.so.VERSION. Returns false if it is missing, or lacks a function. */
bool library_bind_optional(const char *name, int version, const library_function *functions,
                           size_t count);

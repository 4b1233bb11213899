/* LLVM, which turns the text of a function into machine code. It is opened at run time and only its
 * C API is used, so a build needs neither its headers nor its library.
 *
 * One thread at a time may call these, while it holds off forks. */
#pragma once

#include "base/error.h"

#define LLVM_ENTRY "nest" /* the function's name in the text */

typedef struct llvm_library {
    const char *file;
    bool has_typed_pointers; /* its IR writes `double*` where later versions write `ptr` */
} llvm_library;

/* Loads the file that WEFT_LLVM names, or else the LLVM that the process already has, or else the
 * newest one installed. Only the first call does any work, and the others repeat its answer. */
weft_error *llvm_load(const llvm_library **library);
/* Needs llvm_load to have succeeded. The code takes `bytes`, and lasts as long as the process. */
weft_error *llvm_compile(const char *text, void **code, size_t *bytes);

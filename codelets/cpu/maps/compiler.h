/* When a nest is compiled, and the functions that have been. All sessions of a process share them.
 *
 * Loading LLVM takes 20 ms and 60 MiB, and a function about 5 ms. So each thread keeps an account
 * of the time that compiled code would have saved it, less 3% of all its time, and
 * compiles only what that account pays for. A short run never gets there, and neither does a long
 * one in which maps are a small share, as in a neural network. */
#pragma once

#include "codelets/cpu/maps/ir.h"

/* Notes that a nest is about to be interpreted, where its function would save `saving` nanoseconds.
 * Now and then it looks for that function, or makes it. It mostly returns NULL, and never waits for
 * another thread's compiling. */
ir_function *compiler_consider(const nest *nest, const level_loops *level, double saving);
/* Finds or makes a nest's function now. That is NULL once there is no room for more. */
weft_error *compiler_require(const nest *nest, const level_loops *level, ir_function **function);

/* Loads LLVM and gives the name of its file, or says why nothing can be compiled. */
weft_error *compiler_describe(const char **file);
/* How many functions this process has compiled. */
int64_t compiler_function_count(void);

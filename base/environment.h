/* Settings for libraries that take theirs from environment variables alone.
 *
 * setenv could free the array that another thread's getenv is reading. So the settings go in a copy
 * that stands in for the environment while a library starts, and the original is never written. */
#pragma once

#include "base/error.h"

typedef struct setting {
    const char *name;
    const char *value; /* NULL for no setting */
    bool forced;       /* otherwise the user's own value, if there is one, stays in force */
} setting;

/* Puts the settings in force. After a success, the same thread must call environment_restore. Such
 * pairs of calls do not nest, and those of different threads take turns. */
weft_error *environment_extend(const setting *settings, size_t count);
void environment_restore(void);

/* The whole number that a variable starts with, or `fallback` if it is not set. */
long environment_number(const char *name, long fallback);

/* The files that compiling and loading a kernel need. A failure ends the process. */
#pragma once

#include <limits.h>
#include <stddef.h>

typedef struct path {
    char text[PATH_MAX];
} path;

/* The stand-in's own shared object. */
const char *own_library(void);
/* A new file with these bytes, whose name this process has never used. The caller removes it. */
path temporary_file(const void *bytes, size_t size);
/* A file's bytes, followed by a zero, for the caller to free. It removes the file. */
char *take_file(const path *file, size_t *size);

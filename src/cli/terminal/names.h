/* A map from names to numbers, which keeps the order of first insertion. It is a JSON object,
 * since the command has those already: iterate and free it as one. Keys may be any bytes. */
#pragma once

#include <jansson.h>

#include "src/cli/terminal/text.h"

static inline json_t *names_create(void)
{
    return must_have(json_object());
}

/* 0 for a name that is not there. */
static inline size_t names_get(const json_t *names, const char *name)
{
    return (size_t)json_integer_value(json_object_get(names, name));
}

static inline void names_set(json_t *names, const char *name, size_t number)
{
    if (json_object_set_new_nocheck(names, name, json_integer((json_int_t)number)))
        must_have(NULL);
}

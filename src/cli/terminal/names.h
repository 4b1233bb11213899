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

/* Gives a name any JSON value, and takes the reference to it. */
static inline void names_put(json_t *names, const char *name, json_t *value)
{
    if (json_object_set_new_nocheck(names, name, value))
        must_have(NULL);
}

static inline void names_set(json_t *names, const char *name, size_t number)
{
    names_put(names, name, json_integer((json_int_t)number));
}

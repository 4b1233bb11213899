/* Named values that are set from text. A session's options (src/session/options.c), a training
 * recipe (src/train/recipe.c) and each command's own flags (src/cli/commands/) are tables of
 * setting_entry, and setting_apply parses, checks and stores a value for any of them.
 *
 * The command includes this header too, so this folder uses nothing of the library but weft.h. */
#pragma once

#include <stddef.h>

#include "weft.h"

/* Beside each type is that of the field which it sets. */
typedef enum setting_type {
    SETTING_SWITCH,  /* bool, from "on" or "off" */
    SETTING_INTEGER, /* int64_t, within the bounds */
    SETTING_DIGITS,  /* int64_t, within the bounds, written with no sign or space */
    SETTING_SIZE,    /* size_t, within the bounds, from a number of bytes such as 1.5GiB */
    SETTING_REAL,    /* double, within the bounds */
    SETTING_CHOICE,  /* int: the index of the text among the choices */
    SETTING_PATH,    /* char[PATH_MAX], which may be empty */
    SETTING_TEXT     /* none: any text that is not empty goes to `store`, to parse or to copy */
} setting_type;

typedef union setting_value {
    bool is_on;
    int64_t integer;
    size_t size;
    double real;
    int choice;
    const char *text; /* the caller's, for a path or a text */
} setting_value;

typedef struct setting_entry {
    const char *name;
    size_t offset; /* of its field in the struct that the table describes */
    setting_type type;
    const char *expected;       /* completes the error "NAME: expected ..., got 'TEXT'" */
    double least, most;         /* both are allowed */
    const char *const *choices; /* ended by NULL */
    /* If set, this takes the parsed value in place of a plain assignment to the field. It returns
     * WEFT_OK; or WEFT_INVALID or WEFT_MEMORY, and then it has changed nothing. */
    weft_code (*store)(void *target, void *field, setting_value value);
} setting_entry;

#define SETTING_ON_OFF SETTING_SWITCH, "on or off"

/* Returns NULL if no entry has that name. */
const setting_entry *setting_find(const setting_entry *table, size_t count, const char *name);
/* Sets the entry's field in the struct `target`, which is unchanged after an error. */
weft_error *setting_apply(const setting_entry *entry, void *target, const char *text);
/* The size of a field of this type; 0 for a path or a text. */
size_t setting_bytes(setting_type type);

/* Turns a trial into a weft model and tensors, or into text. */
#pragma once

#include "base/error.h"
#include "tests/property/array.h"

/* The tensor's data belongs to the trial. */
weft_tensor tensor_of(trial *t, const array *x);
number tensor_element(const weft_tensor *tensor, int64_t index);

weft_error *model_of(trial *t, weft_model **model);

/* Grows in the arena of its `owner`. */
typedef struct text {
    trial *owner;
    char *letters;
    size_t length, capacity;
} text;

void say(text *out, const char *format, ...) PRINTF_LIKE(2);

/* Two trials make the same model exactly when this prints the same for both. */
void print_model(text *out, const trial *t);
/* Prints the shapes of the fed inputs, and the elements of those that a case chose. */
void print_feeds(text *out, const trial *t);

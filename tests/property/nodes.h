/* Notes a trial's nodes and attributes. `apply` begins a node, and the other calls add to it. */
#pragma once

#include "tests/property/draw.h"

void apply(trial *t, const char *op, array *first_input);
array *pass(trial *t, array *input);
/* Passes a list as an input from opset `input_since` on, and as an attribute before that. */
void pass_list(trial *t, const char *name, list items, int input_since);
/* The node's next output: zeros, for the case to fill with the expected values. */
array *result(trial *t, weft_dtype dtype, weft_shape shape);
/* Makes `y` an output of the model. In a body, does nothing. */
array *expose(trial *t, array *y);

trial_attribute *set(trial *t, const char *name, int kind);
void set_int(trial *t, const char *name, int64_t value);
void set_ints(trial *t, const char *name, list values);
void set_float(trial *t, const char *name, float value);
void set_word(trial *t, const char *name, const char *word);

/* These draw an attribute, set it (or sometimes not, when it has its default), and return it. */
bool choose_flag(trial *t, const char *name, bool preset);
float choose_float(trial *t, const char *name, float preset, double lowest, double highest);
/* The first word is the default. Returns an index. */
int choose_word(trial *t, const char *name, const char *const *words, int count);
/* Returns the axis counted from the start. */
int choose_axis(trial *t, int rank, int preset);
enum { NO_PRESET = 99 };

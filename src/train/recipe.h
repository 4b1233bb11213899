/* A recipe: how to train. Every field holds the value in force, unless it says otherwise. */
#pragma once

#include "src/train/dataset.h"

typedef enum optimizer { OPTIMIZER_SGD, OPTIMIZER_ADAMW } optimizer;
typedef enum schedule { SCHEDULE_CONSTANT, SCHEDULE_COSINE, SCHEDULE_LINEAR } schedule;
typedef enum loss_kind { LOSS_CROSS_ENTROPY, LOSS_MSE, LOSS_OWN } loss_kind;

typedef struct name_pattern {
    const struct name_pattern *next;
    const char *text;
} name_pattern;

struct weft_recipe {
    arena arena; /* owns the strings and the patterns */
    const char *loss;
    const char *prediction; /* NULL for the first output */
    int64_t ignored_label;  /* or NO_LABEL */
    int optimizer, schedule;
    double rate, momentum, beta1, beta2, epsilon;
    double weight_decay; /* NaN for the optimiser's own default */
    double clip;         /* 0 for none */
    int64_t batch;       /* 0 for the model's fixed number of rows, or else a default */
    int64_t accumulate;
    int64_t epochs, steps; /* 0 where not given */
    int64_t warmup;
    int64_t seed; /* NO_SEED where not given */
    bool shuffle, as_is, resumes_anyway;
    const name_pattern *train, *freeze;
};

/* `copy` gets its own arena, to be freed even after an error. A NULL recipe gives the defaults. */
weft_error *recipe_copy(const weft_recipe *recipe, weft_recipe *copy);
loss_kind recipe_loss(const weft_recipe *recipe);
const char *recipe_optimizer_name(const weft_recipe *recipe);
double recipe_weight_decay(const weft_recipe *recipe);
/* How many tensors the optimiser keeps for each parameter. */
int recipe_moment_count(const weft_recipe *recipe);
/* The learning rate of a step, counted from 0, of `steps` in all. */
double recipe_rate(const weft_recipe *recipe, int64_t step, int64_t steps);

/* Whether the pattern matches either of an initializer's names. */
bool pattern_matches(const name_pattern *pattern, const char *name, const char *alias);
/* Whether the patterns leave an initializer to be changed. */
bool recipe_selects(const weft_recipe *recipe, const char *name, const char *alias);
/* Fails on every rank, naming the setting, unless all have the same recipe. */
weft_error *recipe_compare(const weft_recipe *recipe, weft_ranks *ranks);

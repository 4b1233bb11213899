#include "src/train/recipe.h"

#include <float.h>
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "sched/machine/machine.h"
#include "sched/mpi/ranks.h"
#include "src/settings/settings.h"

/* The optimisers' defaults are PyTorch's. */
static const weft_recipe defaults = {.loss = "cross-entropy",
                                     .ignored_label = NO_LABEL,
                                     .optimizer = OPTIMIZER_ADAMW,
                                     .rate = 1e-3,
                                     .beta1 = 0.9,
                                     .beta2 = 0.999,
                                     .epsilon = 1e-8,
                                     .weight_decay = NAN,
                                     .accumulate = 1,
                                     .seed = NO_SEED,
                                     .shuffle = true};

static const char *const optimizers[] = {"sgd", "adamw", NULL};
static const char *const schedules[] = {"constant", "cosine", "linear", NULL};

/* Keeps a copy of the text in the recipe's arena. */
static weft_code store_text(void *recipe, void *field, setting_value value)
{
    const char *copy = arena_string(&((weft_recipe *)recipe)->arena, value.text);
    if (copy)
        *(const char **)field = copy;
    return copy ? WEFT_OK : WEFT_MEMORY;
}

static weft_code add_pattern(void *recipe, void *field, setting_value value)
{
    const name_pattern **first = field;
    name_pattern *added =
        arena_copy(&((weft_recipe *)recipe)->arena, &(name_pattern){*first}, sizeof *added);
    if (!added || store_text(recipe, (void *)&added->text, value))
        return WEFT_MEMORY;
    *first = added;
    return WEFT_OK;
}

#define FIELD(name) offsetof(weft_recipe, name)
#define BELOW(power_of_two) ((power_of_two) * (1 - DBL_EPSILON / 2)) /* the double just below */
#define AMOUNT SETTING_REAL, "a number of 0 or more", 0, DBL_MAX
#define FRACTION SETTING_REAL, "a number of 0 or more, below 1", 0, BELOW(1)
#define COUNT_FROM(least)                                                                          \
    SETTING_INTEGER, "a whole number from " #least ", below 2^31", least, INT32_MAX

static const setting_entry settings[] = {
    {"loss", FIELD(loss), SETTING_TEXT, "cross-entropy, mse or an output's name",
     .store = store_text},
    {"prediction", FIELD(prediction), SETTING_TEXT, "an output's name", .store = store_text},
    {"ignore-label", FIELD(ignored_label), SETTING_INTEGER, "a whole number", -0x1p62,
     BELOW(0x1p62)},
    {"optimizer", FIELD(optimizer), SETTING_CHOICE, "sgd or adamw", .choices = optimizers},
    {"lr", FIELD(rate), AMOUNT},
    {"momentum", FIELD(momentum), FRACTION},
    {"beta1", FIELD(beta1), FRACTION},
    {"beta2", FIELD(beta2), FRACTION},
    {"epsilon", FIELD(epsilon), SETTING_REAL, "a number above 0", 1e-30, DBL_MAX},
    {"weight-decay", FIELD(weight_decay), AMOUNT},
    {"clip", FIELD(clip), AMOUNT},
    {"schedule", FIELD(schedule), SETTING_CHOICE, "constant, cosine or linear",
     .choices = schedules},
    {"warmup", FIELD(warmup), COUNT_FROM(0)},
    {"batch", FIELD(batch), COUNT_FROM(1)},
    {"accumulate", FIELD(accumulate), COUNT_FROM(1)},
    {"epochs", FIELD(epochs), COUNT_FROM(1)},
    {"steps", FIELD(steps), COUNT_FROM(1)},
    {"seed", FIELD(seed), SETTING_INTEGER, "a whole number from 0", 0, INFINITY},
    {"shuffle", FIELD(shuffle), SETTING_ON_OFF},
    {"as-is", FIELD(as_is), SETTING_ON_OFF},
    {"resume-anyway", FIELD(resumes_anyway), SETTING_ON_OFF},
    {"train", FIELD(train), SETTING_TEXT, "a pattern", .store = add_pattern},
    {"freeze", FIELD(freeze), SETTING_TEXT, "a pattern", .store = add_pattern},
};

weft_error *weft_recipe_create(weft_recipe **recipe)
{
    *recipe = memory_zeroed(1, sizeof **recipe);
    if (!*recipe)
        return error_no_memory();
    **recipe = defaults;
    return NULL;
}

weft_error *weft_recipe_set(weft_recipe *recipe, const char *name, const char *value)
{
    if (!recipe || !name || !value)
        return error_new(WEFT_INVALID, "a setting needs a recipe, a name and a value");
    const setting_entry *entry = setting_find(settings, COUNT_OF(settings), name);
    return entry ? setting_apply(entry, recipe, value)
                 : error_new(WEFT_INVALID, "a recipe has no setting '%s'", name);
}

void weft_recipe_free(weft_recipe *recipe)
{
    if (recipe)
        arena_free(&recipe->arena);
    memory_free(recipe);
}

static weft_error *copy_patterns(weft_recipe *copy, const char *name, const name_pattern *list)
{
    for (; list; list = list->next)
        TRY(weft_recipe_set(copy, name, list->text));
    return NULL;
}

weft_error *recipe_copy(const weft_recipe *recipe, weft_recipe *copy)
{
    recipe = recipe ? recipe : &defaults;
    *copy = *recipe;
    copy->arena = (arena){0};
    copy->train = copy->freeze = NULL;
    TRY(weft_recipe_set(copy, "loss", recipe->loss));
    if (recipe->prediction)
        TRY(weft_recipe_set(copy, "prediction", recipe->prediction));
    TRY(copy_patterns(copy, "train", recipe->train));
    return copy_patterns(copy, "freeze", recipe->freeze);
}

loss_kind recipe_loss(const weft_recipe *recipe)
{
    return !strcmp(recipe->loss, "cross-entropy") ? LOSS_CROSS_ENTROPY
           : !strcmp(recipe->loss, "mse")         ? LOSS_MSE
                                                  : LOSS_OWN;
}

const char *recipe_optimizer_name(const weft_recipe *recipe)
{
    return optimizers[recipe->optimizer];
}

double recipe_weight_decay(const weft_recipe *recipe)
{
    if (!isnan(recipe->weight_decay))
        return recipe->weight_decay;
    return recipe->optimizer == OPTIMIZER_ADAMW ? 0.01 : 0;
}

int recipe_moment_count(const weft_recipe *recipe)
{
    return recipe->optimizer == OPTIMIZER_ADAMW ? 2 : recipe->momentum > 0;
}

double recipe_rate(const weft_recipe *recipe, int64_t step, int64_t steps)
{
    if (step < recipe->warmup)
        return recipe->rate * (double)(step + 1) / (double)recipe->warmup;
    double done = (double)(step - recipe->warmup) / (double)(steps - recipe->warmup);
    return recipe->rate * (recipe->schedule == SCHEDULE_COSINE   ? (1 + cos(M_PI * done)) / 2
                           : recipe->schedule == SCHEDULE_LINEAR ? 1 - done
                                                                 : 1);
}

/* A name may hold characters that are special in a pattern, so an exact match counts too. */
bool pattern_matches(const name_pattern *pattern, const char *name, const char *alias)
{
    return !strcmp(pattern->text, name) || !fnmatch(pattern->text, name, 0) ||
           !strcmp(pattern->text, alias) || !fnmatch(pattern->text, alias, 0);
}

static bool any_matches(const name_pattern *list, const char *name, const char *alias)
{
    for (; list; list = list->next)
        if (pattern_matches(list, name, alias))
            return true;
    return false;
}

bool recipe_selects(const weft_recipe *recipe, const char *name, const char *alias)
{
    return (!recipe->train || any_matches(recipe->train, name, alias)) &&
           !any_matches(recipe->freeze, name, alias);
}

static digest digest_of_setting(const weft_recipe *recipe, const setting_entry *entry)
{
    const void *field = (const char *)recipe + entry->offset;
    if (entry->store == store_text) {
        const char *text = *(const char *const *)field;
        return digest_of_text(text ? text : "");
    }
    if (entry->store != add_pattern)
        return digest_of(field, setting_bytes(entry->type));
    digest all = {0};
    for (const name_pattern *list = *(const name_pattern *const *)field; list; list = list->next)
        all = digest_join(all, digest_of_text(list->text));
    return all;
}

weft_error *recipe_compare(const weft_recipe *recipe, weft_ranks *ranks)
{
    for (size_t i = 0; ranks && i < COUNT_OF(settings); i++) {
        short_text subject;
        (void)snprintf(subject.text, sizeof subject.text, "--%s", settings[i].name);
        TRY(ranks_expect_same(ranks, digest_of_setting(recipe, &settings[i]), subject.text));
    }
    return NULL;
}
